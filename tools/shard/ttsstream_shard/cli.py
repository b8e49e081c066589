"""The `ttsstream-shard` command."""

import os
import signal
import sys
from functools import partial
from typing import Annotated, Any

from typer import Argument, Option

from ttsstream.cli.app import command_line
from ttsstream.cli.console import SingleWriter, reporting_errors, show
from ttsstream.errors import SettingsError
from ttsstream_shard.corpus.rejections import MAX_REJECTED

app = command_line()

# The groups of `--help`.
OUTPUT = "Output"
RECIPE = "Recipe"
SPLITS = "Validation and test splits"
READING = "Reading the sources"
LABELS = "Speaker, language and corpus"
CONTENT = "What to store"
BAD_ROWS = "Bad rows"
UPDATING = "Changing an existing dataset"
DERIVING = "Derived columns"
PARALLEL = "Working in parallel"


@app.command("ttsstream-shard")
@reporting_errors
def shard(
    sources: Annotated[
        list[str] | None,
        Argument(
            metavar="[SOURCE]...",
            help="The corpus to convert. A source is the path or URL of a file list, a manifest, a folder, a "
            "Parquet file, a tar or another dataset. It can also be a quoted pattern such as 'tars/*.tar', or "
            "a YAML file that names the sources. With --update, a source can also be a list of corrections.",
        ),
    ] = None,
    *,
    out: Annotated[
        str,
        Option(
            metavar="URL",
            rich_help_panel=OUTPUT,
            help="Write the dataset here. Give a folder, or any fsspec URL such as s3://bucket/name. The bucket "
            "must already exist.",
        ),
    ],
    shard_size: Annotated[
        str, Option(metavar="SIZE", rich_help_panel=OUTPUT, help="Make shards of this size on average.")
    ] = "256MB",
    in_place: Annotated[
        bool,
        Option(
            "--in-place",
            rich_help_panel=OUTPUT,
            help="Use existing WebDataset shards where they are. The command writes an index of them, and copies "
            "no audio.",
        ),
    ] = False,
    dry_run: Annotated[
        bool,
        Option(
            "--dry-run",
            rich_help_panel=OUTPUT,
            help="Check the sources, estimate the dataset's size and the conversion's time, and write nothing. The "
            "dry run checks the text and the audio header of every row, and times 16 rows. With --in-place it "
            "tries only the first 64 samples.",
        ),
    ] = False,
    config: Annotated[
        str | None,
        Option(
            metavar="PRESET|FILE",
            rich_help_panel=RECIPE,
            help="Use this recipe, which holds the settings for audio, features and text. Give a preset such as "
            "nemo or vits, a YAML file that extends a preset, or NeMo's feature YAML.",
        ),
    ] = None,
    assignments: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="KEY=VALUE",
            rich_help_panel=RECIPE,
            help="Change one key of the recipe, as in audio.sample_rate=24000. Write a list as [a, b], a table as "
            "{a: 1}, and no value as null. You can repeat this option.",
        ),
    ] = None,
    val: Annotated[
        str | None,
        Option(
            metavar="LIST|FRACTION",
            rich_help_panel=SPLITS,
            help="Hold out rows for validation. Give a fraction such as 0.01 for a random choice, or a file list "
            "of the clips. With --update, a file list also moves rows that the dataset already has into this "
            "split.",
        ),
    ] = None,
    test: Annotated[
        str | None,
        Option(
            metavar="LIST|FRACTION",
            rich_help_panel=SPLITS,
            help="Hold out rows for testing. This option works like --val.",
        ),
    ] = None,
    audio_root: Annotated[
        str | None,
        Option(
            metavar="DIR",
            rich_help_panel=READING,
            help="Look for the audio files under this folder. By default the paths in a file list start at the "
            "list's own folder.",
        ),
    ] = None,
    columns: Annotated[
        str | None,
        Option(
            metavar="NAMES",
            rich_help_panel=READING,
            help="Say what each column of a source holds. The roles are audio, text, speaker, emotion, language, "
            "seconds, start, end, split and pitch. For a file list, give all columns in order, as in "
            "audio,text,skip,speaker, where skip marks an unused column. If the source's fields have names, "
            "give ROLE=FIELD, as in speaker=source,text=wrd. To store a column of your own, write NAME:text, "
            "NAME:number or NAME:npy. If the times are not in seconds, write start:ms or start:samples.",
        ),
    ] = None,
    text_field: Annotated[
        str | None,
        Option(
            metavar="NAME",
            rich_help_panel=READING,
            help="Read the text from this field. This is the same as --columns text=NAME.",
        ),
    ] = None,
    phonemized: Annotated[
        bool | None,
        Option(
            rich_help_panel=READING,
            help="Treat the text as phonemes, or with --no-phonemized as letters. By default the text counts as "
            "phonemes if most rows contain IPA characters, or if most rows are written entirely in braces.",
        ),
    ] = None,
    encoding: Annotated[
        str | None,
        Option(
            metavar="NAME",
            rich_help_panel=READING,
            help="Read file lists and transcripts in this encoding, such as cp1252 or gbk. The default is UTF-8. A "
            "file with a byte order mark is read as that mark says.",
        ),
    ] = None,
    decimal_mark: Annotated[
        str | None,
        Option(
            metavar="point|comma",
            rich_help_panel=READING,
            help="Say whether the source writes decimals with a point or a comma. You need this only for a number "
            "such as 1,230, when no other number in its column shows which is meant.",
        ),
    ] = None,
    one_per_file: Annotated[
        bool,
        Option(
            "--one-per-file",
            rich_help_panel=READING,
            help="Keep only the first entry for each audio file in a manifest.",
        ),
    ] = False,
    features: Annotated[
        str | None,
        Option(
            metavar="DIR",
            rich_help_panel=READING,
            help="Import f0 that you have already computed. Give NeMo's feature folder, which holds pitch/ and "
            "voiced_mask/, or RAD-MMM's f0 cache, which is a folder or an LMDB. From RAD-MMM's cache, only "
            "the entries that were made with the recipe's settings are used.",
        ),
    ] = None,
    audio_cache: Annotated[
        str | None,
        Option(
            metavar="LMDB",
            rich_help_panel=READING,
            help="Read the audio from RAD-MMM's audio cache. Also give --audio-root, spelled as it was when "
            "RAD-MMM wrote the cache.",
        ),
    ] = None,
    speaker: Annotated[
        str | None,
        Option(
            metavar="NAME",
            rich_help_panel=LABELS,
            help="Set the speaker of the rows that have none. The default is the corpus name, but if those clips "
            "lie in several folders you must give this option. NAME can contain placeholders, and then it "
            "sets the speaker of every row: {folder} is the clip's folder, {top} is the first folder of its "
            "path, {corpus} is the corpus name, and {speaker} is the speaker that the row lists.",
        ),
    ] = None,
    language: Annotated[
        str | None,
        Option(
            metavar="NAME",
            rich_help_panel=LABELS,
            help="Set the language of the rows that have none. The default is en_US, unless the file list is named "
            "after a language, as de_DE.txt is.",
        ),
    ] = None,
    corpus: Annotated[
        str | None,
        Option(
            metavar="NAME",
            rich_help_panel=LABELS,
            help="Set the corpus name, which is stored with each row. The default is the name of the file list. A "
            "list that is called metadata, manifest or validated takes the name of its folder. Lists that "
            "have the same name in different folders are called FOLDER-NAME.",
        ),
    ] = None,
    measures: Annotated[
        bool | None,
        Option(
            rich_help_panel=CONTENT,
            help="Store each clip's loudness, speaking rate and other measures, which `ttsstream check` uses to "
            "find bad clips. By default this is on, except with --in-place. An update stores measures if the "
            "dataset has them.",
        ),
    ] = None,
    no_text: Annotated[
        bool,
        Option("--no-text", rich_help_panel=CONTENT, help="Store audio without text, to train a vocoder or a codec."),
    ] = False,
    cut: Annotated[
        float | None,
        Option(
            metavar="SECONDS",
            rich_help_panel=CONTENT,
            help="Cut each longer file into equal pieces of at most this length, from 1 to 600 seconds. This needs "
            "--no-text, and the source cannot be shards. The cuts do not look for pauses.",
        ),
    ] = None,
    no_audio: Annotated[
        bool,
        Option(
            "--no-audio",
            rich_help_panel=CONTENT,
            help="Store no audio, but only the text, the labels and your own columns, such as a codec's tokens. "
            "The source must be Parquet, Arrow or JSON, with --columns NAME:npy. It can also be a dataset, of "
            "which you then get a small copy.",
        ),
    ] = False,
    strict: Annotated[
        bool,
        Option(
            "--strict",
            rich_help_panel=BAD_ROWS,
            help="Stop at the first bad row, and publish nothing. With --derive, also stop if an utterance gets no "
            "value. By default bad rows are left out and listed in rejected.jsonl.",
        ),
    ] = False,
    max_rejected: Annotated[
        float,
        Option(
            min=0,
            max=1,
            metavar="FRACTION",
            rich_help_panel=BAD_ROWS,
            help="Publish nothing if more than this fraction of the rows is rejected. Up to ten rejected rows are "
            "always allowed.",
        ),
    ] = MAX_REJECTED,
    update: Annotated[
        bool,
        Option(
            "--update",
            rich_help_panel=UPDATING,
            help="Add new rows to the dataset at --out and replace the rows that have changed. The result is a new "
            "version. The notes below say how to correct rows, store a filter or fill in a derived column "
            "with this option.",
        ),
    ] = False,
    overwrite: Annotated[
        bool,
        Option(
            "--overwrite",
            rich_help_panel=UPDATING,
            help="Replace the dataset at --out with a new version that holds only these sources. Rows that you "
            "removed with --remove stay out.",
        ),
    ] = False,
    remove: Annotated[
        str | None,
        Option(
            metavar="LIST",
            rich_help_panel=UPDATING,
            help="Erase rows from the dataset, and keep them out of later versions. This needs --update. Give "
            "speaker=NAME, or a file in which each line is a key, an audio path, a whole row, key=KEY or "
            "speaker=NAME.",
        ),
    ] = None,
    restore: Annotated[
        bool,
        Option(
            "--restore",
            rich_help_panel=UPDATING,
            help="Add the rows of the sources even if you removed them earlier. With --update, the dataset forgets "
            "that those rows were removed. With --overwrite, it forgets all removals.",
        ),
    ] = False,
    derive: Annotated[
        list[str] | None,
        Option(
            metavar="[NAME=]HOW",
            rich_help_panel=DERIVING,
            help="Compute a new column for the dataset at --out. Give NAME=MODULE:FUNCTION to call your function "
            "for each utterance, or NAME=FOLDER to import KEY.npy files. Without NAME=, your function must "
            "return a dict of columns. HOW can also be built in: f0, phonemes and statistics store those "
            "values for the recipe in --config, measures stores what `ttsstream check` reads, and asr "
            "transcribes the audio with Whisper into the columns asr_text and asr_cer. You can repeat this "
            "option.",
        ),
    ] = None,
    asr_model: Annotated[
        str | None,
        Option(
            metavar="NAME|DIR",
            rich_help_panel=DERIVING,
            help="Use this Whisper model for --derive asr. Give its name on the Hugging Face Hub, or a folder. The "
            "default is openai/whisper-large-v3-turbo. With --update, the default is the model that made the "
            "column.",
        ),
    ] = None,
    batch_size: Annotated[
        int | None,
        Option(
            min=1,
            metavar="N",
            rich_help_panel=DERIVING,
            help="Call the function of --derive with lists of up to N utterances of similar length. By default "
            "your function gets one utterance at a time, and asr takes 16.",
        ),
    ] = None,
    frame_rate: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=HZ",
            rich_help_panel=DERIVING,
            help="Declare that the last axis of the array column NAME is time, with HZ frames a second, such as 75 "
            "or 22050/256. The loader then cuts the array together with the audio. NAME=none declares that no "
            "axis is time. If you give no source to convert, the declaration applies to a column that --out "
            "already has. You can repeat this option.",
        ),
    ] = None,
    restart: Annotated[
        bool,
        Option(
            "--restart",
            rich_help_panel=DERIVING,
            help="Discard the values that an earlier --derive has finished, and compute every row again with this "
            "function.",
        ),
    ] = False,
    keep_work: Annotated[
        bool,
        Option(
            "--keep-work",
            rich_help_panel=DERIVING,
            help="Resume or update a --derive even though the function's results have changed since it began. This "
            "option also lets you join datasets in which different functions made the same column.",
        ),
    ] = False,
    drop: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            rich_help_panel=DERIVING,
            help="Remove a derived column from the dataset. Its space is freed when you prune the older versions. "
            "You can repeat this option.",
        ),
    ] = None,
    workers: Annotated[
        int | None,
        Option(
            metavar="N",
            rich_help_panel=PARALLEL,
            help="Work with N processes. The default is -1, which uses every core that the CPU affinity and the "
            "container's quota allow. For --derive with asr or your own function, the default is 1, so that a "
            "model is loaded only once.",
        ),
    ] = None,
    part: Annotated[
        str | None,
        Option(
            metavar="I/N",
            rich_help_panel=PARALLEL,
            help="Do only part I of a job that is divided among N machines. Each part makes every Nth shard. "
            "Number the parts from 0 to N-1. Part N is the same as part 0, so 1 to N works too. "
            "Nothing is published until you run --finalize.",
        ),
    ] = None,
    finalize: Annotated[
        bool,
        Option(
            "--finalize",
            rich_help_panel=PARALLEL,
            help="Publish the shards that the parts have made, with the settings that the parts used. If a part is "
            "missing or had different input, the command names that part and exits with 1.",
        ),
    ] = False,
    single_writer: SingleWriter = False,
) -> None:
    """Convert a speech corpus into a dataset of WebDataset shards that ttsstream can stream.

    Examples:
        # Convert two file lists, and hold out 10% of the clips for validation.
        ttsstream-shard data/corpus/en_US.txt data/corpus/de_DE.txt --out data/multi --val 0.1
        # Convert a NeMo manifest with NeMo's feature settings.
        ttsstream-shard data/corpus/train.json --out data/nemo --config nemo

    The examples read the corpus that `ttsstream sample-corpus data/corpus` writes.

    Progress goes to stderr, and the summary goes to stdout. The summary shows how much the loudness (RMS) of the clips
    varies. It suggests audio.rms_db if the middle 90% of the clips span more than 15 dB.

    A pattern can contain *, ** or braces. Put it in quotes, so that the shell does not expand it. Parquet files, Lhotse
    manifests, tars or audio clips that match a pattern make one source together. Any other matching file is a source of
    its own.

    The options under "Reading the sources" and "Speaker, language and corpus" apply to all sources, and so do
    --no-text, --no-audio and --cut. To set one of them for a single source, name the sources in a YAML file. There each
    of those options is a key, such as audio_root, beside the keys path and split.

    With --update, a source can correct rows without reading their audio. Write key|text on each line, or use the field
    key together with text, speaker, emotion or language. To store a filter in the dataset, give --update --set
    select.KEY=VALUE, which needs no source. To fill the gaps in a derived column, give --update --derive. That keeps
    the values that the column has, and computes the others with the same recipe.

    --remove stops with an error if a line names something that the dataset never had. It also stops if a name occurs in
    several corpora. In that case, write key=KEY or the whole row, or give --corpus.

    After --cut, an update replaces all pieces of a file together. A fraction in --val or --test holds out single
    pieces, and a file list holds out whole files.

    If the parts of a job ran with --update or --overwrite, give that option to --finalize too. Otherwise --finalize can
    mistake the dataset's old version for the result of the parts. You can also give --finalize to every part. Each
    command then makes its own part first, and exits with 0 if other parts are still missing. The last part to finish
    publishes the dataset.
    """
    if update and overwrite:
        raise SettingsError("--update keeps the other rows and --overwrite does not. Give one of them.")
    if remove and not update:
        raise SettingsError("--remove changes a dataset that exists. Add --update.")
    if restore and (remove or not (update or overwrite) or not sources):
        raise SettingsError(
            "--restore brings removed rows back. Give a SOURCE that lists them, --update or --overwrite, "
            "and no --remove."
        )
    if cut is not None and not 1 <= cut <= 600:
        raise SettingsError("--cut takes seconds, from 1 to 600.")
    if finalize and dry_run:
        raise SettingsError("--finalize publishes, and --dry-run writes nothing. Give one of them.")
    if batch_size and not derive:
        raise SettingsError("--batch-size is for the function of a derived column. Add --derive.")
    if asr_model is not None and not derive:
        raise SettingsError("--asr-model chooses the model that transcribes. Add --derive asr.")
    if restart and not derive:
        raise SettingsError("--restart gives up the finished work of a derivation. Add --derive.")
    if (derive or drop) and (in_place or no_audio or remove or restore or dry_run or columns or val or test):
        raise SettingsError(
            "--derive and --drop change a dataset that exists, in a run of their own. Convert or update it first."
        )
    changes_stored_rows = update and (remove or val or test or assignments)
    if not (sources or changes_stored_rows or derive or drop or frame_rate or (finalize and not part)):
        raise SettingsError("There is nothing to convert. Give a SOURCE, such as a file list.")

    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # Arrow's own keeps what it has freed
    from ttsstream.writing import Storage, Store, parse_assignments
    from ttsstream_shard.build.convert import convert_sources, finalize_conversion, waiting_conversions
    from ttsstream_shard.build.job import Part
    from ttsstream_shard.build.runner import run_and_finalize
    from ttsstream_shard.build.settings import Request
    from ttsstream_shard.corpus.frame_rates import parse_frame_rates
    from ttsstream_shard.derived.asr import ASR
    from ttsstream_shard.derived.derivation import Derivation
    from ttsstream_shard.workers import worker_count

    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that the scratch folder is removed
    flags: dict[str, Any] = {"audio_root": audio_root, "columns": columns, "encoding": encoding, "corpus": corpus}
    flags |= {"speaker": speaker, "language": language, "phonemized": phonemized, "text_field": text_field}
    flags |= {"one_per_file": one_per_file, "features": features, "audio_cache": audio_cache}
    flags |= {"no_text": no_text, "no_audio": no_audio, "cut": cut, "decimal_mark": decimal_mark}
    flags["frame_rates"] = parse_frame_rates(frame_rate)
    wanted = list(map(_parse_derived, derive or ()))
    if workers is None:
        workers = 1 if any(how or name == ASR for name, how in wanted) else -1
    processes = worker_count(workers)
    request = Request(
        sources=sources or (),
        flags=flags,
        config=config,
        assignments=assignments or (),
        held_out={split: _parse_split(f"--{split}", value) for split, value in (("val", val), ("test", test)) if value},
        shard_size=_parse_size(shard_size),
        update=update,
        remove=remove,
        restore=restore,
        in_place=in_place,
        measures=measures,
        overwrite=overwrite,
        workers=processes,
        strict=strict,
        keep_work=keep_work,
        max_rejected=max_rejected,
    )
    store = Store(out, Storage(single_writer=True) if single_writer else None)
    store.check_can_publish()
    share = Part.parse(part) if part else None
    derivation = Derivation(
        store=store,
        columns=wanted,
        drops=drop or (),
        frame_rates=flags["frame_rates"],
        restart=restart,
        keep_work=keep_work,
        config=config,
        overrides=parse_assignments(assignments or ()),
        batch_size=batch_size,
        asr_model=asr_model,
        workers=processes,
        update=update,
        strict=strict,
    )
    other_places = [source for source in sources or () if not _is_same(source, out)]
    only_declares_rates = frame_rate and not (other_places or overwrite or update or dry_run or finalize)
    finalizes_derivation = finalize and not share and not waiting_conversions(store) and derivation.waiting()
    if derive or drop or only_declares_rates or finalizes_derivation:
        if other_places:
            raise SettingsError(
                f"--derive adds to the dataset at --out, and {other_places[0]} is another place. Give its URL twice."
            )
        outcomes = run_and_finalize(derivation.run, share, derivation.finalize if finalize else None)
    else:
        run = partial(convert_sources, request, store, dry_run=dry_run)
        outcomes = run_and_finalize(run, share, partial(finalize_conversion, request, store) if finalize else None)
    for outcome in outcomes:
        show(outcome.summary)


def _parse_derived(flag: str) -> tuple[str, str | None]:
    """Read `--derive` as a name and how to derive it: NAME=HOW, MODULE:FUNCTION without a name, or a name alone."""
    name, equals, how = flag.partition("=")
    if equals:
        return name, how
    return ("", flag) if ":" in flag else (flag, None)


def _is_same(url: str, other: str) -> bool:
    return url.rstrip("/") == other.rstrip("/") or os.path.realpath(url) == os.path.realpath(other)


def _parse_split(flag: str, value: str) -> str | float:
    """Read `--val` or `--test`: a list, or the share of the rows to hold out."""
    try:
        share = float(value)
    except ValueError:
        return value
    if not 0 <= share < 1:
        raise SettingsError(f"{flag} {value}: give a list, or a fraction of the rows below 1, such as 0.01.")
    return share


def _parse_size(text: str) -> int:
    from pydantic import ByteSize, TypeAdapter, ValidationError

    try:
        count = int(TypeAdapter(ByteSize).validate_python(text))
    except ValidationError:
        count = 0
    if count < 10_000:
        raise SettingsError(f"--shard-size {text}: give a size of at least 10KB with its unit, such as 256MB.")
    return count
