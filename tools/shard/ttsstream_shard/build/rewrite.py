"""The task that erases removed rows: it copies the other samples of a shard, or entries of a sidecar, to a new one."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ttsstream.errors import DataError
from ttsstream.format.files import Shard
from ttsstream.format.records import PLACE_FIELDS
from ttsstream.format.sample import checksum
from ttsstream.writing import Snapshot, Store
from ttsstream_shard.build.results import Results, TaskResult
from ttsstream_shard.build.sidecars import write_tar
from ttsstream_shard.rows import iterate_rows, split_by_shard, with_column

HASH_IN_NAME = re.compile(r"-[0-9a-f]{16}(-r\d+)?\.tar$")


class Rewrite(NamedTuple):
    """A shard to copy without some of its samples."""

    shard: Shard
    kept: pa.Table  # the `idx` and the place of what stays


def plan_rewrites(base: Snapshot, removed: Sequence[int]) -> list[Rewrite]:
    """Return the shards of ours that hold anything but the rows that stay.

    A replaced sample lies in its shard without an index entry, and may be an older form of a removed row. So a shard
    with such samples is rewritten too.
    """
    rewrites = list(_plan_rewrites(base.stored.shards, base.index_columns("idx", *PLACE_FIELDS), removed))
    for name, column in base.columns.items():
        if column.shards:
            rewrites += _plan_rewrites(column.shards, base.column_index(name), removed)
    return rewrites


def _plan_rewrites(
    shards: Sequence[Shard], index: Mapping[str, np.ndarray], removed: Sequence[int]
) -> Iterator[Rewrite]:
    table = pa.table({name: index[name] for name in ("idx", *PLACE_FIELDS)})
    table = table.filter(np.isin(index["idx"], removed, invert=True))
    for shard, kept in zip(shards, split_by_shard(table, len(shards)), strict=True):
        if shard.source is None and 0 < len(kept) < shard.samples:  # one that keeps nothing is simply left out
            yield Rewrite(shard, kept.take(np.arange(len(kept))))  # a copy, since a slice pickles its whole table


def rewrite_shard(rewrite: Rewrite, store: Store, result_file: str, scratch: Path) -> TaskResult:
    """Store the new shard, and then the result. Its rows have each sample's new `offset`."""
    places = list(iterate_rows(rewrite.kept.select(["offset", "size", "checksum"])))

    def is_sound(data: bytes) -> bool:
        return all(checksum(memoryview(data)[start : start + size]) == digest for start, size, digest in places)

    data = store.read_checked(rewrite.shard.name, 0, None, is_sound)
    if not is_sound(data):
        raise DataError(
            f"{store.url_of(rewrite.shard.name)} must be rewritten without the removed rows, but other rows in it are "
            "damaged. Restore it, or also remove the keys that `ttsstream verify --json` lists."
        )
    samples = (data[start : start + size] for start, size, _ in places)
    shard = write_tar(HASH_IN_NAME.sub("", rewrite.shard.name), samples, store, scratch)
    sizes = rewrite.kept["size"].to_numpy().astype(np.int64)
    rows = pa.table({"idx": rewrite.kept["idx"], "offset": np.cumsum(sizes) - sizes})
    result = TaskResult(rows=rows, shard=shard, facts={"replaces": rewrite.shard.name})
    store.write(result_file, result.encode())
    return result


def apply_rewrites(shards: Sequence[Shard], index: pa.Table, rewrites: Results) -> tuple[list[Shard], pa.Table]:
    """Return the shards with their rewritten ones in place, and their index with the new offsets.

    The index must have lost the removed rows already.
    """
    shards, positions = list(shards), {shard.name: position for position, shard in enumerate(shards)}
    moved = []
    for result in rewrites.values():
        if result.shard and result.facts["replaces"] in positions:
            shards[positions[result.facts["replaces"]]] = result.shard
            moved.append(result.rows)
    if not moved:
        return shards, index
    rows = pa.concat_tables(moved)
    offsets = pc.take(rows["offset"], pc.index_in(index["idx"], rows["idx"]))
    return shards, with_column(index, "offset", pc.coalesce(offsets, index["offset"]).to_numpy())


def drop_unused_shards(shards: Sequence[Shard], index: pa.Table) -> tuple[list[Shard], pa.Table]:
    """Return the shards that the index has a row in, and the index with their new positions."""
    used, positions = np.unique(index["shard"], return_inverse=True)
    return [shards[number] for number in used], with_column(index, "shard", positions)
