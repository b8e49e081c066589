"""The two Parquet tables: the index, for the loader, and the catalog, for people."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ttsstream.errors import DataError, counted
from ttsstream.format.columns import Column
from ttsstream.format.files import File
from ttsstream.format.manifest import Manifest
from ttsstream.format.records import (
    LABELS,
    LEVEL_FIELDS,
    MAX_SAMPLES,
    OWN_LEVEL_FIELDS,
    PLACE_FIELDS,
    RECORD,
    SEGMENT_FIELDS,
    SPLITS,
    Index,
    samples_at,
)
from ttsstream.format.sample import BLOCK

RECORD_FIELDS: tuple[str, ...] = RECORD.names or ()
INDEX_SCHEMA = pa.schema([(name, pa.from_numpy_dtype(RECORD[name])) for name in RECORD_FIELDS])
CATALOG_SCHEMA = pa.schema(
    [
        ("idx", pa.int64()),
        *[(name, pa.string()) for name in ("key", "audio", "text", "cleaned", "split", *LABELS)],
        ("seconds", pa.float64()),
        ("source_bytes", pa.int64()),
        ("source_checksum", pa.string()),
    ]
)
NUMBER = "number_"  # begins the name of a numeric column in the index
PACKED_TEXT = "value_"  # begins the name of a packed text in the catalog
MAX_AXIS = 2**27  # an array's size along one axis stays below this
AUDIO_HASH = "audio_hash"  # a column of the index; 0 for a clip whose conversion did not record it
GROUP_ROWS = 65536
TEXT_GROUP_ROWS = 8192  # rows with their text that are handled at once, and form a row group of the catalog
# Limits on what a table can make its reader allocate. Honest ones stay far below them.
MAX_EXPANSION, SMALL_TABLE = 1000, 2**26
MAX_SAMPLE_BYTES = 2**30
KEY_PATTERN = r"^[^./\\:\x00]+$"  # a key becomes a file's name


def index_schema(
    own_rates: bool = False,
    in_place: bool = False,
    packed: Mapping[str, Column] | None = None,
    audio_hashes: bool = True,
    segments: bool = False,
    levels: bool = False,
) -> pa.Schema:
    """Return the index's columns: those of every record, and those that only some datasets have."""
    further = []
    if own_rates or in_place:
        further.append(("sample_rate", pa.int32()))
    if in_place:
        further += [("own_samples", pa.int32()), ("namesake", pa.int32())]
    if segments:
        further += [(name, pa.float64()) for name in SEGMENT_FIELDS]
    if levels:
        further += [(name, pa.float32()) for name in (*LEVEL_FIELDS, *OWN_LEVEL_FIELDS)]
    further += index_fields(packed or {})
    if audio_hashes:
        further.append((AUDIO_HASH, pa.uint64()))
    return pa.schema([*INDEX_SCHEMA, *further])


def schema_of(manifest: Manifest) -> pa.Schema:
    own_rates, in_place = manifest.recipe.audio.own_rates, bool(manifest.sources)
    packed = manifest.packed_columns
    return index_schema(
        own_rates, in_place, packed, manifest.has_audio_hashes, manifest.has_segments, manifest.has_levels
    )


def index_fields(packed: Mapping[str, Column]) -> list[tuple[str, pa.DataType]]:
    """Return what the index has of the user's packed columns: the numbers, and the arrays' shapes."""
    fields = []
    for name, column in sorted(packed.items()):
        if column.kind == "number":
            fields.append((NUMBER + name, pa.float32()))
        elif column.is_tabulated:
            fields += [(axis, pa.int32()) for axis in axis_fields(name, column)]
    return fields


def axis_fields(name: str, column: Column) -> list[str]:
    """Return the index's column for each axis of a packed array."""
    return [f"axis_{axis}_{name}" for axis in range(len(column.shape))]


def catalog_fields(packed: Mapping[str, Column]) -> list[tuple[str, pa.DataType]]:
    """Return what the catalog has of the user's packed columns: the texts."""
    texts = [name for name, column in packed.items() if column.kind == "text" and column.is_tabulated]
    return [(PACKED_TEXT + name, pa.string()) for name in sorted(texts)]


def catalog_schema(packed: Mapping[str, Column]) -> pa.Schema:
    return pa.schema([*CATALOG_SCHEMA, *catalog_fields(packed)])


def encode_table(kind: str, pieces: Iterable[pa.Table], schema: pa.Schema) -> tuple[File, bytes]:
    """Return the manifest's entry for a table such as the "index" or the "catalog", and the file's bytes."""
    sink = pa.BufferOutputStream()
    # The bytes depend on how a table is chunked, so each row group is made whole first.
    with pq.ParquetWriter(sink, schema, compression="zstd") as writer:
        for table in pieces:
            for start in range(0, len(table), GROUP_ROWS):
                writer.write_table(table.slice(start, GROUP_ROWS).combine_chunks())
    data: bytes = sink.getvalue().to_pybytes()
    return entry_for(kind, data), data


def entry_for(kind: str, data: bytes) -> File:
    digest = hashlib.sha256(data).hexdigest()
    return File(name=f"{kind}-{digest[:16]}.parquet", bytes=len(data), sha256=digest)


class FurtherFields(NamedTuple):
    """What records get beside RECORD as they are read. To add it later would copy the whole index."""

    types: Mapping[str, Any]  # by field, which holds zeros unless it is among the next
    sizes: Mapping[str, str]  # by field, the one of `axis_fields` that fills it


NO_FURTHER_FIELDS = FurtherFields({}, {})


def decode_index(
    data: bytes,
    manifest: Manifest,
    url: str,
    rate: int,
    *,
    from_own_rates: bool = False,
    first_group: bool = False,
    further: FurtherFields = NO_FURTHER_FIELDS,
) -> Index:
    """Return the index's records, with their samples counted at `rate`.

    `from_own_rates` says that the clips of somebody's tars are brought to that rate straight from their own.
    With `first_group`, only the first GROUP_ROWS records are returned.
    """
    audio = manifest.recipe.audio
    file = _open(data, manifest, manifest.index, schema_of(manifest), url)
    names = list(RECORD_FIELDS)
    if audio.own_rates or from_own_rates:
        names.append("sample_rate")
    if from_own_rates:
        names.append("own_samples")
    ends = {name: max(getattr(manifest.tables, table).values(), default=-1) + 1 for name, table in LABELS.items()}
    ends |= {"split": len(SPLITS), "shard": len(manifest.shards), "samples": MAX_SAMPLES, "tokens": MAX_SAMPLES}
    index, start = np.zeros(file.metadata.num_rows, [*RECORD.descr, *further.types.items()]), 0
    for batch in _batches(file, [*names, *further.sizes.values()], url):
        columns = {name: batch[name].to_numpy(zero_copy_only=False) for name in names}
        if from_own_rates:
            columns["samples"] = columns.pop("own_samples")
        rates = columns.pop("sample_rate", audio.sample_rate)
        check_ranges(columns, ends, url)
        if (columns["size"] < columns["tokens"]).any():
            raise damaged_table(url, "its column size has values too small for a sample and its text")
        if "sample_rate" in names and not np.isin(rates, manifest.rates or audio.sample_rate).all():
            raise damaged_table(url, "its column sample_rate has rates that the manifest does not list")
        if np.any(rates != rate):
            columns["samples"] = samples_at(columns["samples"].astype(np.int64), rates, rate).clip(max=2**31 - 1)
        end = start + len(batch)
        for name in RECORD_FIELDS:
            index[name][start:end] = columns[name]
        sizes = {field: batch[axis].to_numpy(zero_copy_only=False) for field, axis in further.sizes.items()}
        check_shapes(sizes.values(), url)
        for field, values in sizes.items():
            index[field][start:end] = values
        _check_order(index[max(0, start - 1) : end], url, manifest.has_segments)
        if first_group:
            return index[:end]
        start = end
    pa.default_memory_pool().release_unused()
    return index


def decode_columns(data: bytes, manifest: Manifest, url: str, names: Sequence[str]) -> dict[str, np.ndarray]:
    """Return columns of the index that its records leave out."""
    file = _open(data, manifest, manifest.index, schema_of(manifest), url)
    return read_columns(file, names, url)


def read_columns(file: pq.ParquetFile, names: Sequence[str], url: str) -> dict[str, np.ndarray]:
    table = pa.Table.from_batches(_batches(file, names, url), pa.schema(map(file.schema_arrow.field, names)))
    return {name: table[name].to_numpy() for name in names}


def decode_catalog(data: bytes, manifest: Manifest, url: str, columns: Sequence[str]) -> Iterator[pa.Table]:
    """Yield these columns of a catalog in pieces, or refuse a damaged one."""
    whole = catalog_schema(manifest.packed_columns)
    metadata = _open(data, manifest, manifest.catalog, whole, url).metadata
    schema = pa.schema([whole.field(name) for name in columns])
    texts = [field.name for field in schema if field.type == pa.string()]
    # Texts come as dictionaries first, because one long entry that every row repeats could fill the memory.
    file = pq.ParquetFile(pa.BufferReader(data), metadata=metadata, read_dictionary=texts)
    room = room_for(data)
    for batch in _batches(file, columns, url, TEXT_GROUP_ROWS):
        for name in texts:
            room -= pc.sum(pc.binary_length(batch[name].dictionary).take(batch[name].indices)).as_py() or 0
        if room < 0:
            raise damaged_table(url, "it unpacks to far more than its size")
        piece = pa.table([batch[field.name].cast(field.type) for field in schema], schema=schema)
        if (
            "key" in columns
            and not pc.all(pc.match_substring_regex(piece["key"], KEY_PATTERN), skip_nulls=False).as_py()
        ):
            raise damaged_table(url, "it has a key that is no plain name")
        yield piece


def is_intact(entry: File, data: bytes) -> bool:
    # Parquet has no checksums of its own: a flipped bit can read back as other numbers.
    return hashlib.sha256(data).hexdigest() == entry.sha256


def open_table(data: bytes, entry: File, schema: pa.Schema, url: str) -> pq.ParquetFile:
    """Open a Parquet file of ours, after checking its hash, its columns and its unpacked size."""
    if not is_intact(entry, data):
        raise damaged_table(url, "its hash is not the one in the manifest")
    try:
        file = pq.ParquetFile(pa.BufferReader(data))
    except (pa.ArrowException, OSError) as error:
        raise damaged_table(url, str(error)) from None
    if missing := [field.name for field in schema if field not in file.schema_arrow]:
        raise damaged_table(url, f"it lacks the column {missing[0]}")
    if sum(file.metadata.row_group(n).total_byte_size for n in range(file.num_row_groups)) > room_for(data):
        raise damaged_table(url, "it unpacks to far more than its size")
    return file


def _open(data: bytes, manifest: Manifest, entry: File, schema: pa.Schema, url: str) -> pq.ParquetFile:
    """Open a table that has a row for each utterance."""
    file = open_table(data, entry, schema, url)
    count = manifest.utterances
    if file.metadata.num_rows != count or not 0 < count <= len(data):  # a checksum alone takes eight bytes
        raise damaged_table(url, f"it claims {counted(file.metadata.num_rows, 'row')}, and the manifest {count:,}")
    return file


def room_for(data: bytes) -> int:
    """Return the bytes that a table of this size may unpack to."""
    return max(SMALL_TABLE, MAX_EXPANSION * len(data))


def _batches(
    file: pq.ParquetFile, columns: Sequence[str], url: str, rows: int = GROUP_ROWS
) -> Iterator[pa.RecordBatch]:
    """Yield exactly as many rows as the file claims to have."""
    left = file.metadata.num_rows
    try:
        for batch in file.iter_batches(rows, columns=list(columns), use_threads=False):
            if (left := left - len(batch)) < 0:
                break
            yield batch
    except (pa.ArrowException, OSError) as error:
        raise damaged_table(url, str(error)) from None
    if left:
        raise damaged_table(url, "it does not have the rows that it claims")


def check_ranges(columns: dict[str, np.ndarray], ends: dict[str, int], url: str) -> None:
    """Check some of a record's columns, each of which must stay below its end."""
    ends = {"offset": 2**62, "size": MAX_SAMPLE_BYTES} | ends
    for name, values in columns.items():
        if values.dtype != RECORD[name] or not 0 <= values.min() <= values.max() < ends.get(name, np.inf):
            raise damaged_table(url, f"its column {name} has values that are missing or out of range")
    if "size" in columns and columns["size"].min() < BLOCK:
        raise damaged_table(url, "its column size has values too small for a sample and its text")


def check_shapes(axes: Iterable[np.ndarray], url: str) -> None:
    """Check the sizes that a table gives for each axis of an array."""
    if not all(0 <= sizes.min() <= sizes.max() < MAX_AXIS for sizes in axes):
        raise damaged_table(url, "it has shapes that are missing or out of range")


def _check_order(records: Index, url: str, has_segments: bool) -> None:
    """Records that overlapped could make a batch far larger than the dataset."""
    earlier, later = records[:-1], records[1:]
    behind = (later["shard"] == earlier["shard"]) & (later["offset"] >= earlier["offset"] + earlier["size"])
    if has_segments:  # those of one recording share its bytes, which are read once
        behind |= later[list(PLACE_FIELDS)] == earlier[list(PLACE_FIELDS)]
    if not (behind | (later["shard"] > earlier["shard"])).all():
        raise damaged_table(url, "its samples overlap, or are not in the order of the shards' bytes")


def damaged_table(url: str, cause: str) -> DataError:
    return DataError(f"{url}: the table is damaged: {cause}. Restore it from a copy, or convert the corpus again.")
