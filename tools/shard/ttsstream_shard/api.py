"""`ttsstream_shard.convert`."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ttsstream.errors import SettingsError
from ttsstream_shard.corpus.rejections import MAX_REJECTED

if TYPE_CHECKING:
    from ttsstream.writing import Storage


@dataclass(frozen=True)
class Summary:
    """The result of `convert`. Printing a Summary gives the same text as the command `ttsstream-shard` prints.

    Example:
        >>> Summary("3f2a", 98, 512.0, {"missing audio": 2}).rejected
        {'missing audio': 2}
    """

    version: str
    utterances: int
    seconds: float
    rejected: dict[str, int]  # by reason
    lines: tuple[str, ...] = field(default=(), repr=False)

    def __str__(self) -> str:
        return "\n".join(self.lines)


def convert(
    rows: Iterable[Mapping[str, Any]],
    out: str | os.PathLike[str],
    *,
    config: str | os.PathLike[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
    workers: int = 1,
    corpus: str | None = None,
    speaker: str | None = None,
    language: str | None = None,
    audio_root: str | os.PathLike[str] | None = None,
    text_field: str | None = None,
    phonemized: bool | None = None,
    columns: str | Iterable[str] | None = None,
    frame_rates: Mapping[str, float | str | None] | None = None,
    no_text: bool = False,
    no_audio: bool = False,
    measures: bool | None = None,
    cut: float | None = None,
    val: float = 0,
    test: float = 0,
    shard_size: int = 256_000_000,
    strict: bool = False,
    max_rejected: float = MAX_REJECTED,
    overwrite: bool = False,
    update: bool = False,
    restore: bool = False,
    storage: "Storage | None" = None,
) -> Summary:
    """Convert an iterable of dicts into a dataset. This is the Python form of the command `ttsstream-shard`.

    The function prints its progress to stderr, and returns a summary. The summary has the attributes `version`,
    `utterances`, `seconds` (the total duration) and `rejected` (a dict from each reason to its number of rejected
    rows). Printing the summary gives the same text as the command prints.

    Args:
        rows: The utterances, with one dict for each. A dict needs `audio` and `text`. `audio` is a path, the bytes of
            an audio file, a cell of a Hugging Face dataset, or an array or tensor of floats, int16 or int32. With an
            array or a tensor, the dict also needs `sample_rate`. The optional fields are `speaker`, `emotion`,
            `language`, `split`, `start` and `end` (a segment's times in seconds), and `id`, from which the utterance's
            key is made. The other [names of fields](sources.md#names-of-fields) work too.
        out: The folder or URL to write the dataset to, such as "s3://bucket/name".
        config: The recipe, as the name of a preset or the path of a YAML file. Without a config, the default recipe is
            used, and each clip is stored at its own sample rate.
        overrides: Recipe keys to change on top of `config`, such as `{"audio.sample_rate": 16000}`.
        workers: The number of processes, or -1 for one process on each core. With more than one process, your script
            needs an `if __name__ == "__main__":` guard.
        corpus: The name of the corpus. The default is "rows".
        speaker: The speaker for rows that have none. The default is the name of the corpus. The patterns of
            `--speaker`, such as "{folder}", work here too.
        language: The language for rows that have none. The default is "en_US".
        audio_root: The folder that relative audio paths start from. The default is the current folder.
        text_field: The field that holds the text. By default the usual names are tried.
        phonemized: Whether the texts are phonemes already. By default the converter decides from the texts' characters.
        columns: Additional fields to store as your own columns, each as `NAME:text`, `NAME:number` or `NAME:npy` (an
            array). An example is `["dnsmos:number", "codes:npy"]`.
        frame_rates: A dict from the name of an array column to its frames per second, such as `{"codes": 75}`. The
            array's last axis must be time. When the loader cuts a segment from the audio, it cuts the array to match.
            The value None declares that an array has no time axis.
        no_text: Whether to store the audio without any text, as for a vocoder or a codec.
        no_audio: Whether to store only the text, the labels and `columns`, such as a codec's tokens. The rows then need
            no `audio`. They may also all lack `text`. A row's duration comes from an array in `frame_rates`, or from
            the row's `duration` field.
        measures: Whether to store each clip's loudness, speaking rate and the other measures that `ttsstream check`
            reads. By default a new dataset stores them, and an update does as its dataset did.
        cut: With `no_text`, a length in seconds. Each longer file is cut into equal pieces of at most that length. By
            default nothing is cut.
        val, test: The fractions of the rows to hold out for validation and for testing, such as 0.01.
        shard_size: The average size of a shard, in bytes.
        strict: Whether to stop at the first bad row, and publish nothing. By default a bad row is rejected, and the
            conversion continues.
        max_rejected: The largest fraction of the rows that may be rejected. If more rows are rejected, nothing is
            published. Up to ten rejected rows are always allowed.
        overwrite: Whether to publish these rows as a new version, in place of the rows of an existing dataset at `out`.
        update: Whether to add these rows to an existing dataset at `out`, as a new version. Rows that have changed are
            replaced, and the dataset's other rows stay.
        restore: Whether to add rows even if they were removed from the dataset earlier. It needs `update` or
            `overwrite`.
        storage: A `Storage` object with the credentials and the retry settings for `out`.

    Raises:
        SettingsError: An argument is wrong, or `out` already holds a dataset and neither `update` nor `overwrite` is
            set.
        DataError: Too many rows were rejected, iterating over `rows` raised an error, or `strict` is set and a row is
            bad.
        StorageError: `out` cannot be written.

    Example:
        >>> import numpy as np
        >>> from ttsstream_shard import convert
        >>> tone = 0.1 * np.sin(np.arange(22050) / 20)
        >>> summary = convert([{"audio": tone, "sample_rate": 22050, "text": "Ah."}], "data/tone")
        >>> summary.utterances, summary.seconds
        (1, 1.0)
    """
    from ttsstream.writing import Store, dotted, open_snapshot, whole_number
    from ttsstream_shard.build.convert import convert_sources
    from ttsstream_shard.build.settings import Request
    from ttsstream_shard.corpus.frame_rates import parse_frame_rates
    from ttsstream_shard.formats.inputs import spec_of
    from ttsstream_shard.formats.iterable import PythonRows
    from ttsstream_shard.workers import worker_count

    if isinstance(rows, str | os.PathLike):
        raise SettingsError("rows is a path. Give that to the command ttsstream-shard.")
    if isinstance(rows, Mapping):
        raise SettingsError("rows is one dict. Give an iterable of them, such as one split of a dataset.")
    if not hasattr(rows, "__iter__") and not hasattr(rows, "__getitem__"):
        raise SettingsError("rows must be an iterable of dicts.")
    if update and overwrite:
        raise SettingsError("update keeps the other rows and overwrite does not. Give one of them.")
    if restore and not (update or overwrite):
        raise SettingsError("restore brings removed rows back to a dataset that exists. Add update or overwrite.")
    if not all(isinstance(share, int | float) and 0 <= share < 1 for share in (val, test)):
        raise SettingsError("val and test are fractions below 1.")
    if not (isinstance(max_rejected, int | float) and 0 <= max_rejected <= 1):
        raise SettingsError("max_rejected is a share, from 0 to 1.")
    flags: dict[str, Any] = {"corpus": corpus, "speaker": speaker, "language": language, "text_field": text_field}
    flags |= {
        "phonemized": phonemized,
        "no_text": no_text,
        "no_audio": no_audio,
        "cut": cut,
        "audio_root": audio_root and os.fspath(audio_root),
    }
    flags["columns"] = columns if columns is None or isinstance(columns, str) else ",".join(columns) or None
    flags["frame_rates"] = parse_frame_rates(frame_rates)
    request = Request(
        opened=[PythonRows(spec_of("convert", flags | {"path": "rows"}), rows)],
        flags=flags,
        config=None if config is None else os.fspath(config),
        overrides=dotted(overrides or {}),
        held_out={split: float(share) for split, share in (("val", val), ("test", test)) if share},
        shard_size=whole_number("shard_size", shard_size),
        measures=measures,
        update=update,
        restore=restore,
        overwrite=overwrite,
        workers=worker_count(workers if workers == -1 else whole_number("workers", workers)),
        strict=strict,
        max_rejected=max_rejected,
    )
    store = Store(out, storage)
    store.check_can_publish()
    version, lines = convert_sources(request, store)
    manifest = open_snapshot(store, version).stored
    splits = manifest.totals.splits.values()
    utterances, seconds = sum(each.utterances for each in splits), sum(each.seconds for each in splits)
    return Summary(manifest.version, utterances, seconds, dict(manifest.totals.rejected), tuple(lines))
