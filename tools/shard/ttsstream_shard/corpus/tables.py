"""The records of a Parquet or Arrow file, and the limits on what a small one may unpack to."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ttsstream.errors import DataError, StorageError, TTSStreamError, counted
from ttsstream.format.fields import Record
from ttsstream.writing import cause_of, parse_json, without_secrets
from ttsstream_shard.corpus.filesystem import open_file

BLOCK_BYTES, BATCH_BYTES, BATCH_ROWS = 2**23, 2**24, 1024
MAX_ROW_BYTES = 2**31  # on average
SMALL_TABLE, MAX_GROWTH = 2**26, 1000  # rows may unpack to these bytes, and to so many more for each stored one
VALUE_BYTES, ROW_BYTES = 16, 256  # the least that a value and a row count for, since each takes time however small


class TableFile:
    """An open file of columns. A subclass reads one format, and checks each size before memory is spent on it."""

    kind: str
    schema: pa.Schema

    def __init__(self, source: BinaryIO, path: str) -> None:
        self.path, self.stored_bytes = path, source.seek(0, os.SEEK_END)
        source.seek(0)

    @classmethod
    @contextmanager
    def open(cls, path: str) -> Iterator["TableFile"]:
        """Open a file, and name it in whatever goes wrong."""
        name = without_secrets(path)
        with open_file(path, BLOCK_BYTES) as source:
            try:
                yield cls(source, path)
            except TTSStreamError:
                raise
            except (pa.ArrowException, OSError, UnicodeError) as error:
                raise DataError(
                    f"{name} is cut short or damaged, or is no {cls.kind}: {str(error).strip()[:200].rstrip('.')}. "
                    "Copy it again; a clone of a repository needs `git lfs pull`."
                ) from None
            except Exception as error:
                raise StorageError(f"Cannot read {name}: {cause_of(error)}. Run the command again.") from None

    def read_batches(self, columns: list[str] | None, most: int) -> Iterator[pa.RecordBatch]:
        """Yield batches of at most this many rows."""
        raise NotImplementedError

    def read_features(self) -> Any:
        """Return Hugging Face's description of the columns."""
        return parse_json(self.schema.metadata[b"huggingface"])["info"]["features"]

    def read_records(self, columns: list[str] | None, most: int = BATCH_ROWS) -> Iterator[list[Record]]:
        """Yield lists of at most this many records."""
        classes, rows, size = self._name_classes(), 0, 0
        for batch in self.read_batches(columns, most):
            rows, size = rows + len(batch), size + sum(map(count_bytes, batch.columns))
            self.check_size(rows, size, self.stored_bytes)
            named = zip(batch.schema.names, batch.columns, strict=True)
            cells = {name: _read_cells(column, classes.get(name)) for name, column in named}
            yield [dict(zip(cells, row, strict=True)) for row in zip(*cells.values(), strict=True)]

    def check_size(self, rows: int, size: int, stored_bytes: int) -> None:
        size = max(size, ROW_BYTES * rows)
        claim = f"{without_secrets(self.path)} claims {size:,} bytes for {counted(rows, 'row')}"
        if size > SMALL_TABLE + MAX_GROWTH * stored_bytes:
            raise DataError(
                f"{claim}, over the limit of {MAX_GROWTH:,} times its {stored_bytes:,} stored bytes. "
                "Check how it was written, and leave out any column of long, constant arrays."
            )
        if size > MAX_ROW_BYTES * max(1, rows):
            raise DataError(f"{claim}, over the limit of 2 GiB a row. Cut long recordings into sentences.")

    def _name_classes(self) -> dict[str, dict[int, str]]:
        """Return the names of each ClassLabel column's numbers."""
        with suppress(LookupError, TypeError, ValueError, AttributeError):
            features = {name: each for name, each in self.read_features().items() if isinstance(each, dict)}
            labels = {name: each for name, each in features.items() if each.get("_type") == "ClassLabel"}
            return {name: dict(enumerate(each["names"])) for name, each in labels.items()}
        return {}


class ParquetFile(TableFile):
    """A table in a Parquet file. The footer counts its values, but their size is only known once they are read."""

    kind = "Parquet"

    def __init__(self, source: BinaryIO, path: str) -> None:
        super().__init__(source, path)
        footer = pq.read_metadata(source)
        self._groups = list(map(footer.row_group, range(footer.num_row_groups)))
        leaves, sizes = list(footer.schema), []
        for group in self._groups:
            chunks = list(map(group.column, range(len(leaves))))
            values = (each.num_values * (VALUE_BYTES + leaf.length) for each, leaf in zip(chunks, leaves, strict=True))
            sizes.append(max(group.total_byte_size, sum(values)))
            self.check_size(group.num_rows, sizes[-1], sum(chunk.total_compressed_size for chunk in chunks))
        self.check_size(footer.num_rows, sum(sizes), self.stored_bytes)
        # One row's list can repeat a long text without end, so such texts stay in their dictionary until counted.
        repeated = [leaf.path for leaf in leaves if leaf.max_repetition_level]
        options = {"buffer_size": 2**20, "pre_buffer": False, "page_checksum_verification": True}
        self._file = pq.ParquetFile(source, metadata=footer, read_dictionary=repeated, **options)
        self.schema = self._file.schema_arrow

    def read_batches(self, columns: list[str] | None, most: int) -> Iterator[pa.RecordBatch]:
        room = SMALL_TABLE + MAX_GROWTH * self.stored_bytes
        for number, group in enumerate(self._groups):
            # At worst, each row repeats all that the group holds.
            rows = min(BATCH_BYTES * group.num_rows, room) // max(1, group.total_byte_size)
            yield from self._file.iter_batches(max(1, min(most, rows)), [number], columns, use_threads=False)


def count_bytes(column: pa.Array) -> int:
    """Return about the size of a column's values once each repeated one is written out."""
    kind = column.type
    if isinstance(kind, pa.BaseExtensionType):
        return count_bytes(column.storage)
    if pa.types.is_struct(kind):
        return sum(map(count_bytes, column.flatten()))
    if _is_list(kind):
        return count_bytes(column.flatten())
    if pa.types.is_map(kind):
        return count_bytes(column.values[column.offsets[0].as_py() : column.offsets[-1].as_py()])
    if pa.types.is_dictionary(kind) or pa.types.is_run_end_encoded(kind):
        values = column.dictionary if pa.types.is_dictionary(kind) else column.values
        return len(column) * _count_largest(values)
    if str(kind) in ("string_view", "binary_view"):  # which may all show the same bytes
        return len(column) * _count_largest(column)
    return int(max(column.nbytes, VALUE_BYTES * len(column)))


def _count_largest(values: pa.Array) -> int:
    if str(values.type) in ("string_view", "binary_view"):  # each view has four words, of which the first is its length
        return int(np.frombuffer(values.buffers()[1], np.uint32)[4 * values.offset :: 4][: len(values)].max(initial=0))
    with suppress(pa.ArrowNotImplementedError):
        return pc.max(pc.binary_length(values)).as_py() or 0
    return count_bytes(values) if values.type.num_fields else VALUE_BYTES


def _is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def _read_cells(column: pa.Array, classes: Mapping[int, str] | None = None) -> list[Any]:
    """Return a column's values: a list of numbers as an array of their type, and a class by its name."""
    if pa.types.is_struct(column.type):
        fields = {field.name: _read_cells(cells) for field, cells in zip(column.type, column.flatten(), strict=True)}
        is_valid = column.is_valid().to_pylist()
        return [{name: fields[name][row] for name in fields} if is_valid[row] else None for row in range(len(column))]
    if _is_list(column.type):
        return [_read_list(cell.values) if cell.is_valid else None for cell in column]
    return [classes.get(cell) for cell in column.to_pylist()] if classes else list(column.to_pylist())


def _read_list(cell: pa.Array) -> Any:
    """Return numbers as an array, without making an object of each. What is ragged or has gaps becomes lists."""
    values, shape = cell, [len(cell)]
    while _is_list(values.type) and not values.null_count and len(sizes := pc.list_value_length(values).unique()) == 1:
        values, shape = values.flatten(), [*shape, sizes[0].as_py()]
    if (pa.types.is_integer(values.type) or pa.types.is_floating(values.type)) and not values.null_count:
        return values.to_numpy().reshape(shape)
    return cell.to_pylist()
