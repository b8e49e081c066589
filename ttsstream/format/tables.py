"""The two Parquet tables: the index, for the loader, and the catalog, for people."""

import hashlib
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ttsstream.errors import DataError
from ttsstream.format.columns import LABELS, MAX_SAMPLES, RECORD, SPLITS, Index
from ttsstream.format.manifest import File, Manifest

COLUMNS: tuple[str, ...] = RECORD.names or ()
INDEX_SCHEMA = pa.schema([(name, pa.from_numpy_dtype(RECORD[name])) for name in COLUMNS])
CATALOG_SCHEMA = pa.schema(
    [
        ("idx", pa.int64()),
        *[(name, pa.string()) for name in ("key", "audio", "text", "cleaned", "split", *LABELS)],
        ("seconds", pa.float64()),
        ("source_bytes", pa.int64()),
        ("source_checksum", pa.string()),
    ]
)
GROUP_ROWS = 65536


def encode_table(kind: str, table: pa.Table) -> tuple[File, bytes]:
    """Return the manifest's entry for an "index" or a "catalog", and the file's bytes."""
    sink = pa.BufferOutputStream()
    # The bytes depend on how the table is chunked, so each row group is made whole first.
    with pq.ParquetWriter(sink, table.schema, compression="zstd") as writer:
        for start in range(0, len(table), GROUP_ROWS):
            writer.write_table(table.slice(start, GROUP_ROWS).combine_chunks())
    data: bytes = sink.getvalue().to_pybytes()
    digest = hashlib.sha256(data).hexdigest()
    return File(name=f"{kind}-{digest[:16]}.parquet", bytes=len(data), sha256=digest), data


def decode_index(data: bytes, manifest: Manifest, url: str) -> Index:
    file = _open(data, manifest.index, INDEX_SCHEMA, url)
    count = sum(amount.utterances for amount in manifest.totals.splits.values())
    if file.metadata.num_rows != count or count > len(data):  # a checksum alone takes eight bytes
        raise _damaged(url, f"it claims {file.metadata.num_rows:,} rows, and the manifest {count:,}")
    index, start = np.empty(count, RECORD), 0
    for batch in file.iter_batches(GROUP_ROWS, columns=list(COLUMNS), use_threads=False):
        part = index[start : start + len(batch)]
        columns = {name: batch[name].to_numpy(zero_copy_only=False) for name in COLUMNS}
        _check_ranges(columns, manifest, url)
        for name in COLUMNS:
            part[name] = columns[name]
        start += len(batch)
    pa.default_memory_pool().release_unused()
    return index


def decode_catalog(data: bytes, manifest: Manifest, url: str, columns: Sequence[str]) -> pa.Table:
    return _open(data, manifest.catalog, CATALOG_SCHEMA, url).read(list(columns), use_threads=False)


def _open(data: bytes, entry: File, schema: pa.Schema, url: str) -> pq.ParquetFile:
    # Parquet has no checksums of its own: a flipped bit can read back as other numbers.
    if hashlib.sha256(data).hexdigest() != entry.sha256:
        raise _damaged(url, "its hash is not the one in the manifest")
    try:
        file = pq.ParquetFile(pa.BufferReader(data))
    except (pa.ArrowException, OSError) as error:
        raise _damaged(url, str(error)) from None
    if missing := [field.name for field in schema if field not in file.schema_arrow]:
        raise _damaged(url, f"it lacks the column {missing[0]}")
    return file


def _check_ranges(columns: dict[str, np.ndarray], manifest: Manifest, url: str) -> None:
    ends = {name: max(getattr(manifest.tables, table).values(), default=-1) + 1 for name, table in LABELS.items()}
    ends |= {"split": len(SPLITS), "shard": len(manifest.shards), "samples": MAX_SAMPLES, "tokens": MAX_SAMPLES}
    for name in COLUMNS:
        if columns[name].dtype != RECORD[name] or not 0 <= columns[name].min() <= columns[name].max() < ends.get(
            name, np.inf
        ):
            raise _damaged(url, f"its column {name} has values that are missing or out of range")


def _damaged(url: str, cause: str) -> DataError:
    return DataError(f"{url}: the table is damaged: {cause}. Restore it from a copy, or convert the corpus again.")
