"""The files of a derived column: its index, and the entries of its sidecar shards."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pydantic_core
from numpy.typing import NDArray

from ttsstream.errors import counted
from ttsstream.format.columns import Column
from ttsstream.format.files import File
from ttsstream.format.measures import MEASURED
from ttsstream.format.records import PLACE_FIELDS, RECORD
from ttsstream.format.sample import BLOCK, MEMBER_HEADER, NO_AUDIO, NO_PITCH, Sample, decode_sample, read_npy
from ttsstream.format.statistics import Measured
from ttsstream.format.tables import check_ranges, check_shapes, damaged_table, open_table, read_columns, room_for

SPELLING = ("cleaned", "letters")  # the fields of a sample's JSON that cache its phonemes
REPEATED = ("audio", "split", "corpus", "speaker", "emotion", "language", "phonemized", *SPELLING)
SUMS_SCHEMA = pa.schema(
    [(name, pa.string()) for name in ("speaker", "emotion", "split")]
    + [(f"{name}_{total}", pa.float64()) for name in Measured.model_fields for total in ("count", "sum", "squares")]
)


def column_index_schema(column: Column) -> pa.Schema:
    """Return the fields of a derived column's index.

    It has each row's `idx`, the place of any sidecar entry, an array's shape or the count of the phonemes as `axis_N`,
    a number or a text as `value`, and each measure under its name.
    """
    places = PLACE_FIELDS if column.stored_in == "sidecar" else ()
    fields = [(name, pa.from_numpy_dtype(RECORD[name])) for name in ("idx", *places)]
    if column.kind in ("array", "phonemes"):
        fields += [(f"axis_{axis}", pa.int32()) for axis in range(len(column.shape))]
    elif column.kind in ("number", "text") and column.dtype:
        fields.append(("value", pa.from_numpy_dtype(np.dtype(column.dtype))))
    fields += [(name, pa.from_numpy_dtype(np.dtype(MEASURED[name].dtype))) for name in column.measures]
    return pa.schema(fields)


def decode_column_index(data: bytes, entry: File, column: Column, rows: int, url: str) -> dict[str, np.ndarray]:
    """Return the fields of a derived column's index. Every `idx` must be below `rows`."""
    schema = column_index_schema(column)
    file = open_table(data, entry, pa.schema(field for field in schema if field.name != "value"), url)
    if not 0 < file.metadata.num_rows == column.utterances <= room_for(data) // 4:
        raise damaged_table(
            url, f"it claims {counted(file.metadata.num_rows, 'row')}, and the manifest {column.utterances:,}"
        )
    if missing := set(schema.names) - set(file.schema_arrow.names):
        raise damaged_table(url, f"it lacks the column {min(missing)}")
    fields = read_columns(file, schema.names, url)
    places = {name: values for name, values in fields.items() if name in ("idx", *PLACE_FIELDS)}
    check_ranges(places, {"idx": rows, "shard": len(column.shards)}, url)
    check_shapes(axes_in(fields), url)
    return fields


def axes_in(fields: Mapping[str, np.ndarray]) -> list[NDArray[np.int32]]:
    """Return each entry's size, for each axis of a column's index."""
    return [sizes for name, sizes in fields.items() if name.startswith("axis_")]


def decode_sums(data: bytes, entry: File, url: str) -> dict[str, np.ndarray]:
    """Return the sums that derived statistics follow from."""
    file = open_table(data, entry, SUMS_SCHEMA, url)
    if file.metadata.num_rows * len(SUMS_SCHEMA) * 8 > room_for(data):
        raise damaged_table(url, "it may unpack to far more than its size")
    return read_columns(file, SUMS_SCHEMA.names, url)


def make_entry(sample: Sample, name: str, kind: str, value: Any) -> Sample:
    """Return a sidecar's entry: the value, with the text and the labels, so that it can stand in for the sample."""
    details = {field: sample.details[field] for field in REPEATED if field in sample.details}
    entry = Sample(sample.key, NO_AUDIO, NO_PITCH, sample.text, details)
    if kind == "f0":
        entry.pitch = value
    elif kind == "phonemes":
        drop_spelling(entry)
        details.update({field: text for field, text in value._asdict().items() if text is not None})
    elif kind == "transcript":
        entry.columns = dict(value)
    else:
        entry.columns[name] = value
    return entry


def decode_entry(data: memoryview, name: str, kind: str) -> Sample:
    """Decode a sidecar's entry. Raise KeyError if it lacks its value, so that `add_entry` cannot fail later."""
    entry = decode_sample(data)
    add_entry(entry, entry, name, kind)
    return entry


class _Members(NamedTuple):
    """One tar member of each of several entries."""

    names: tuple[bytes, ...]
    headers: list[int]  # where each begins
    sizes: list[int]


class ArrayEntries:
    """Many entries of one array column, read side by side. Each is KEY.json, KEY.txt and KEY.NAME.npy.

    The methods return a value for each entry, and raise what `decode_entry` would for one that is written otherwise.
    """

    def __init__(self, entries: Sequence[memoryview]) -> None:
        self._entries = entries

    def keys(self) -> list[str]:
        return [name[: name.index(b".json\0")].decode() for name in self._members[0].names]

    def documents(self) -> list[dict[str, Any]]:
        documents: list[dict[str, Any]] = pydantic_core.from_json(b"[" + b",".join(self._contents(0)) + b"]")
        if len(documents) != len(self._entries) or set(map(type, documents)) != {dict}:
            raise ValueError("one has no JSON object")
        return documents

    def texts(self) -> list[str]:
        return [str(content, "utf-8") for content in self._contents(1)]

    def arrays(self) -> list[NDArray[Any]]:
        return list(map(read_npy, self._contents(2)))

    def _contents(self, number: int) -> list[memoryview]:
        _, headers, sizes = self._members[number]
        places = zip(self._entries, headers, sizes, strict=True)
        return [entry[at + BLOCK : at + BLOCK + size] for entry, at, size in places]

    @cached_property
    def _members(self) -> list[_Members]:
        """The entries' first members, their second, and their third."""
        members, headers = list[_Members](), [0] * len(self._entries)
        for _ in range(3):
            if members:
                headers = [at + BLOCK + size + -size % BLOCK for at, size in zip(*members[-1][1:], strict=True)]
            names, digits = zip(*map(MEMBER_HEADER.unpack_from, self._entries, headers), strict=True)
            members.append(_Members(names, headers, list(map(int, digits, repeat(8)))))
        return members


def add_entry(sample: Sample, entry: Sample, name: str, kind: str) -> None:
    """Put an entry's value into its sample. Raise KeyError if the entry lacks it."""
    if kind == "f0":
        sample.pitch = entry.pitch
    elif kind == "phonemes":
        sample.details.update(cleaned=entry.details["cleaned"], letters=entry.details.get("letters"))
    elif kind == "transcript":
        sample.text = entry.text
        sample.columns.update(entry.columns)
    else:
        sample.columns[name] = entry.columns[name]


def drop_spelling(sample: Sample) -> None:
    """Take the cached phonemes out of a sample."""
    for field in SPELLING:
        sample.details.pop(field, None)
