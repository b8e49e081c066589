"""Shards: which rows each one gets, their order within it, and a worker's second job of writing one."""

import hashlib
import heapq
import math
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from ttsstream.format.columns import LABELS, SPLITS
from ttsstream.format.manifest import Shard
from ttsstream.format.sample import END_OF_TAR
from ttsstream.plan.hashing import key_of
from ttsstream.recipe.model import Recipe
from ttsstream.storage.store import Store
from ttsstream_shard.audio import listed_seconds
from ttsstream_shard.prepare import Prepared
from ttsstream_shard.rows import Row

GROUP_SIZE = 32
SAMPLE_ROWS = 256
BYTES_PER_SAMPLE = {"wav": 2.0, "flac": 1.2}
TAR_OVERHEAD = 4096  # four headers, their padding, the text and the JSON
FROM_DETAILS = ("idx", "audio", "split", *LABELS, "cleaned", "samples", "source_bytes", "source_checksum")


@dataclass(frozen=True)
class Written:
    shard: Shard
    contents: pa.Table  # a row per sample, in the order of their bytes, with names instead of ids


def assign_shards(rows: list[Row], recipe: Recipe, shard_size: int) -> dict[int, list[Row]]:
    """Group rows by a hash of the key, which makes each shard a random sample of the corpus."""
    sample = heapq.nsmallest(SAMPLE_ROWS, rows, key=lambda row: key_of("estimate", row.key))
    samples = sum(listed_seconds(row.path) for row in sample) / max(len(sample), 1) * recipe.audio.sample_rate
    row_bytes = samples * BYTES_PER_SAMPLE[recipe.audio.codec] + 8 * recipe.frames(samples) + TAR_OVERHEAD
    count = math.ceil(len(rows) * row_bytes / shard_size)
    shards: dict[int, list[Row]] = {}
    for row in rows:
        shards.setdefault(key_of("shard", row.key) % count, []).append(row)
    return dict(sorted(shards.items()))


def write_shard(number: int, samples: list[Prepared], store: Store, scratch: Path) -> Written:
    """Build the tar locally from the spool files, which it deletes, and then put it in the store."""
    ordered, tar, digest, offsets = _arranged(samples), scratch / f"{number}.tar", hashlib.sha256(), []
    with tar.open("wb") as file:
        for sample in ordered:
            with sample.spool.open("rb") as spool:
                spool.seek(sample.start)
                data = spool.read(sample.size)
            offsets.append(file.tell())
            file.write(data)
            digest.update(data)
        file.write(END_OF_TAR)
        digest.update(END_OF_TAR)
    for path in {sample.spool for sample in samples}:
        path.unlink()
    name = f"shards/{number:06d}-{digest.hexdigest()[:16]}.tar"
    shard = Shard(name=name, bytes=tar.stat().st_size, sha256=digest.hexdigest(), samples=len(ordered))
    store.write(name, tar)
    tar.unlink()

    columns = {name: [sample.details[name] for sample in ordered] for name in FROM_DETAILS}
    columns |= {name: [getattr(sample.row, name) for sample in ordered] for name in ("key", "text")}
    columns |= {"offset": offsets, "size": [sample.size for sample in ordered]}
    checksums = pa.array([sample.checksum for sample in ordered], pa.uint64())
    return Written(shard, pa.table(columns | {"checksum": checksums}))


def _arranged(samples: list[Prepared]) -> list[Prepared]:
    """Splits apart, each in shuffled groups of like length: one read brings several members of a batch."""
    ordered = []
    for split in SPLITS:
        own = sorted((s for s in samples if s.row.split == split), key=lambda s: (s.details["samples"], s.row.key))
        groups = [own[start : start + GROUP_SIZE] for start in range(0, len(own), GROUP_SIZE)]
        groups.sort(key=lambda group: key_of("group", group[0].row.key))
        ordered += [sample for group in groups for sample in group]
    return ordered
