"""Gets the checked bytes of samples from their shard."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ttsstream.errors import MissingFileError
from ttsstream.format.damage import NO_SHARD, Damage, split_checked
from ttsstream.format.records import Index, follows_on_disk
from ttsstream.storage.backends.backend import Bytes
from ttsstream.storage.retries import Attempts
from ttsstream.storage.store import Store


class Location(NamedTuple):
    """A file that records point into."""

    store: Store
    name: str
    canary: str  # a Parquet file of ours beside it, if it is ours. While that cannot be read either, the store is down
    peers: tuple[str, ...] = ()  # if it is somebody's tar: some tars in the same store, which take the canary's place

    @property
    def is_ours(self) -> bool:
        """Whether it is one of our shards, and not somebody's tar."""
        return bool(self.canary)

    @property
    def url(self) -> str:
        return self.store.url_of(self.name)


Files = Sequence[Location]  # by a record's `shard`


def runs_of(records: Index) -> list[Index]:
    """Cut records that are in the order of their bytes into runs of neighbours, each of which takes one request."""
    return np.split(records, np.flatnonzero(~follows_on_disk(records))[1:]) if len(records) else []


def read_run(file: Location, run: Index, attempts: Attempts) -> tuple[Bytes, list[memoryview | Damage]]:
    """Return the bytes of neighbouring records, and each one's part of them. Damage is reported only if it stays."""
    parts: list[memoryview | Damage] = []

    def is_sound(data: Bytes) -> bool:
        parts[:] = split_checked(run, data)
        return not any(isinstance(part, Damage) for part in parts)

    start, end = int(run["offset"][0]), int(run["offset"][-1] + run["size"][-1])
    try:
        return file.store.read_samples(file.name, start, end, is_sound, attempts, file.canary, file.peers), parts
    except MissingFileError:
        return b"", [NO_SHARD] * len(run)
