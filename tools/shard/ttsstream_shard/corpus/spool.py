"""A temporary file for audio that can only be read in order, as that of Parquet or of an iterator."""

import os
import tempfile
from functools import partial
from pathlib import Path

import xxhash

from ttsstream.writing import check_limits
from ttsstream_shard.corpus.recordings import Stretches


class Spool:
    def __init__(self, scratch: Path) -> None:
        descriptor, self._path = tempfile.mkstemp(".audio", dir=scratch)
        os.close(descriptor)
        self.clips = Stretches(partial(_read_range, self._path), scratch=str(scratch))

    def add(self, data: bytes) -> tuple[int, int, int]:
        """Return the place that `clips` reads it from."""
        check_limits("its audio", size=len(data))
        with open(self._path, "ab") as file:
            start = file.tell()
            file.write(data)
        return start, len(data), xxhash.xxh3_64_intdigest(data)


def _read_range(path: str, start: int, end: int) -> bytes:
    with open(path, "rb") as file:
        file.seek(start)
        return file.read(end - start)
