"""Shards: which rows each one gets, their order within it, and a worker's second job of writing one."""

import heapq
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from ttsstream.errors import InvalidRow
from ttsstream.format.manifest import Shard
from ttsstream.format.records import SPLITS
from ttsstream.format.tables import NUMBER, index_schema
from ttsstream.writing import Recipe, Store, Sums, key_of, storable_rate
from ttsstream_shard.corpus.rejections import Rejection
from ttsstream_shard.corpus.rows import Notes, Row, note
from ttsstream_shard.pack.prepare import Prepared
from ttsstream_shard.versions.job import CONTENTS, ShardSummary, encode_receipt, receipt_name
from ttsstream_shard.versions.sides import write_tar

GROUP_SIZE = 32
SAMPLE_ROWS = 256
BYTES_PER_SAMPLE = {"wav": 2.0, "flac": 1.2}
TAR_OVERHEAD = 4096  # four headers, their padding, the text and the JSON


def sample_of(rows: list[Row], count: int) -> list[Row]:
    return heapq.nsmallest(count, rows, key=lambda row: key_of("estimate", row.key))


def stored_rate(rows: list[Row], recipe: Recipe) -> float:
    """Estimate the mean rate that these rows are stored at."""
    rates = []
    for row in sample_of(rows, SAMPLE_ROWS) if recipe.audio.own_rates else ():
        with suppress(InvalidRow):
            rates.append(storable_rate(row.origin.clips.sample_rate(row)))
    return sum(rates) / len(rates) if rates else recipe.audio.sample_rate


def stored_bytes(seconds: float, rate: float, recipe: Recipe) -> float:
    frames = recipe.frames(seconds * recipe.audio.sample_rate)
    return float(seconds * rate * BYTES_PER_SAMPLE[recipe.audio.codec] + 8 * frames + TAR_OVERHEAD)


def assign_shards(rows: list[Row], recipe: Recipe, shard_size: int, first: int = 0) -> dict[int, list[Row]]:
    """Group rows by a hash of the key, which makes each shard a random sample of the corpus."""
    sample, seconds = sample_of(rows, SAMPLE_ROWS), 0.0
    for row in sample:
        with suppress(InvalidRow):
            seconds += row.origin.clips.seconds(row)
    row_bytes = stored_bytes(seconds / max(len(sample), 1), stored_rate(sample, recipe), recipe)
    count = math.ceil(len(rows) * row_bytes / shard_size)
    shards: dict[int, list[Row]] = {}
    for row in rows:
        shards.setdefault(first + key_of("shard", row.key) % count, []).append(row)
    return dict(sorted(shards.items()))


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
    for sample in samples:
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
        forms={sample.form: sample.where for sample in reversed(samples)},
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
