"""A task for each of the dataset's shards, and a worker's job of doing one."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from ttsstream.errors import DataError
from ttsstream.format.damage import Damage
from ttsstream.format.records import LABELS, SIDE, Index, sides_in
from ttsstream.format.sample import NO_PITCH, Sample
from ttsstream.format.sidecars import STATISTICS, is_column, without_spelling
from ttsstream.writing import (
    EVERYTHING,
    Clip,
    Example,
    Recipe,
    Section,
    Setup,
    Snapshot,
    Sums,
    frame_sums,
    log_mel,
    to_float,
)
from ttsstream_shard.derived.makers import Maker
from ttsstream_shard.versions.job import WORK, Piece, ShardSummary, encode_receipt, summary_in
from ttsstream_shard.versions.sides import Sides, SideWriter
from ttsstream_shard.workers import shared

CHUNK = 32


class Order(Section):
    """What is to be derived. It names no version, so its finished shards serve any that still has their samples."""

    id: str
    recipe: Recipe
    made_by: dict[str, str]  # by the sides' names
    fills: tuple[str, ...]  # those that keep the entries that they have
    drops: tuple[str, ...]
    parts: int

    @property
    def columns(self) -> set[str]:
        return set(filter(is_column, [*self.made_by, *self.drops]))

    @property
    def file(self) -> str:
        return f"{WORK}/{self.id}-derive.record"

    def end_of(self, part: int) -> str:
        """Name the empty file that says that this part has ended."""
        return f"{WORK}/{self.id}-{part}-of-{self.parts}.ended"


class Task(NamedTuple):
    number: int
    records: Index
    wanted: dict[str, np.ndarray]  # for each side, the records that it lacks
    receipt: str

    def stamp(self, read: Iterable[str]) -> str:
        """Describe the derived columns that the functions have read, which may be replaced before the run ends."""
        names = sorted(name for name in read if SIDE + name in sides_in(self.records))
        entries = b"".join(self.records[SIDE + name]["checksum"].tobytes() for name in names)
        return " ".join([*names, xxhash.xxh3_64_hexdigest(entries)])

    def is_done_by(self, receipt: bytes | None) -> bool:
        stamp = summary_in(receipt).stamp if receipt else ""
        return stamp == self.stamp(stamp.split()[:-1])


class _Watched(dict[str, Any]):
    def __init__(self, columns: dict[str, Any], read: set[str]) -> None:
        super().__init__(columns)
        self._read = read

    def __getitem__(self, name: str) -> Any:
        self._read.add(name)
        return super().__getitem__(name)


@dataclass(frozen=True, kw_only=True)
class Common:
    """What every worker has."""

    dataset: Snapshot  # under the order's recipe
    setup: Setup
    makers: Mapping[str, Maker]
    symbols: tuple[str, ...] | None
    phonemized: Mapping[tuple[str, str], bool]
    has_stored_text: bool  # the recipe cleans text as the dataset's own does
    batch_size: int | None
    scratch: Path


def tasks_of(order: Order, dataset: Snapshot) -> list[Task]:
    index, sides = dataset.index(order.recipe.audio.sample_rate, EVERYTHING), Sides(dataset, order.recipe)
    lacking = {name: np.ones(len(index), bool) for name in order.made_by}
    for name in order.fills:
        if (stored := sides.name_for(name)) in dataset.sides:
            lacking[name] = np.isin(index["idx"], dataset.side_index(stored)["idx"], invert=True)
    rows, tasks = np.flatnonzero(np.logical_or.reduce([np.zeros(len(index), bool), *lacking.values()])), []
    for own in np.split(rows, np.flatnonzero(np.diff(index["shard"][rows])) + 1) if len(rows) else ():
        records, wanted = index[own], {name: lacks[own] for name, lacks in lacking.items()}
        facts = [*(records[name] for name in ("idx", "checksum", "split", *LABELS)), *wanted.values()]
        stamp = xxhash.xxh3_64_hexdigest(b"".join(each.tobytes() for each in facts))
        tasks.append(Task(int(records["shard"][0]), records, wanted, f"{WORK}/{order.id}-{stamp}.derived"))
    return tasks


def run_task(task: Task, entries: pa.Table | None) -> bytes:
    """Put its side shards in the store, and then its receipt. With the catalog's `entries`, no audio is read."""
    common: Common = shared()
    recipe, store = common.setup.recipe, common.dataset.store
    writers = {name: SideWriter(name, common.scratch, recipe.text, common.symbols) for name in common.makers}
    sums, read = dict[tuple[str, str, str], Sums](), set[str]()
    for samples in _read(common, task, entries):
        examples = {
            row: common.setup.example(Clip(each, int(task.records["idx"][row])), 0) for row, each in samples.items()
        }
        for example in examples.values():
            example.columns = _Watched(example.columns, read)
        for name, maker in common.makers.items():
            own = {row: example for row, example in examples.items() if task.wanted[name][row]}
            for (row, example), value in zip(own.items(), maker.values([*own.values()]) if own else (), strict=True):
                if value is not None:
                    writers[name].add(row, _as_stored(example.sample, common), value)
        for example in (each for each in examples.values() if STATISTICS in task.wanted and each.frames > 0):
            group = example.details["speaker"], example.details["emotion"], example.details["split"]
            sums[group] = sums.get(group, 0) + _sums(example)
    contents, pieces = pa.table({"idx": np.ascontiguousarray(task.records["idx"])}), dict[str, Piece]()
    for writer in writers.values():
        piece, contents = writer.finish(task.number, contents, store)
        pieces |= piece
    summary = ShardSummary(
        stamp=task.stamp(read), pieces=pieces, sums=[(*group, total.tolist()) for group, total in sums.items()]
    )
    store.write(task.receipt, receipt := encode_receipt(summary, contents))
    return receipt


def _read(common: Common, task: Task, entries: pa.Table | None) -> Iterator[dict[int, Sample]]:
    """Yield the samples by their rows, a list at a time."""
    dataset, records, size = common.dataset, task.records, common.batch_size
    rate = common.setup.recipe.audio.sample_rate
    if entries is not None:
        yield from ({row: _unheard(entry, common)} for row, entry in enumerate(entries.to_pylist()))
        return
    rows = np.argsort(records["samples"], kind="stable") if size else np.arange(len(records))
    chunks = np.split(rows, range(size or CHUNK, len(rows), size or CHUNK))
    for chunk, fetched in dataset.fetch(chunks, records.__getitem__):
        samples = {}
        for row, (whole, *sides) in zip(chunk.tolist(), fetched.parts, strict=True):
            parts = [whole, *(part for part in sides if not isinstance(part.data, Damage))]  # so one can be made again
            if isinstance(sample := dataset.decode(records[row], parts, rate), Damage):
                raise DataError(
                    f"{dataset.describe_damage(records[row : row + 1], [sample])[0]} {dataset.cure_for(sample)}, or "
                    "take the row out with --update --remove, and run this again."
                )
            samples[row] = sample
        yield samples


def _unheard(entry: dict[str, Any], common: Common) -> Sample:
    recipe, stored = common.setup.recipe, common.dataset.recipe
    details = entry | {"sample_rate": recipe.audio.sample_rate}
    details["phonemized"] = common.phonemized.get((entry["corpus"], entry["language"]), False)
    if stored.text.phonemes == "arpabet" or not common.has_stored_text:  # the catalog lacks the letters
        details = without_spelling(details)
    return Sample(entry["key"], np.zeros(recipe.mel.n_fft, np.int16), NO_PITCH, entry["text"], details)


def _as_stored(sample: Sample, common: Common) -> Sample:
    """An entry repeats the cleaned text of the dataset's own recipe, or none."""
    return sample if common.has_stored_text else replace(sample, details=without_spelling(sample.details))


def _sums(example: Example) -> Sums:
    audio, recipe = to_float(example.audio, example.gain), example.recipe
    return frame_sums(example.pitch[0], log_mel(audio, recipe.audio.sample_rate, recipe.mel))
