"""What an update corrects by key, and the record that keeps a correction when the row's source is listed again.

The record holds only hashes: of each value that a correction has replaced, and of the value that stands in its place.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa

from ttsstream.format.fields import TEXT_AND_LABELS
from ttsstream.format.files import File
from ttsstream.format.tables import encode_table, open_table
from ttsstream.writing import Snapshot, key_of
from ttsstream_shard.corpus.correction_lists import Correction
from ttsstream_shard.corpus.rows import Notes, Origin, Row, note
from ttsstream_shard.corpus.stored import Entry
from ttsstream_shard.rows import iterate_rows

TABLE = "corrected"  # begins the name of the record's file
KEPT = "rows keep your corrections, although their sources still have the old values"
REMOVED = "corrections name rows that are removed, and those stay out"
LOST = "rows lose their corrections, because their sources have changed since"


class Corrected(NamedTuple):
    """One value of a row that a correction has replaced."""

    idx: int
    column: str  # one of TEXT_AND_LABELS
    old: int
    new: int  # the correction holds while the row has this value


SCHEMA = pa.schema([("idx", pa.int32()), ("column", pa.string()), ("old", pa.uint64()), ("new", pa.uint64())])


@dataclass
class Corrections:
    """The corrections of some stored rows, by idx.

    Attributes:
        pending: Those that this update is given.
        record: What those and the corrections of earlier updates have replaced.
    """

    pending: dict[int, Correction] = field(default_factory=dict)
    record: dict[int, list[Corrected]] = field(default_factory=dict)

    @classmethod
    def of_dataset(cls, dataset: Snapshot, without: Collection[int] = ()) -> "Corrections":
        """Return the corrections that a dataset has had, `without` those of some rows."""
        record = defaultdict(list)
        for corrected in read_corrected(dataset):
            if corrected.idx not in without:
                record[corrected.idx].append(corrected)
        return cls(record=dict(record))

    def add(self, correction: Correction, entry: Entry) -> bool:
        """Take a stored row's correction, and tell whether it changes the row."""
        idx = entry["idx"]
        self.pending[idx] = correction
        changed = {column: value for column, value in correction.values.items() if value != entry[column]}
        for column, value in changed.items():
            stored, record = key_of(entry[column]), self.record.get(idx, [])
            # A source may still have the first value, or that of any correction since.
            replaced = {stored, *(each.old for each in record if (each.column, each.new) == (column, stored))}
            self.record[idx] = [each for each in record if each.column != column]
            self.record[idx] += [Corrected(idx, column, old, key_of(value)) for old in sorted(replaced)]
        return bool(changed)

    def select(self, idx: Iterable[int]) -> "Corrections":
        """Return the corrections of these rows, for a worker."""
        wanted = set(idx)
        pending = {each: self.pending[each] for each in wanted if each in self.pending}
        return Corrections(pending, {each: self.record[each] for each in wanted if each in self.record})

    def list_record(self) -> list[Corrected]:
        return sorted(corrected for own in self.record.values() for corrected in own)

    def apply(self, row: Row, entry: Entry, notes: Notes, *, has_same_audio: bool) -> None:
        """Correct a stored row that a source lists again. A value that has changed in the source since wins."""
        pending = self.pending[entry["idx"]].values if entry["idx"] in self.pending else {}
        record, topics = self.record.get(entry["idx"], ()), set()
        for column in TEXT_AND_LABELS:
            listed, stored = getattr(row, column), entry[column]
            if column in pending:
                setattr(row, column, pending[column])
            elif listed != stored:
                replaced = [each.old for each in record if (each.column, each.new) == (column, key_of(stored))]
                if has_same_audio and key_of(listed) in replaced:
                    setattr(row, column, stored)
                    topics.add(KEPT)
                elif replaced:
                    topics.add(LOST)
        for topic in topics:
            note(notes, topic, entry["key"])


def make_corrected_row(correction: Correction, entry: Entry, origin: Origin) -> Row:
    """Return a stored row with its correction. The `origin`'s clips read its sample by the entry's `record`."""
    fields = {name: entry[name] for name in ("idx", "audio", "key", "split", "corpus", *TEXT_AND_LABELS)}
    fields.update(correction.values)
    return Row(origin=origin, line=correction.line, place=entry["record"], **fields)


def read_corrected(dataset: Snapshot) -> list[Corrected]:
    """Return the record of what corrections have replaced in a dataset."""
    if not (file := dataset.stored.corrections):
        return []
    data, url = dataset.read_file(file)
    return [Corrected(*values) for values in iterate_rows(open_table(data, file, SCHEMA, url).read(SCHEMA.names))]


def encode_corrected(record: Iterable[Corrected]) -> tuple[File, bytes]:
    table = pa.Table.from_pylist([corrected._asdict() for corrected in record], SCHEMA)
    return encode_table(TABLE, [table], SCHEMA)
