"""`ttsstream show`: what the model gets for an utterance or a batch, to look at and to listen to."""

from collections import Counter
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

from ttsstream.cli import console
from ttsstream.cli import plan_flags as flags
from ttsstream.cli.console import AsJson, Url, Version, open_source
from ttsstream.cli.vocoders import CHOICES, Vocoder
from ttsstream.errors import SettingsError, import_extra, some

if TYPE_CHECKING:
    from ttsstream.data.view import View
    from ttsstream.features.utterance import Setup, Utterance
    from ttsstream.format.records import Index
    from ttsstream.frontend.frontend import Frontend

OUTPUT, STEP = "Output", "Choosing a batch"


def show(
    context: Context,
    url: Url,
    keys: Annotated[
        list[str] | None,
        Argument(
            metavar="[URL]... [KEY]...",
            help="The utterances to show, by their keys or audio paths. The default is the dataset's first row. To "
            "mix in more datasets, give their URLs before the keys.",
        ),
    ] = None,
    *,
    out: Annotated[
        Path,
        Option(metavar="DIR", rich_help_panel=OUTPUT, help="Write the picture and the audio files to this folder."),
    ] = Path("ttsstream-show"),
    limit: Annotated[
        int, Option(min=1, max=128, metavar="N", rich_help_panel=OUTPUT, help="Show at most N utterances, up to 128.")
    ] = 16,
    vocoder: Annotated[
        str | None,
        Option(
            metavar="NAME",
            rich_help_panel=OUTPUT,
            help=f"Also turn each mel back into sound with this vocoder, and save it as KEY.mel.wav. {CHOICES}",
        ),
    ] = None,
    step: Annotated[
        int | None,
        Option(
            min=0,
            max=10**12,
            metavar="N",
            rich_help_panel=STEP,
            help="Show a batch of this optimizer step, in place of single utterances. Steps are counted as in "
            "`ttsstream plan`.",
        ),
    ] = None,
    rank: Annotated[
        int,
        Option(
            min=0,
            metavar="N",
            rich_help_panel=STEP,
            help="Show the batch that this rank gets in the step. The first rank is 0.",
        ),
    ] = 0,
    micro_step: Annotated[
        int,
        Option(
            min=0,
            metavar="N",
            rich_help_panel=STEP,
            help="Show this one of the rank's batches, if the step accumulates several. The first is 0.",
        ),
    ] = 0,
    batch_size: flags.BatchSize = None,
    max_frames: flags.MaxFrames = None,
    world_size: flags.WorldSize = 1,
    accumulation: flags.Accumulation = 1,
    drop_last: flags.DropLast = False,
    seed: flags.Seed = 0,
    epoch: flags.Epoch = 0,
    shuffle: flags.Shuffle = None,
    split: flags.Split = "train",
    config: flags.Config = None,
    assignments: flags.Assignments = None,
    version: Version = None,
    as_json: AsJson = False,
) -> None:
    """Draw the features that a model gets, and save the audio to listen to.

    Examples:
        # Draw one utterance.
        ttsstream show data/multi wavs/en_US0001.wav
        # Draw the first batch of a training run.
        ttsstream show data/multi --batch-size 4 --step 0 --out first-batch

    The picture shows the mel, f0, energy, alignment prior and text of each utterance. The command needs the extra
    `plot`.

    If the recipe has random segments, noise or augmentation, you see the same random choices as training makes in that
    step. The command does not run your own tokenizer or hooks.
    """
    console.require_local(out)
    import_extra("matplotlib", "plot", "ttsstream show")
    import numpy as np

    from ttsstream.data.selection import Selection
    from ttsstream.data.view import View
    from ttsstream.features.resolve import resolve
    from ttsstream.plan.state import Position
    from ttsstream.recipe.load import parse_assignments

    urls, keys = _urls_and_keys(url, keys or [])
    if keys and step is not None:
        raise SettingsError("Give either keys or --step, not both.")
    if step is None and (batch_size or max_frames):
        raise SettingsError("The size of a batch needs the step to show. Add --step 0.")
    overrides = parse_assignments(assignments or ())
    groups = flags.take_groups(overrides)
    view = View(open_source(urls, version), overrides, config)
    for member in view.mix.members:
        member.require_audio("ttsstream show")
    view.check_resampling()
    resolution = resolve(view.batch_request(split=split, layout_takes_columns=False))  # as the picture has none
    voice = None if vocoder is None else Vocoder(vocoder, view.recipe)
    if step is None:
        records, sweep, name = _find_records(view, keys), epoch, None
    else:
        options = flags.plan_options(context.params, groups)
        if rank >= world_size or micro_step >= accumulation:
            raise SettingsError("--rank and --micro-step count from 0, and stay below --world-size and --accumulation.")
        plan = Selection(view, split, resolution, sampling=options.sampling).plan(options)
        start = Position(epoch=epoch + step // plan.steps, step=step % plan.steps)
        batch = next(plan.batches(start, rank, micro_step))
        index = view.index(view.everything)
        records = np.concatenate([index[index["idx"] == idx] for idx in batch.records["idx"][: batch.valid or 1]])
        sweep = batch.sweep
        name = f"epoch-{start.epoch}-step-{start.step}-rank-{rank}-micro-step-{micro_step}"
    if len(records) > limit:
        console.say(f"Showing {limit} of {len(records):,} utterances; --limit changes that.")
    frontend = view.frontend()
    report = _save(
        _utterances(view, records[:limit], resolution.setup(frontend, seed=seed), sweep), frontend, out, name, voice
    )
    line = "{audio}  {mel_audio}  {text}" if voice else "{audio}  {text}"
    console.show_report(report, [report["picture"], *map(line.format_map, report["utterances"])], as_json)


def _urls_and_keys(url: str, rest: list[str]) -> tuple[list[str], list[str]]:
    def is_dataset(argument: str) -> bool:
        place = named[2] if (named := console.NAMED.fullmatch(argument)) else argument
        return "://" in place or Path(place).is_dir()

    more = list(takewhile(is_dataset, rest))
    return [url, *more], rest[len(more) :]


def _find_records(view: "View", keys: list[str]) -> "Index":
    """Return the records of these keys, or else the first, in any split. What a filter leaves out is not shown."""
    import numpy as np

    from ttsstream.plan.selection import select

    index = view.index(view.everything)
    if not keys:
        selected = index[select(index, "all", view.filters(index), view.recipe.select.limit).rows]
        selected = selected[~np.isin(selected["idx"], view.skipped_idx())]
        return np.asarray(selected[np.argsort(selected["idx"])[:1]])
    is_named = np.isin(index["idx"], view.mix.find_keys(keys, "The command"))
    for name, passes, fix in view.filters(index):
        if (is_named & ~passes).any():
            entries = view.mix.look_up(index["idx"][is_named & ~passes].tolist(), "key")
            raise SettingsError(f"{name} leaves out {some(entry['key'] for entry in entries)}. {fix}")
    return np.asarray(index[is_named])


def _utterances(view: "View", records: "Index", setup: "Setup", sweep: int) -> list["Utterance"]:
    """Read these records, and sort them as a batch has them."""
    from ttsstream.features.utterance import Utterance

    utterances = []
    for sample, entry in zip(view.samples(records), view.mix.look_up(records["idx"].tolist(), "key"), strict=True):
        sample.key = entry["key"]  # it becomes a file's name, and the catalog's is known to be a plain one
        utterances.append(Utterance(sample, setup, sweep))
    return sorted(utterances, key=lambda utterance: -(utterance["input_lengths"] or 0))


def _save(
    utterances: list["Utterance"], frontend: "Frontend", out: Path, name: str | None, vocoder: Vocoder | None
) -> dict[str, Any]:
    """Write the picture and the audio files, and return their paths."""
    import soundfile

    from ttsstream.cli.picture import draw
    from ttsstream.dsp.waveform import to_int16

    picture = out / f"{name or utterances[0].key}.png"
    keys = Counter(key for key, _ in {(row.key, row["idx"]) for row in utterances})  # a mix may have one twice
    names = [f"{row.key}-{row.idx}" if keys[row.key] > 1 else row.key for row in utterances]
    entries = [
        {"key": row.key, "audio": str(out / f"{name}.wav"), "text": row.text}
        | ({"mel_audio": str(out / f"{name}.mel.wav")} if vocoder else {})
        for row, name in zip(utterances, names, strict=True)
    ]
    try:
        out.mkdir(parents=True, exist_ok=True)
        draw(utterances, frontend, picture)
        for row, entry in zip(utterances, entries, strict=True):
            soundfile.write(entry["audio"], to_int16(row.audio), row.sample_rate)
            if vocoder:
                Path(entry["mel_audio"]).write_bytes(vocoder.wav(row["mel"]))
    except (OSError, soundfile.SoundFileError) as error:
        raise SettingsError(f"Cannot write to {out}: {error}. Give another --out.") from None
    return {"picture": str(picture), "utterances": entries}
