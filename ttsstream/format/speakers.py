"""The speakers' ids and statistics, in Parquet beside the manifest: in JSON each speaker would take 1.2 KB."""

from collections.abc import Callable, Collection, Mapping
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ttsstream.format.files import File
from ttsstream.format.manifest import Manifest
from ttsstream.format.statistics import ByName, Figures, GivenStatistics, Measured, places
from ttsstream.format.tables import damaged_table, entry_for, open_table, room_for
from ttsstream.recipe.model import MAX_ID

# The manifest's field for each file. It is also that of its statistics, and of any ids among the tables.
KINDS: dict[str, type[Figures]] = {"speakers": Measured, "speaker_emotions": Measured, "given": GivenStatistics}


def split_off(manifest: Manifest) -> tuple[Manifest, dict[str, bytes]]:
    """Return the manifest as it is stored, and the files that hold the rest of it, by name."""
    tables, statistics = manifest.tables, manifest.statistics
    entries, files = {}, {}
    for field in KINDS:
        if (figures := getattr(statistics, field)) is not None:
            data = _encode(getattr(tables, field, {}), figures)
            entries[field] = entry_for(field.replace("_", "-"), data)
            files[entries[field].name] = data
    empty: dict[str, Any] = {field: ({}, ByName.of(KINDS[field], {})) for field in entries}
    return _replaced(manifest, empty).model_copy(update=entries), files


def read_speakers(manifest: Manifest, fields: Collection[str], read: Callable[[File], tuple[bytes, str]]) -> Manifest:
    """Return a stored manifest with what these fields' files hold. `read` gives a file's bytes and its URL."""
    entries = {field: entry for field in fields if (entry := getattr(manifest, field))}
    return _replaced(manifest, {field: _decode(KINDS[field], entry, *read(entry)) for field, entry in entries.items()})


def _replaced(manifest: Manifest, parts: Mapping[str, tuple[dict[str, int], ByName[Any]]]) -> Manifest:
    """Return the manifest with other ids and figures in these fields."""
    tables = manifest.tables.model_copy(update={field: ids for field, (ids, _) in parts.items() if field != "given"})
    statistics = manifest.statistics.model_copy(update={field: figures for field, (_, figures) in parts.items()})
    return manifest.model_copy(update={"tables": tables, "statistics": statistics})


def _schema(kind: type[Figures]) -> pa.Schema:
    figures = [(name, pa.int64() if name.endswith("_count") else pa.float64()) for name in kind.columns()]
    return pa.schema([("name", pa.string()), ("id", pa.int32()), *figures])


def _encode(ids: dict[str, int], figures: ByName[Any]) -> bytes:
    """Return the file that holds these ids and figures."""
    names, schema = list(dict.fromkeys([*ids, *figures])), _schema(figures.kind)
    columns = np.vstack([figures.array, np.full(len(schema) - 2, np.nan)])[figures.rows_of(names)].T
    arrays = [names, list(map(ids.get, names)), *(pa.array(column, from_pandas=True) for column in columns)]
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(arrays, schema.names).cast(schema), sink, compression="zstd", use_dictionary=False)
    return bytes(sink.getvalue())


def _decode(kind: type[Figures], entry: File, data: bytes, url: str) -> tuple[dict[str, int], ByName[Any]]:
    """Return the ids and the figures in a speakers' file, or refuse a damaged one."""
    names, numbers = _read_table(_schema(kind), entry, data, url)
    ids, figures = numbers[0], numbers[1:]  # [names] and [figures, names]
    has_id, has_figures = ~np.isnan(ids), ~np.isnan(figures[0])
    known_ids = ids[has_id].astype(np.int64)
    required = [row for row, name in zip(figures, kind.columns(), strict=True) if name not in kind.optional]
    are_whole = all(np.array_equal(np.isfinite(row), has_figures) for row in required)  # a name has all or none
    if not (are_whole and ((known_ids >= 0) & (known_ids <= MAX_ID)).all()):
        raise damaged_table(url, "it has ids or figures that are missing or out of range")

    id_by_name = dict(zip(compress(names, has_id.tolist()), known_ids.tolist(), strict=True))
    row_by_name = places(id_by_name if has_id.all() else names)  # the first is quicker, and has the same order
    if None in row_by_name or len(row_by_name) < len(names):
        raise damaged_table(url, "a name is missing or comes twice")
    for name in compress(names, (~has_figures).tolist()):
        del row_by_name[name]
    return id_by_name, ByName(kind, row_by_name, figures.T)


def _read_table(schema: pa.Schema, entry: File, data: bytes, url: str) -> tuple[list[str], np.ndarray]:
    """Return a file's names, and its other columns as [columns, names] with NaN for null."""
    file = open_table(data, entry, schema, url)
    encodings = {each for n in range(file.num_row_groups) for each in file.metadata.row_group(n).column(0).encodings}
    if file.metadata.num_rows * len(schema) * 8 > room_for(data) or not encodings <= {"PLAIN", "RLE"}:
        raise damaged_table(url, "it may unpack to far more than its size")
    numbers = np.empty((len(schema) - 1, file.metadata.num_rows))
    try:
        names = file.read(["name"], use_threads=False)[0].to_numpy().tolist()
        for row, name in zip(numbers, schema.names[1:], strict=True):  # a column at a time, to save memory
            row[:] = file.read([name], use_threads=False)[0].to_numpy()
    except (pa.ArrowException, OSError, ValueError) as error:
        raise damaged_table(url, str(error)) from None
    pa.default_memory_pool().release_unused()
    return names, numbers
