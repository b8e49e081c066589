"""Writes side shards, and makes a version's sides from those and from the sides of the version before."""

import hashlib
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ttsstream.errors import DataError
from ttsstream.format.manifest import Shard, Side
from ttsstream.format.sample import END_OF_TAR, Sample, checksum, encode_sample
from ttsstream.format.sidecars import STATISTICS, entry_of, is_column, kind_of, side_schema
from ttsstream.format.tables import encode_table
from ttsstream.writing import PAD, Recipe, Snapshot, Store, Text, count_symbols, extended
from ttsstream_shard.versions.job import Piece, contents_in, summary_in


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
    """Takes one shard's entries in any order, and stores them in that of their samples, so that runs stay runs."""

    def __init__(self, name: str, scratch: Path, text: Text, table: Sequence[str] | None) -> None:
        self._name, self._scratch, self._text, self._table = name, scratch, text, set(table or ())
        self._spool = tempfile.TemporaryFile(dir=scratch)  # noqa: SIM115
        self._entries: dict[int, dict[str, Any]] = {}  # by row
        self._forms: dict[tuple[str, int], str] = {}
        self._symbols: set[str] = set()

    def add(self, row: int, sample: Sample, value: Any) -> None:
        kind, shape = "text" if isinstance(value, str) else "array", getattr(value, "shape", ())
        if not is_column(self._name):
            kind, shape = kind_of(self._name), ()
        if kind == "phonemes":
            braces = bool(sample.details.get("phonemized")) or self._text.reads_braces
            symbols, is_garbled = count_symbols(value, braces, self._table, self._symbols)
            shape = (0 if is_garbled else symbols,)  # a loader leaves out a text without symbols
        self._forms.setdefault((kind, len(shape)), sample.key)
        _check_alike(self._name, self._forms)
        data = encode_sample(entry_of(sample, self._name, kind, value))
        entry = {"start": self._spool.tell(), "size": len(data), "checksum": checksum(data)}
        entry |= {f"axis_{n}": size for n, size in enumerate(shape)}
        self._entries[row] = entry | {"value": float(value) if kind == "array" and not shape else np.nan}
        self._spool.write(data)

    def finish(self, number: int, contents: pa.Table, store: Store) -> tuple[dict[str, Piece], pa.Table]:
        """Return its piece, if it has any entry, and the receipt's contents with its columns."""
        with self._spool:
            if not self._entries:
                return {}, contents
            stem = f"sides/{kind_of(self._name)}-{number:06d}"
            shard = write_tar(stem, self._in_order(), store, self._scratch)
        [((kind, axes), first)] = self._forms.items()
        for field in list(side_schema(axes))[2:]:
            values = [self._entries[row][field.name] if row in self._entries else None for row in range(len(contents))]
            contents = contents.append_column(f"{self._name} {field.name}", pa.array(values, field.type))
        return {
            self._name: Piece(shard=shard, kind=kind, axes=axes, first=first, symbols=sorted(self._symbols))
        }, contents

    def _in_order(self) -> Iterator[bytes]:
        offset = 0
        for _, entry in sorted(self._entries.items()):
            self._spool.seek(entry["start"])
            entry["offset"], offset = offset, offset + entry["size"]
            yield self._spool.read(entry["size"])


class Sides:
    """Those of a new version, and the `files` that they need. They start as those of `base`, under `recipe`."""

    def __init__(self, base: Snapshot | None, recipe: Recipe) -> None:
        self._base, self._recipe = base.under(recipe) if base else None, recipe
        self.by_name, self.files = dict(base.sides if base else {}), dict[str, bytes]()

    def name_for(self, provisional: str) -> str:
        """Give F0, PHONEMES or STATISTICS the number of the side that fits the recipe, or else a new one."""
        if is_column(provisional):
            return provisional
        kind = kind_of(provisional)
        free = (name for n in count(1) if (name := f"{kind}-{n}") not in (self._base.sides if self._base else ()))
        return (self._base and self._base.side_for(kind)) or next(free)

    def extend(self, receipts: Sequence[bytes], gone: np.ndarray, made_by: Mapping[str, str]) -> None:
        """Take the entries of the utterances that are `gone` out of every side, and add the receipts'."""
        new: dict[str, list[tuple[Piece, pa.Table]]] = {}
        for receipt in receipts:
            pieces = summary_in(receipt).pieces
            contents = contents_in(receipt) if pieces else None
            for name, piece in pieces.items():
                new.setdefault(self.name_for(name), []).append((piece, _entries_in(contents, name, piece.axes)))
        for name in sorted({name for name, side in self.by_name.items() if side.shards and len(gone)} | new.keys()):
            self._rebuild(name, new.get(name, []), gone, made_by.get(name, ""))

    def put_statistics(self, sums: pa.Table, utterances: int) -> None:
        entry, data = encode_table("sums", [sums], sums.schema)
        self.files[entry.name] = data
        side = Side(kind="statistics", utterances=utterances, shards=(), index=entry, recipe=self._recipe)
        self.by_name[self.name_for(STATISTICS)] = side

    def _rebuild(self, name: str, new: list[tuple[Piece, pa.Table]], gone: np.ndarray, made_by: str) -> None:
        old, shards, tables = self.by_name.pop(name, None), list[Shard](), list[pa.Table]()
        forms = {(piece.kind, piece.axes): piece.first for piece, _ in reversed(new)}
        if old and self._base:
            columns = self._base.side_index(name)
            kept = np.isin(columns["idx"], gone, invert=True)
            used, numbers = np.unique(columns["shard"][kept], return_inverse=True)
            shards = [old.shards[number] for number in used]
            tables = [pa.table({field: values[kept] for field, values in columns.items()} | {"shard": numbers})]
            forms[old.kind, old.axes] = "the dataset's other rows"
        _check_alike(name, forms)
        for piece, entries in new:
            tables.append(entries.add_column(1, "shard", [np.full(len(entries), len(shards))]))
            shards.append(piece.shard)
        [(kind, axes)] = forms
        if shards:
            schema = side_schema(axes)
            entry, data = encode_table("side", [pa.concat_tables(each.cast(schema) for each in tables)], schema)
            symbols = extended(old.symbols if old else [PAD], (symbol for piece, _ in new for symbol in piece.symbols))
            self.files[entry.name] = data
            self.by_name[name] = Side.model_validate(
                {"kind": kind, "axes": axes, "utterances": sum(map(len, tables)), "shards": shards, "index": entry}
                | {"made_by": made_by or (old.made_by if old else ""), "symbols": symbols * (kind == "phonemes")}
                | {"recipe": old.recipe if old else self._recipe}
            )


def _entries_in(contents: Any, name: str, axes: int) -> pa.Table:
    fields = side_schema(axes).names[2:]
    table = contents.select(["idx", *(f"{name} {field}" for field in fields)]).rename_columns(["idx", *fields])
    return table.filter(table["size"].is_valid())


def _check_alike(name: str, forms: Mapping[tuple[str, int], str]) -> None:
    if len(forms) > 1:
        kinds = (f"{'text' if kind == 'text' else f'{axes} axes'} for {key}" for (kind, axes), key in forms.items())
        raise DataError(
            f"The column {name} has {' but '.join(kinds)}, so no batch could hold it, and nothing was published. "
            "Give it the same kind of value in every row."
        )
