"""Shards: which rows each one gets, their order within it, and a worker's second job of writing one."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ttsstream.errors import InvalidRow
from ttsstream.format.columns import Column
from ttsstream.format.files import Shard
from ttsstream.format.records import SPLITS
from ttsstream.format.tables import NUMBER, index_schema
from ttsstream.writing import Recipe, Store, Sums, key_of, storable_rate
from ttsstream_shard.corpus.extras import describe_columns, merge_columns
from ttsstream_shard.corpus.rejections import Rejection
from ttsstream_shard.corpus.rows import Notes, Row, note
from ttsstream_shard.pack.prepare import Prepared
from ttsstream_shard.rows import hash_keys
from ttsstream_shard.versions.job import CONTENTS, ShardSummary, encode_receipt, receipt_name
from ttsstream_shard.versions.sides import write_tar

GROUP_SIZE = 32
SAMPLE_ROWS = 256
BYTES_PER_SAMPLE = {"wav": 2.0, "flac": 1.2}
TAR_OVERHEAD = 4096  # four headers, their padding, the text and the JSON


def stored_rate(rows: list[Row], recipe: Recipe) -> float:
    """Return the mean rate that a sample of rows is stored at."""
    rates = []
    for row in rows if recipe.audio.own_rates else ():
        with suppress(InvalidRow):
            rates.append(storable_rate(row.origin.clips.sample_rate(row)))
    return sum(rates) / len(rates) if rates else recipe.audio.sample_rate


def stored_bytes(seconds: float, rate: float, recipe: Recipe) -> float:
    frames = recipe.frames(seconds * recipe.audio.sample_rate)
    return float(seconds * rate * BYTES_PER_SAMPLE[recipe.audio.codec] + 8 * frames + TAR_OVERHEAD)


def assign_shards(
    rows: pa.Table, sample: list[Row], recipe: Recipe, shard_size: int, first: int
) -> dict[int, NDArray[np.intp]]:
    """Return the positions of each shard's rows. A hash of the key chooses, so each shard is a random sample."""
    if not sample:
        return {}
    seconds = 0.0
    for row in sample:
        with suppress(InvalidRow):
            seconds += row.origin.clips.seconds(row)
    row_bytes = stored_bytes(seconds / len(sample), stored_rate(sample, recipe), recipe)
    shards = hash_keys(rows["key"], "shard") % np.uint64(math.ceil(len(rows) * row_bytes / shard_size))
    order = np.argsort(shards, kind="stable")
    numbers, starts = np.unique(shards[order], return_index=True)
    return {first + number: own for number, own in zip(numbers.tolist(), np.split(order, starts[1:]), strict=True)}


def write_shard(
    job_id: str, number: int, stamp: str, results: list[Prepared | Rejection], store: Store, scratch: Path
) -> bytes:
    """Put the shard in the store, and then its receipt, which is returned. Without a sample, nothing is stored."""
    samples = [result for result in results if isinstance(result, Prepared)]
    ordered = _arranged(samples)
    shard = write_tar(f"shards/{number:06d}", _spooled(ordered), store, scratch) if samples else None
    for path in {sample.spool for sample in samples}:
        path.unlink()
    receipt = encode_receipt(summary_of(stamp, shard, results), contents_table(ordered))
    if shard:
        store.write(receipt_name(job_id, number), receipt)
    return receipt


def summary_of(stamp: str, shard: Shard | None, results: Sequence[Prepared | Rejection]) -> ShardSummary:
    samples = [result for result in results if isinstance(result, Prepared)]
    notes: Notes = {}
    dropped: Counter[str] = Counter()
    sums: dict[tuple[str, str, str], Sums] = {}
    columns: dict[str, tuple[dict[str, Column], str]] = {}
    for sample in samples:
        form = describe_columns(sample.columns)
        earlier, where = columns.get(form, (sample.columns, sample.where))
        columns[form] = merge_columns(earlier, sample.columns), where
        for topic in sample.notes:
            note(notes, topic, sample.where)
        for symbol, count in sample.words.dropped.items():
            note(notes, f"times the symbol {symbol!r} was dropped, which text.symbols lacks", sample.where, count)
        dropped += sample.words.dropped
        group = sample.entry["speaker"], sample.entry["emotion"], sample.entry["split"]
        sums[group] = sums.get(group, 0) + sample.sums
    return ShardSummary(
        stamp=stamp,
        shard=shard,
        rejections=[result for result in results if isinstance(result, Rejection)],
        notes=notes,
        sums=[(*group, total.tolist()) for group, total in sums.items()],
        symbols=sorted({symbol for sample in samples for symbol in sample.words.kept}),
        dropped=dropped,
        resampled_to=sorted({sample.resampled_to for sample in samples if sample.resampled_to}),
        levels=Counter(sample.level for sample in samples),
        columns=columns,
    )


def contents_table(samples: Sequence[Prepared], *, in_place: bool = False) -> pa.Table:
    numbers = sorted(
        name.removeprefix(NUMBER) for name in (samples[0].entry if samples else ()) if name.startswith(NUMBER)
    )
    further = [
        field for field in index_schema(False, in_place, numbers) if field.name not in (*CONTENTS.names, "shard")
    ]
    return pa.Table.from_pylist([sample.entry for sample in samples], pa.schema([*CONTENTS, *further]))


def _spooled(samples: list[Prepared]) -> Iterator[bytes]:
    """Yield their bytes, and note where each will lie."""
    offset = 0
    for sample in samples:
        with sample.spool.open("rb") as spool:
            spool.seek(sample.start)
            yield spool.read(sample.entry["size"])
        sample.entry["offset"], offset = offset, offset + sample.entry["size"]


def _arranged(samples: list[Prepared]) -> list[Prepared]:
    """Splits apart, each in shuffled groups of like length: one read brings several members of a batch."""
    ordered = []
    for split in SPLITS:
        own = [sample for sample in samples if sample.entry["split"] == split]
        own.sort(key=lambda sample: (sample.entry["samples"], sample.entry["key"]))
        groups = [own[start : start + GROUP_SIZE] for start in range(0, len(own), GROUP_SIZE)]
        groups.sort(key=lambda group: key_of("group", group[0].entry["key"]))
        ordered += [sample for group in groups for sample in group]
    return ordered
