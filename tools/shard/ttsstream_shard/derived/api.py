"""`ttsstream_shard.derive`."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from ttsstream.errors import SettingsError

if TYPE_CHECKING:
    from ttsstream.writing import Storage


def derive(
    url: str | os.PathLike[str],
    columns: Mapping[str, Any] | Callable[[Any], Any] | Iterable[Any] = (),
    *,
    frame_rates: Mapping[str, float | str | None] | None = None,
    drop: Iterable[str] = (),
    update: bool = False,
    restart: bool = False,
    keep_work: bool = False,
    batch_size: int | None = None,
    asr_model: str | os.PathLike[str] | None = None,
    config: str | os.PathLike[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
    workers: int = 1,
    part: tuple[int, int] | None = None,
    finalize: bool = False,
    storage: "Storage | None" = None,
) -> str:
    """Add columns to an existing dataset, such as a codec's tokens or a quality score for each utterance.

    `derive` runs your functions on every utterance, and stores the results beside the existing shards, which it does
    not rewrite. It then publishes a new version of the dataset, and returns that version as a string.

    If the job fails or is killed, make the same call again. The call keeps the shards that were finished, and continues
    with the others. Before it keeps any earlier values, it computes a few of them again. It stops with an error if your
    function now gives different values.

    An array may have up to 8 axes and 256 MiB. Integers are stored in their own dtype, and floats are stored in at most
    four bytes. A column of numbers has one dtype for all rows, so a column with the values 0 and 3.75 holds floats.

    The argument `columns` has these forms:

    - `{"NAME": function}` computes a column. The function takes an `Utterance`, and returns an array, a tensor, a
      number or a string. It returns None for an utterance that has no value.
    - `{"NAME": arrays}` imports arrays that you have already. `arrays` is a dict, a folder of `KEY.npy` files or an
      `.npz` file. An array's name is an utterance's key. The name may also be the audio path as the source listed it,
      with or without the extension, if only one utterance has that path.
    - A function by itself computes several columns at once. It returns a dict from their names to their values.
    - A list of names computes built-in columns. "f0", "phonemes" and "statistics" store those features for the recipe
      in `config`. "measures" stores the measures that `ttsstream check` reads. "asr" stores Whisper's transcript in
      `asr_text`, and its character error rate in `asr_cer`.

    Args:
        url: The dataset's folder or URL.
        columns: The columns to add, in one of the forms above. A column that exists already is replaced, unless you set
            `update`.
        frame_rates: A dict from the name of an array column to its frames per second, such as `{"codes": 75}` or
            `{"mels": 22050 / 256}`. The array's last axis must be time. When the loader cuts a segment from the audio,
            it cuts the array to match. The value None declares that an array has no time axis. You can also give the
            rate of a column that is stored already, without deriving that column again.
        drop: The names of derived columns to remove from the dataset.
        update: Whether to keep a column's existing values, and compute values only for the utterances that have none.
        restart: Whether to discard the finished shards of an interrupted call, and compute them again. With `update`,
            the column's existing values are discarded too.
        keep_work: Whether to keep finished shards and existing values even though the function now gives different
            values.
        batch_size: If set, each function gets a list of up to this many utterances of similar length, and returns a
            list of values. A function for several columns returns a list of dicts, or a dict of lists. By default a
            function gets one utterance at a time, and "asr" uses batches of 16.
        asr_model: The Whisper model for "asr", as a name on the Hugging Face Hub or as a folder. The default is
            openai/whisper-large-v3-turbo. With `update`, the default is the model that made the column.
        config, overrides: The recipe with which the utterances are loaded for your functions, as for `TTSDataset`. The
            default is the dataset's own recipe. Your functions always get whole clips, without augmentation.
        workers: The number of processes. With more than one process, your functions must be defined at the top level of
            a module.
        part: A pair (I, N) that divides the work among N jobs, of which this call is job I. Count I from 0 to N-1, or
            from 1 to N. The call processes only its share of the shards, and publishes nothing.
        finalize: Whether to publish what the parts have computed. If `part` is also given, the call computes its own
            part first, and the last part to finish publishes the version.
        storage: A `Storage` object with the credentials, the retry settings and any mirrors.

    Raises:
        SettingsError: A name or an argument is wrong, a function fails or returns an unsupported value, or the lengths
            of the arrays contradict their frame rate.
        DataError: A sample is damaged, or a column's values are of different kinds. This error is also raised if
            finished work differs from what the function gives now, or if a part is missing or disagrees with the other
            parts.

    Example:
        >>> from ttsstream_shard import derive
        >>> version = derive("data/multi", {"peak": lambda utterance: abs(utterance.audio).max()})
        >>> next(iter(TTSDataset("data/multi", batch_size=8)))["peak"].shape
        torch.Size([8])
        >>> version = derive("data/multi", drop=["peak"])
    """
    from ttsstream.cli.console import say
    from ttsstream.writing import Store, dotted, whole_number
    from ttsstream_shard.build.job import Part
    from ttsstream_shard.build.runner import run_and_finalize
    from ttsstream_shard.corpus.frame_rates import parse_frame_rates
    from ttsstream_shard.derived.derivation import Derivation
    from ttsstream_shard.workers import worker_count

    wanted = _list_columns(columns)
    if not (wanted or drop or frame_rates or finalize):
        raise SettingsError('There is nothing to derive. Give columns, such as {"codes": function}.')
    store = Store(url, storage)
    store.check_can_publish()
    derivation = Derivation(
        store=store,
        columns=wanted,
        drops=[drop] if isinstance(drop, str) else list(drop),
        frame_rates=parse_frame_rates(frame_rates),
        restart=restart,
        keep_work=keep_work,
        config=None if config is None else os.fspath(config),
        overrides=dotted(overrides or {}),
        batch_size=None if batch_size is None else whole_number("batch_size", batch_size),
        asr_model=None if asr_model is None else os.fspath(asr_model),
        workers=worker_count(workers),
        update=update,
    )
    share = Part.parse("/".join(map(str, part))) if part else None
    for outcome in run_and_finalize(derivation.run, share, derivation.finalize if finalize else None):
        say(*outcome.summary)
    return outcome.version


def _list_columns(columns: Any) -> list[tuple[str, Any]]:
    """Return the argument `columns` as pairs of a name and how to derive it."""
    if isinstance(columns, Mapping):
        return [(str(name), how) for name, how in columns.items()]
    if isinstance(columns, str) or callable(columns):
        columns = [columns]
    if not isinstance(columns, Iterable):
        return []
    return [("", each) if callable(each) or ":" in str(each) else (str(each), None) for each in columns]
