"""Writes side shards, and makes a version's sides from those and from the sides of the version before."""

import hashlib
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ttsstream.errors import DataError
from ttsstream.format.columns import STATISTICS, Column, batch_type, is_users_name, kind_in
from ttsstream.format.files import Shard
from ttsstream.format.sample import END_OF_TAR, Sample, checksum, encode_sample
from ttsstream.format.sidecars import column_index_schema, make_entry
from ttsstream.format.tables import encode_table
from ttsstream.writing import (
    PAD,
    Recipe,
    Section,
    Snapshot,
    Store,
    count_symbols,
    declare_cached,
    extended,
    find_derived,
)
from ttsstream_shard.build.results import TaskResult


class Piece(Section):
    """One task's part of a derived column. The rows of the task's result have its index, as fields "NAME FIELD"."""

    column: Column  # with its sidecar shard, if it has one
    first: str  # the key of a row that has a value


class KeptValues(NamedTuple):
    """What a new version keeps of a derived column."""

    shards: Sequence[Shard]
    rows: pa.Table  # of the column's index


def write_tar(stem: str, samples: Iterable[bytes], store: Store, scratch: Path) -> Shard:
    """Build it locally, and store it under its hash."""
    digest, written = hashlib.sha256(), 0
    with tempfile.NamedTemporaryFile(dir=scratch) as file:
        for data in samples:
            file.write(data)
            digest.update(data)
            written += 1
        file.write(END_OF_TAR)
        file.flush()
        digest.update(END_OF_TAR)
        name = f"{stem}-{digest.hexdigest()[:16]}.tar"
        store.write(name, Path(file.name))
        return Shard(name=name, bytes=file.tell(), sha256=digest.hexdigest(), samples=written)


class SideWriter:
    """Takes one task's values of a derived column in any order, and stores them in that of their samples.

    Neighbouring samples so have neighbouring entries, which one request reads. A number is only in the index.
    """

    def __init__(self, name: str, scratch: Path, recipe: Recipe, table: Sequence[str] | None) -> None:
        self._name, self._scratch, self._recipe, self._table = name, scratch, recipe, set(table or ())
        self._spool = tempfile.TemporaryFile(dir=scratch)  # noqa: SIM115
        self._rows: dict[int, dict[str, Any]] = {}  # the fields of the column's index
        self._piece: Piece | None = None
        self._symbols: set[str] = set()

    def add(self, row: int, sample: Sample, value: Any) -> None:
        """Take the value of the task's `row`th utterance."""
        fields: dict[str, Any] = {}
        if is_users_name(self._name):
            is_number = isinstance(value, np.ndarray) and not value.ndim
            if is_number:
                value = value.astype(batch_type(value.dtype)).item()
            rate = self._recipe.audio.sample_rate
            column = Column.of_value(value, sample.length_at(rate) / rate, "index" if is_number else "sidecar")
            if column.kind == "array":
                fields = {f"axis_{axis}": size for axis, size in enumerate(value.shape)}
            else:
                fields["value"] = value
        else:
            column = (
                self._piece.column if self._piece else declare_cached(kind_in(self._name), "sidecar", self._recipe, ())
            )
        if column.kind == "phonemes":
            braces = bool(sample.details.get("phonemized")) or self._recipe.text.reads_braces
            symbols, is_garbled = count_symbols(value, braces, self._table, self._symbols)
            fields["axis_0"] = 0 if is_garbled else symbols  # a loader leaves out a text without symbols
        self._piece = _merge_pieces(self._name, self._piece, Piece(column=column, first=sample.key))
        if column.stored_in == "sidecar":
            data = encode_sample(make_entry(sample, self._name, column.kind, value))
            fields |= {"start": self._spool.tell(), "size": len(data), "checksum": checksum(data)}
            self._spool.write(data)
        self._rows[row] = fields

    def finish(self, number: int, contents: pa.Table, store: Store) -> tuple[dict[str, Piece], pa.Table]:
        """Return its piece, if any row has a value, and the task's rows with the fields of its index."""
        with self._spool:
            if not self._piece:
                return {}, contents
            column, shards = self._piece.column, []
            if column.stored_in == "sidecar":
                stem = f"sides/{kind_in(self._name)}-{number:06d}"
                shards.append(write_tar(stem, self._in_order(), store, self._scratch))
        column = column.model_copy(update={"shards": tuple(shards), "symbols": tuple(sorted(self._symbols))})
        for field in column_index_schema(column):
            if field.name not in ("idx", "shard"):
                values = [self._rows[row][field.name] if row in self._rows else None for row in range(len(contents))]
                if column.kind == "number":  # whose rows may be of different types
                    values = [None if value is None else np.dtype(column.dtype).type(value).item() for value in values]
                contents = contents.append_column(f"{self._name} {field.name}", pa.array(values, field.type))
        return {self._name: Piece(column=column, first=self._piece.first)}, contents

    def _in_order(self) -> Iterator[bytes]:
        offset = 0
        for _, entry in sorted(self._rows.items()):
            self._spool.seek(entry["start"])
            entry["offset"], offset = offset, offset + entry["size"]
            yield self._spool.read(entry["size"])


class Sides:
    """The derived columns of a new version, and the `files` that they need. They start as those of `base`.

    New values are made under `recipe`, from clips at these `rates`.
    """

    def __init__(self, base: Snapshot | None, recipe: Recipe, rates: Sequence[int]) -> None:
        self._base, self._recipe, self._rates = base, recipe, rates
        self._old = base.stored.derived_columns if base else {}
        self.by_name, self.files = dict(self._old), dict[str, bytes]()

    def name_for(self, provisional: str) -> str:
        """Give F0, PHONEMES or STATISTICS the number of the column that is valid for the recipe, or else a new one."""
        if is_users_name(provisional):
            return provisional
        kind = kind_in(provisional)
        free = (name for n in count(1) if (name := f"{kind}-{n}") not in self._old)
        return find_derived(self._old, kind, self._recipe) or next(free)

    def extend(self, results: Iterable[TaskResult], kept: Mapping[str, KeptValues], made_by: Mapping[str, str]) -> None:
        """Add the results' values to their columns. A column in `kept` has only those of its old values."""
        new: dict[str, list[tuple[Piece, pa.Table]]] = {}
        for result in results:
            for name, piece in result.facts.get("pieces", {}).items():
                entries = _entries_in(result.rows, name)
                new.setdefault(self.name_for(name), []).append((Piece.model_validate(piece), entries))
        for name in sorted(kept.keys() | new.keys()):
            self._rebuild(name, new.get(name, []), kept.get(name), made_by.get(name, ""))

    def put_statistics(self, sums: pa.Table, utterances: int) -> None:
        entry, data = encode_table("sums", [sums], sums.schema)
        self.files[entry.name] = data
        column = declare_cached("statistics", "index", self._recipe, self._rates)
        facts = {"utterances": utterances, "index": entry, "recipe": self._recipe}
        self.by_name[self.name_for(STATISTICS)] = column.model_copy(update=facts)

    def _rebuild(self, name: str, new: list[tuple[Piece, pa.Table]], kept: KeptValues | None, made_by: str) -> None:
        old, shards, tables = self.by_name.pop(name, None), list[Shard](), list[pa.Table]()
        whole = None
        if old and self._base:
            kept = kept or KeptValues(old.shards, pa.table(self._base.column_index(name)))
            shards, tables, whole = list(kept.shards), [kept.rows], Piece(column=old, first="the dataset's other rows")
        for piece, entries in new:
            whole = _merge_pieces(name, whole, piece)
            tables.append(entries.append_column("shard", [np.full(len(entries), len(shards))]))
            shards += piece.column.shards
        utterances = sum(map(len, tables))
        if not (whole and utterances):
            return
        column, schema = whole.column, column_index_schema(whole.column)
        table = pa.concat_tables(each.select(schema.names).cast(schema, safe=False) for each in tables)
        entry, data = encode_table("side", [table], schema)
        self.files[entry.name] = data
        facts: dict[str, Any] = {"utterances": utterances, "shards": tuple(shards), "index": entry}
        facts |= {"made_by": made_by or column.made_by, "recipe": column.recipe or self._recipe}
        if new and not column.is_users:
            facts["fingerprint"] = declare_cached(column.kind, "sidecar", self._recipe, self._rates).fingerprint
        if column.kind == "phonemes":
            symbols = (symbol for piece, _ in new for symbol in piece.column.symbols)
            facts["symbols"] = extended(old.symbols if old else [PAD], symbols)
        self.by_name[name] = column.model_copy(update=facts)


def _entries_in(contents: Any, name: str) -> pa.Table:
    """Return the rows of a column's index that a task's rows hold."""
    fields = [field for field in contents.column_names if field.startswith(f"{name} ")]
    table = contents.select(["idx", *fields]).rename_columns(["idx", *(field.partition(" ")[2] for field in fields)])
    return table.filter(table[1].is_valid())


def _merge_pieces(name: str, earlier: Piece | None, later: Piece) -> Piece:
    """Return the declaration that fits both, or refuse values that no batch could hold together."""
    if earlier is None:
        return later
    if (earlier.column.form, earlier.column.stored_in) != (later.column.form, later.column.stored_in):
        raise DataError(
            f"The column {name} has {earlier.column.form} for {earlier.first} but {later.column.form} for "
            f"{later.first}, so no batch could hold it, and nothing was published. "
            "Give it the same kind of value in every row."
        )
    return Piece(column=earlier.column.merge(later.column), first=earlier.first)
