"""`ttsstream_shard.derive`."""

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from ttsstream.errors import SettingsError

if TYPE_CHECKING:
    from ttsstream.writing import Storage


def derive(
    url: str | os.PathLike[str],
    columns: Mapping[str, Any] | Iterable[str] = (),
    *,
    drop: Iterable[str] = (),
    update: bool = False,
    batch_size: int | None = None,
    config: str | os.PathLike[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
    workers: int = 1,
    part: tuple[int, int] | None = None,
    finalize: bool = False,
    storage: "Storage | None" = None,
) -> str:
    """Publish a version of a dataset with further columns, in side shards, and return that version.

    No shard is rewritten. After a failure or a kill, the same call goes on from the shards that were finished.

    An array has up to 8 axes and 256 MiB. Integers are stored in their own type, and floats in at most four bytes.
    Ready-made arrays are matched by key, or else by the audio's path as listed, with or without its extension, if no
    other row has that.

    Args:
        url: The dataset's folder or URL.
        columns: For each name, a function from an `Utterance` to an array, a tensor, a number, a text or None. Or
            ready-made arrays by key: a dict, a folder of KEY.npy files, or an .npz file. A list of "f0", "phonemes"
            and "statistics" stores those for `config`. A column that exists is replaced.
        drop: Derived columns to take out.
        update: Keep the values that a column has, and derive only those that it lacks.
        batch_size: Hand the functions lists of up to this many utterances of like length. They return lists.
        config, overrides: The recipe that the utterances come under, as for `TTSDataset`. They are whole, and never
            augmented.
        workers: Processes. With more than one, the functions must be defined at the top of a module.
        part: (I, N) makes only that share of the shards, and publishes nothing.
        finalize: Publish what the parts have made.
        storage: Credentials, retries and mirrors.

    Raises:
        SettingsError: A name or an argument is wrong, or a function fails or returns something else.
        DataError: A sample is damaged, the values are of different kinds, or a part is missing.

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
    from ttsstream_shard.derived.derivation import Derivation
    from ttsstream_shard.workers import worker_count

    columns, drop = ([each] if isinstance(each, str) else each for each in (columns, drop))
    if not isinstance(columns, Iterable) or not (columns or drop or finalize):
        raise SettingsError('There is nothing to derive. Give columns, such as {"codes": function}.')
    (store := Store(url, storage)).check_can_publish()
    derivation = Derivation(
        store=store,
        columns=columns if isinstance(columns, Mapping) else dict.fromkeys(columns),
        drops=list(drop),
        config=None if config is None else os.fspath(config),
        overrides=dotted(overrides or {}),
        batch_size=None if batch_size is None else whole_number("batch_size", batch_size),
        workers=worker_count(workers),
        update=update,
    )
    share = Part.parse("/".join(map(str, part))) if part else None
    version, lines = derivation.finalize() if finalize else derivation.run(share)
    say(*lines)
    return version
