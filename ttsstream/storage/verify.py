"""Reads a whole shard, and compares it with the manifest and the index."""

import hashlib
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field

import numpy as np

from ttsstream.errors import MissingFileError
from ttsstream.format.damage import NO_SHARD, Damage, Piece
from ttsstream.format.files import Shard
from ttsstream.format.records import Index
from ttsstream.storage.checked import SAME_ANSWERS
from ttsstream.storage.retries import Attempts
from ttsstream.storage.samples import Location, read_run, runs_of

PIECE_BYTES = 8 * 2**20


@dataclass
class ShardReport:
    problem: str | None = None  # with the file as a whole
    bad_samples: dict[int, Damage] = field(default_factory=dict)  # by idx


@dataclass(frozen=True)
class ShardCheck:
    file: Location
    shard: Shard
    records: Index
    decode: Callable[[np.void, Piece], object]  # returns Damage for a bad one
    stopped: Future[None]

    def run(self, advance: Callable[[int], None]) -> ShardReport:
        """`advance` is told of each number of samples done."""
        found = self._read_through(advance)
        # The bytes between and after the samples have no checksums of their own, and may have suffered on the way.
        for _ in range(SAME_ANSWERS - 1):
            if not found.problem or found.bad_samples:
                break
            found = self._read_through(lambda _: None)
        return found

    def _read_through(self, advance: Callable[[int], None]) -> ShardReport:
        (store, name, canary, peers), shard, records = self.file, self.shard, self.records
        found, digest, length = ShardReport(), hashlib.sha256(), 0

        def attempts() -> Attempts:
            return Attempts(store.storage, self.stopped)

        def read_up_to(end: int) -> None:
            nonlocal length
            while length < end:
                data = store.read_samples(
                    name, length, min(end, length + PIECE_BYTES), lambda _: True, attempts(), canary, peers
                )
                if not data:
                    return
                digest.update(data)
                length += len(data)

        done = 0
        try:
            for run in _pieces(records):
                read_up_to(int(run["offset"][0]))
                data, parts = read_run(self.file, run, attempts())
                if parts[0] is NO_SHARD:
                    raise MissingFileError
                digest.update(data)
                length += len(data)
                for record, part in zip(run, parts, strict=True):
                    result = self.decode(record, Piece(int(record["shard"]), int(record["offset"]), part))
                    if isinstance(result, Damage):
                        found.bad_samples[int(record["idx"])] = result
                done += len(run)
                advance(len(run))
            read_up_to(shard.bytes + 1)
        except MissingFileError:
            advance(len(records) - done)
            problem = "it is missing" if shard.source is None else "it has vanished since it was indexed"
            return ShardReport(problem, dict.fromkeys(records["idx"].tolist(), NO_SHARD))
        if length < shard.bytes:
            found.problem = f"it is cut short, at {length:,} of {shard.bytes:,} bytes"
        elif length > shard.bytes:
            found.problem = f"it is longer than its {shard.bytes:,} bytes"
        elif digest.hexdigest() != shard.sha256:
            found.problem = "its SHA-256 is not the one in the manifest"
        elif len(records) > shard.samples:
            found.problem = f"the index gives it {len(records):,} samples, and the manifest {shard.samples:,}"
        if found.problem and shard.source is not None:
            found.problem = f"it has changed since it was indexed: {found.problem}"
        return found


def _pieces(records: Index) -> Iterator[Index]:
    for run in runs_of(records):
        yield from np.split(run, np.flatnonzero(np.diff(run["offset"] // PIECE_BYTES)) + 1)
