"""Reads a whole shard, and compares it with the manifest and the index."""

import hashlib
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field

import numpy as np

from ttsstream.errors import MissingFileError, counted
from ttsstream.format.damage import NO_SHARD, Damage, Piece
from ttsstream.format.files import Shard
from ttsstream.format.records import Index, Record, list_records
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
    decode: Callable[[Record, Piece], object]  # returns Damage for a bad one
    stopped: Future[None]

    def run(self, advance: Callable[[int], None]) -> ShardReport:
        """Check the shard, and call `advance` with each number of samples that are done."""
        found = self._read_through(advance)
        # The bytes between and after the samples have no checksums of their own, and may have suffered on the way.
        for _ in range(SAME_ANSWERS - 1):
            if not found.problem or found.bad_samples:
                break
            found = self._read_through(lambda _: None)
        return found

    def _read_through(self, advance: Callable[[int], None]) -> ShardReport:
        """Read the file once from start to end, hashing all of it and decoding each sample."""
        report, digest, length, done = ShardReport(), hashlib.sha256(), 0, 0
        try:
            for run in _pieces(self.records):
                length = self._hash_range(digest.update, length, int(run["offset"][0]))
                data, parts = read_run(self.file, run, Attempts(self.file.store.storage, self.stopped))
                if parts[0] is NO_SHARD:
                    raise MissingFileError
                new = data[max(0, length - int(run["offset"][0])) :]  # segments of one recording share its bytes
                digest.update(new)
                length += len(new)
                for record, part in zip(list_records(run), parts, strict=True):
                    result = self.decode(record, Piece(record["shard"], record["offset"], part))
                    if isinstance(result, Damage):
                        report.bad_samples[record["idx"]] = result
                done += len(run)
                advance(len(run))
            length = self._hash_range(digest.update, length, self.shard.bytes + 1)
        except MissingFileError:
            advance(len(self.records) - done)
            problem = "it is missing" if self.shard.source is None else "it has vanished since it was indexed"
            return ShardReport(problem, dict.fromkeys(self.records["idx"].tolist(), NO_SHARD))
        report.problem = self._compare_with_manifest(length, digest.hexdigest())
        if report.problem and self.shard.source is not None:
            report.problem = f"it has changed since it was indexed: {report.problem}"
        return report

    def _hash_range(self, update: Callable[[bytes | memoryview], None], start: int, end: int) -> int:
        """Hash bytes that belong to no sample, and return the offset reached, which is less where the file ends."""
        store, name, canary, peers = self.file
        while start < end:
            attempts, stop = Attempts(store.storage, self.stopped), min(end, start + PIECE_BYTES)
            data = store.read_samples(name, start, stop, lambda _: True, attempts, canary, peers)
            if not data:
                break
            update(data)
            start += len(data)
        return start

    def _compare_with_manifest(self, length: int, sha256: str) -> str | None:
        shard = self.shard
        if length < shard.bytes:
            return f"it is cut short, at {length:,} of {shard.bytes:,} bytes"
        if length > shard.bytes:
            return f"it is longer than its {shard.bytes:,} bytes"
        if sha256 != shard.sha256:
            return "its SHA-256 is not the one in the manifest"
        if len(self.records) > shard.samples:
            return f"the index gives it {counted(len(self.records), 'sample')}, and the manifest {shard.samples:,}"
        return None


def _pieces(records: Index) -> Iterator[Index]:
    for run in runs_of(records):
        yield from np.split(run, np.flatnonzero(np.diff(run["offset"] // PIECE_BYTES)) + 1)
