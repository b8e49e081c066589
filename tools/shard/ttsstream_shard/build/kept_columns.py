"""What an update keeps of the derived columns: each value of a row that stays, unless its inputs have changed."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ttsstream.errors import DataError
from ttsstream.format.columns import kind_in
from ttsstream.format.files import Shard
from ttsstream.format.records import LABELS
from ttsstream.format.sample import checksum, decode_sample, encode_sample
from ttsstream.format.sidecars import drop_spelling
from ttsstream.format.tables import AUDIO_HASH
from ttsstream.writing import Attempts, Snapshot
from ttsstream_shard.build.results import Results
from ttsstream_shard.build.rewrite import apply_rewrites, drop_unused_shards
from ttsstream_shard.build.sidecars import ColumnValues, write_tar
from ttsstream_shard.corpus.stored import Entry, read_audio_hashes, read_catalog_rows
from ttsstream_shard.matching import READERS
from ttsstream_shard.rows import with_column
from ttsstream_shard.workers import in_order

Idx = NDArray[np.int64]
WORDS = ("text", *LABELS)  # what a sidecar's entry repeats of its row, and an update may correct
REPLACED_FIELDS = ["idx", "key", "audio", *WORDS, "cleaned", "phonemized", "source_checksum", AUDIO_HASH]
ENTRIES_PER_SHARD = 4096


class ReplacedRows:
    """The rows that an update has written anew, and what is different in each.

    Attributes:
        changed: For "audio", "text", each label and each packed column, the idx of the rows in which it has changed.
        reworded: The idx of those whose sidecar entries would repeat an outdated text, label or path.
    """

    def __init__(self, base: Snapshot, rows: pa.Table, new_pitch: Sequence[int]) -> None:
        """`rows` has the REPLACED_FIELDS of the new rows."""
        self._base, self.rows = base, rows.sort_by("idx").combine_chunks()
        self.idx: Idx = self.rows["idx"].to_numpy()
        old = read_catalog_rows(base, self.idx, "audio", *WORDS, "source_checksum")
        old_audio = read_audio_hashes(base, self.idx)

        def differs(name: str) -> NDArray[np.bool_]:
            return np.asarray(pc.not_equal(old[name], self.rows[name]), bool)

        has_other_source = differs("source_checksum")  # which covers the audio's file and the packed columns
        has_same_samples = (old_audio != 0) & (old_audio == self.rows[AUDIO_HASH].to_numpy())
        self.changed: dict[str, Idx] = {name: self.idx[differs(name)] for name in WORDS}
        self.changed |= dict.fromkeys(base.stored.packed_columns, self.idx[has_other_source])
        # A column that has read f0 records "audio" as its input.
        self.changed["audio"] = self.idx[(has_other_source & ~has_same_samples) | np.isin(self.idx, new_pitch)]
        self.reworded: Idx = np.union1d(self.changed_in(WORDS), self.idx[differs("audio")])

    def changed_in(self, names: Collection[str]) -> Idx:
        return np.unique(np.concatenate([self.idx[:0], *(self.changed[name] for name in names)]))

    def outdated_in(self, name: str) -> Idx:
        """Return the rows whose value of a derived column was made from something that has changed."""
        return self.changed_in(self._trace_inputs(name, seen=frozenset()))

    def _trace_inputs(self, name: str, seen: frozenset[str]) -> set[str]:
        """Return the keys of `changed` that a column comes from, also through the derived columns that it has read."""
        if name in self.changed:
            return {name}
        column = self._base.stored.derived_columns.get(name)
        if column is None or column.inputs is None:  # so it may have read anything
            return set(self.changed)
        seen |= {name}
        return {source for each in set(column.inputs) - seen for source in self._trace_inputs(each, seen)}


def keep_values(base: Snapshot, name: str, gone: Idx, replaced: ReplacedRows, rewrites: Results) -> ColumnValues:
    """Return a derived column without the rows that are `gone`, and with the new text and labels of replaced rows."""
    column, index = base.columns[name], pa.table(base.column_index(name))
    index = index.filter(np.isin(index["idx"], gone, invert=True))
    if not column.shards:
        return ColumnValues([], index)
    is_reworded = np.isin(index["idx"], replaced.reworded)
    reworded = index.filter(is_reworded).sort_by([("shard", "ascending"), ("offset", "ascending")])
    shards, index = apply_rewrites(column.shards, index.filter(~is_reworded), rewrites)
    tables = [index]
    for start in range(0, len(reworded), ENTRIES_PER_SHARD):
        entries = reworded[start : start + ENTRIES_PER_SHARD]
        rows = replaced.rows.take(np.searchsorted(replaced.idx, entries["idx"])).to_pylist()
        shard, entries = _reword_entries(base, name, entries, rows, len(shards), rewrites.folder)
        shards.append(shard)
        tables.append(entries)
    return ColumnValues(*drop_unused_shards(shards, pa.concat_tables(tables)))


def _reword_entries(
    base: Snapshot, name: str, entries: pa.Table, rows: list[Entry], number: int, scratch: Path
) -> tuple[Shard, pa.Table]:
    """Store these sidecar entries again with their rows' new words, since a loader may take the text from an entry.

    Return the new shard, which is the column's `number`th, and the entries' rows of the column's index.
    """
    sizes, checksums = [], []

    def reword_all() -> Iterator[bytes]:
        with ThreadPoolExecutor(READERS) as pool:
            reads = (pool.submit(_read_entry, base, name, place) for place in entries.to_pylist())
            for old, row in zip(in_order(reads, 4 * READERS), rows, strict=True):
                data = _reword_entry(old, row)
                sizes.append(len(data))
                checksums.append(checksum(data))
                yield data

    shard = write_tar(f"sides/{kind_in(name)}-{number:06d}", reword_all(), base.store, scratch)
    places = {"shard": [number] * len(sizes), "offset": np.cumsum(sizes) - sizes, "size": sizes, "checksum": checksums}
    for field, values in places.items():
        entries = with_column(entries, field, values)
    return shard, entries


def _read_entry(base: Snapshot, name: str, place: Mapping[str, int]) -> bytes:
    shard, start = base.columns[name].shards[place["shard"]], place["offset"]

    def is_sound(data: bytes | memoryview) -> bool:
        return checksum(data) == place["checksum"]

    data = base.store.read_samples(shard.name, start, start + place["size"], is_sound, Attempts(base.store.storage), "")
    if not is_sound(data):
        raise DataError(
            f"{base.store.url_of(shard.name)}: the entry at byte {start:,} is damaged, so nothing was published. "
            f"Restore the file, derive {name} again, or take it out with --drop {name}."
        )
    return bytes(data)


def _reword_entry(data: bytes, row: Entry) -> bytes:
    entry = decode_sample(memoryview(data))
    is_respelled = (entry.text, entry.details.get("language")) != (row["text"], row["language"])
    entry.text = row["text"]
    entry.details.update({name: row[name] for name in ("audio", *LABELS, "phonemized")})
    if is_respelled and "letters" in entry.details:  # a task's result lacks them, so a loader spells the text anew
        drop_spelling(entry)
    elif is_respelled and "cleaned" in entry.details:
        entry.details["cleaned"] = row["cleaned"]
    return encode_sample(entry)
