"""Reads a folder's samples where the system has them in memory, which is quicker than asking a thread to."""

import errno
import os

import numpy as np

from ttsstream.format.sample import checksum
from ttsstream.storage.samples import Shards
from ttsstream.utils.linux import read_without_waiting

MISSING_OR_SLOW = (errno.EAGAIN, errno.ENOENT)


class PageCache:
    """It never waits for a disk's data. Whatever goes wrong is a miss, which the store then reads or explains."""

    def __init__(self, shards: Shards) -> None:
        self._path_of, self._names = shards.store.connection.path_of, shards.names
        self._works = shards.store.connection.is_local

    def get(self, shard: int, offset: int, size: int, digest: int) -> memoryview | None:
        if not self._works:
            return None
        try:
            file = os.open(self._path_of(self._names[shard]), os.O_RDONLY)
            try:
                room = np.empty(size, np.uint8)
                whole = read_without_waiting(file, room, offset) == size
            finally:
                os.close(file)
        except OSError as error:
            self._works = error.errno in MISSING_OR_SLOW  # network file systems cannot read without waiting
            return None
        return room.data.toreadonly() if whole and checksum(room.data) == digest else None
