"""A task for each of the dataset's shards, and a worker's job of doing one."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from ttsstream.errors import DataError
from ttsstream.format.columns import STATISTICS
from ttsstream.format.damage import Damage
from ttsstream.format.records import LABELS, SIDECAR, VALUE, Index
from ttsstream.format.sample import NO_AUDIO, NO_PITCH, Sample
from ttsstream.format.sidecars import SPELLING, drop_spelling
from ttsstream.writing import (
    PITCH,
    Frontend,
    Recipe,
    Resolution,
    Section,
    Sums,
    Tally,
    Utterance,
    View,
    frame_sums,
    log_mel,
    to_float,
)
from ttsstream_shard.build.results import Task, TaskResult
from ttsstream_shard.build.sides import Piece, Sides, SideWriter
from ttsstream_shard.derived.makers import Maker
from ttsstream_shard.workers import shared

CHUNK = 32


class DerivationRecord(Section):
    """What is to be derived. It names no version, so its finished shards serve any that still has their samples."""

    recipe: Recipe
    made_by: dict[str, str]  # by the sides' names
    fills: tuple[str, ...]  # those that keep the entries that they have
    drops: tuple[str, ...]


class ShardRows(NamedTuple):
    """The rows of one shard that a task derives values for."""

    number: int
    records: Index
    wanted: dict[str, np.ndarray]  # for each side, the records that it lacks

    def stamp(self, read: Iterable[str]) -> str:
        """Describe the derived columns that the functions have read, which may be replaced before the run ends."""
        fields, names, entries = self.records.dtype.names or (), [], b""
        for name in sorted(read):
            if SIDECAR + name in fields:
                names.append(name)
                entries += self.records[SIDECAR + name]["checksum"].tobytes()
            elif VALUE + name in fields:
                names.append(name)
                entries += self.records[VALUE + name].tobytes()
        return " ".join([*names, xxhash.xxh3_64_hexdigest(entries)])

    def is_done_by(self, result: TaskResult) -> bool:
        return result.stamp == self.stamp(result.stamp.split()[:-1])


@dataclass(frozen=True, kw_only=True)
class Common:
    """What every worker has."""

    view: View  # under the order's recipe
    resolution: Resolution
    frontend: Frontend
    makers: Mapping[str, Maker]
    symbols: tuple[str, ...] | None
    phonemized: tuple[tuple[str, str], ...]
    has_stored_text: bool  # the recipe cleans text as the dataset's own does
    batch_size: int | None
    scratch: Path


def tasks_of(order: DerivationRecord, view: View) -> dict[Task, ShardRows]:
    """Return a task for each shard that lacks a value. It is named after its samples, to outlast other versions."""
    [dataset] = view.mix.members
    index, sides = view.index(view.everything), Sides(dataset, order.recipe, dataset.rates)
    lacking = {name: np.ones(len(index), bool) for name in order.made_by}
    for name in order.fills:
        if (stored := sides.name_for(name)) in dataset.columns:
            lacking[name] = np.isin(index["idx"], dataset.column_index(stored)["idx"], invert=True)
    rows, tasks = np.flatnonzero(np.logical_or.reduce([np.zeros(len(index), bool), *lacking.values()])), {}
    for own in np.split(rows, np.flatnonzero(np.diff(index["shard"][rows])) + 1) if len(rows) else ():
        records, wanted = index[own], {name: lacks[own] for name, lacks in lacking.items()}
        facts = [*(records[name] for name in ("idx", "checksum", "split", *LABELS)), *wanted.values()]
        stamp = xxhash.xxh3_64_hexdigest(b"".join(each.tobytes() for each in facts))
        number = int(records["shard"][0])
        tasks[Task(number, stamp)] = ShardRows(number, records, wanted)
    return tasks


def derive_shard(task: ShardRows, entries: pa.Table | None, result_file: str) -> TaskResult:
    """Put its side shards in the store, and then its result. With the catalog's `entries`, no audio is read."""
    common: Common = shared()
    recipe, store = common.view.recipe, common.view.mix.members[0].store
    setup = common.resolution.setup(common.frontend)
    writers = {name: SideWriter(name, common.scratch, recipe, common.symbols) for name in common.makers}
    tally, read = Tally(), set[str]()
    for samples in _read(common, task, entries):
        utterances = {row: Utterance(sample, setup) for row, sample in samples.items()}
        for name, maker in common.makers.items():
            own = {row: utterance for row, utterance in utterances.items() if task.wanted[name][row]}
            for (row, utterance), value in zip(own.items(), maker.values([*own.values()]) if own else (), strict=True):
                read |= utterance.columns_read
                utterance.forget_reads()
                if value is not None:
                    writers[name].add(row, _as_stored(utterance.sample, common), value)
        for utterance in (each for each in utterances.values() if STATISTICS in task.wanted and each.frames > 0):
            labels = utterance.sample.details
            tally.add((labels["speaker"], labels["emotion"]), labels["split"], _sums(utterance))
    contents, pieces = pa.table({"idx": np.ascontiguousarray(task.records["idx"])}), dict[str, Piece]()
    for writer in writers.values():
        piece, contents = writer.finish(task.number, contents, store)
        pieces |= piece
    result = TaskResult(
        rows=contents,
        stamp=task.stamp(read),
        sidecars=tuple(shard for piece in pieces.values() for shard in piece.column.shards),
        sums=tally.table(),
        facts={"pieces": {name: piece.model_dump() for name, piece in pieces.items()}},
    )
    store.write(result_file, result.encode())
    return result


def _read(common: Common, task: ShardRows, entries: pa.Table | None) -> Iterator[dict[int, Sample]]:
    """Yield the samples by their rows, a list at a time."""
    dataset, records, size = common.view.mix, task.records, common.batch_size
    if entries is not None:
        yield from (
            {row: _without_audio(entry, int(records["samples"][row]), common)}
            for row, entry in enumerate(entries.to_pylist())
        )
        return
    rows = np.argsort(records["samples"], kind="stable") if size else np.arange(len(records))
    chunks = np.split(rows, range(size or CHUNK, len(rows), size or CHUNK))
    for chunk, fetched in dataset.fetch(chunks, records.__getitem__):
        samples = {}
        for row, (whole, *sides) in zip(chunk.tolist(), fetched.parts, strict=True):
            parts = [whole, *(part for part in sides if not isinstance(part.data, Damage))]  # so one can be made again
            if isinstance(sample := common.view.decode(records[row], parts), Damage):
                raise DataError(
                    f"{dataset.describe_damage(records[row : row + 1], [sample])[0]} {dataset.fix_for(sample)}, or "
                    "take the row out with --update --remove, and run this again."
                )
            samples[row] = sample
        yield samples


def _without_audio(entry: dict[str, Any], samples: int, common: Common) -> Sample:
    """Return the sample that an entry of the catalog describes."""
    details = entry | {"sample_rate": common.view.rate, "samples": samples}
    details["phonemized"] = (entry["corpus"], entry["language"]) in common.phonemized
    sample = Sample(entry["key"], NO_AUDIO, NO_PITCH, entry["text"], details)
    if common.view.stored.text.phonemes == "arpabet" or not common.has_stored_text:  # the catalog lacks the letters
        drop_spelling(sample)
    return sample


def _as_stored(sample: Sample, common: Common) -> Sample:
    """An entry repeats the cleaned text of the dataset's own recipe, or none."""
    if common.has_stored_text:
        return sample
    return replace(sample, details={field: value for field, value in sample.details.items() if field not in SPELLING})


def _sums(utterance: Utterance) -> Sums:
    audio, recipe = to_float(utterance.signal.audio, utterance.signal.gain), utterance.recipe
    return frame_sums(utterance.compute(PITCH)[0], log_mel(audio, recipe.audio.sample_rate, recipe.mel))
