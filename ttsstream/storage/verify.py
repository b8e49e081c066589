"""Reads a whole shard, and compares it with the manifest and the index."""

import hashlib
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field

import numpy as np

from ttsstream.errors import MissingFileError
from ttsstream.format.columns import Index
from ttsstream.format.damage import NO_SHARD, Damage, decode_checked
from ttsstream.format.manifest import Manifest
from ttsstream.storage.retries import Attempts
from ttsstream.storage.samples import Shards, read_run, runs_of
from ttsstream.storage.verdicts import SAME_ANSWERS

PIECE_BYTES = 8 * 2**20


@dataclass
class Findings:
    problem: str | None = None  # with the file as a whole
    bad_samples: dict[int, Damage] = field(default_factory=dict)  # by idx


def verify_shard(
    shards: Shards,
    manifest: Manifest,
    number: int,
    records: Index,
    stopped: Future[None],
    advance: Callable[[int], None],
) -> Findings:
    """`advance` is told of each number of samples done."""
    found = _read_through(shards, manifest, number, records, stopped, advance)
    # The bytes between and after the samples have no checksums of their own, and may have suffered on the way.
    for _ in range(SAME_ANSWERS - 1):
        if not found.problem or found.bad_samples:
            break
        found = _read_through(shards, manifest, number, records, stopped, lambda _: None)
    return found


def _read_through(
    shards: Shards,
    manifest: Manifest,
    number: int,
    records: Index,
    stopped: Future[None],
    advance: Callable[[int], None],
) -> Findings:
    shard, found, digest, length = manifest.shards[number], Findings(), hashlib.sha256(), 0

    def attempts() -> Attempts:
        return Attempts(shards.store.storage, stopped)

    def read_up_to(end: int) -> None:
        nonlocal length
        while length < end:
            until = min(end, length + PIECE_BYTES)
            data = shards.store.read_samples(shard.name, length, until, lambda _: True, attempts(), shards.canary)
            if not data:
                return
            digest.update(data)
            length += len(data)

    done = 0
    try:
        for run in _pieces(records):
            read_up_to(int(run["offset"][0]))
            data, parts = read_run(shards, run, attempts())
            if parts[0] is NO_SHARD:
                raise MissingFileError
            digest.update(data)
            length += len(data)
            for record, part in zip(run, parts, strict=True):
                if isinstance(result := decode_checked(record, part, manifest.recipe), Damage):
                    found.bad_samples[int(record["idx"])] = result
            done += len(run)
            advance(len(run))
        read_up_to(shard.bytes + 1)
    except MissingFileError:
        advance(len(records) - done)
        return Findings("it is missing", dict.fromkeys(records["idx"].tolist(), NO_SHARD))
    if length < shard.bytes:
        found.problem = f"it is cut short, at {length:,} of {shard.bytes:,} bytes"
    elif length > shard.bytes:
        found.problem = f"it is longer than its {shard.bytes:,} bytes"
    elif digest.hexdigest() != shard.sha256:
        found.problem = "its SHA-256 is not the one in the manifest"
    elif len(records) > shard.samples:
        found.problem = f"the index gives it {len(records):,} samples, and the manifest {shard.samples:,}"
    return found


def _pieces(records: Index) -> Iterator[Index]:
    for run in runs_of(records):
        yield from np.split(run, np.flatnonzero(np.diff(run["offset"] // PIECE_BYTES)) + 1)
