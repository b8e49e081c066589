"""Side shards: their entries, their index, and the sums that statistics for another recipe follow from."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ttsstream.format.manifest import Manifest, Side
from ttsstream.format.records import PLACE_FIELDS, RECORD
from ttsstream.format.sample import NO_AUDIO, NO_PITCH, Sample
from ttsstream.format.statistics import Measured
from ttsstream.format.tables import check_ranges, damaged_table, open_table, read_columns, room_for

REPEATED = ("audio", "split", "corpus", "speaker", "emotion", "language", "phonemized", "cleaned", "letters")
SPELLING = ("cleaned", "letters")
F0, PHONEMES, STATISTICS = "f0-0", "phonemes-0", "statistics-0"  # the side that fits a recipe, whatever its number
SUMS_SCHEMA = pa.schema(
    [(name, pa.string()) for name in ("speaker", "emotion", "split")]
    + [(f"{name}_{total}", pa.float64()) for name in Measured.model_fields for total in ("count", "sum", "squares")]
)


def is_column(name: str) -> bool:
    """Any other side is named by its kind and a number, such as f0-1."""
    return "-" not in name


def kind_of(name: str) -> str:
    return name.partition("-")[0]


def side_schema(axes: int) -> pa.Schema:
    """An array's shape, or the count of the phonemes, is in `axis_N`. A single number is in `value`."""
    place = [(name, pa.from_numpy_dtype(RECORD[name])) for name in ("idx", *PLACE_FIELDS)]
    return pa.schema([*place, *([(f"axis_{n}", pa.int32()) for n in range(axes)] or [("value", pa.float32())])])


def decode_side(data: bytes, manifest: Manifest, side: Side, url: str) -> dict[str, np.ndarray]:
    file = open_table(data, side.index, schema := side_schema(side.axes), url)
    if not 0 < file.metadata.num_rows == side.utterances <= len(data):
        raise damaged_table(url, f"it claims {file.metadata.num_rows:,} rows, and the manifest {side.utterances:,}")
    columns = read_columns(file, schema.names, url)
    ends = {"idx": manifest.totals.rows, "shard": len(side.shards)}
    check_ranges({name: columns[name] for name in ("idx", *PLACE_FIELDS)}, ends, url)
    if not all(0 <= columns[f"axis_{n}"].min() <= columns[f"axis_{n}"].max() < 2**27 for n in range(side.axes)):
        raise damaged_table(url, "it has shapes that are missing or out of range")
    return columns


def lengths_in(columns: Mapping[str, np.ndarray]) -> NDArray[np.int32]:
    """Return each entry's size on the axis that varies the most, which is time; of two such, the longer."""
    axes = [values for name, values in columns.items() if name.startswith("axis_")]
    return np.asarray(max(axes, key=lambda sizes: (np.ptp(sizes), sizes.max())))


def decode_sums(data: bytes, side: Side, url: str) -> dict[str, np.ndarray]:
    file = open_table(data, side.index, SUMS_SCHEMA, url)
    if file.metadata.num_rows * len(SUMS_SCHEMA) * 8 > room_for(data):
        raise damaged_table(url, "it may unpack to far more than its size")
    return read_columns(file, SUMS_SCHEMA.names, url)


def entry_of(sample: Sample, name: str, kind: str, value: Any) -> Sample:
    """Return a side's entry: the value, with the text and the labels, so that it can stand in for the sample."""
    details = {field: sample.details[field] for field in REPEATED if field in sample.details}
    if kind == "phonemes":
        details = without_spelling(details) | {
            field: text for field, text in value._asdict().items() if text is not None
        }
    details |= {"extras": {name: value}} if kind == "text" else {}
    pitch = value if kind == "f0" else NO_PITCH
    return Sample(sample.key, NO_AUDIO, pitch, sample.text, details, {name: value} if kind == "array" else {})


def with_entry(sample: Sample, entry: Sample, name: str, kind: str) -> Sample:
    """Undo `entry_of`, or raise KeyError."""
    if kind == "f0":
        return replace(sample, pitch=entry.pitch)
    if kind == "array":
        return replace(sample, arrays=sample.arrays | {name: entry.arrays[name]})
    if kind == "text":
        more = {"extras": sample.details.get("extras", {}) | {name: entry.details["extras"][name]}}
    else:
        more = {"cleaned": entry.details["cleaned"], "letters": entry.details.get("letters")}
    return replace(sample, details=sample.details | more)


def without_spelling(details: dict[str, Any]) -> dict[str, Any]:
    return {field: value for field, value in details.items() if field not in SPELLING}
