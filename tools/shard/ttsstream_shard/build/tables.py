"""Writes a version's index and catalog to local files, from streams of rows that are never all in memory."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ttsstream.format.files import File
from ttsstream.format.manifest import Tables
from ttsstream.format.records import LABELS, SPLITS
from ttsstream.format.tables import GROUP_ROWS, TEXT_GROUP_ROWS
from ttsstream.writing import Audio
from ttsstream_shard.build.results import COMPRESSED

MOST_SPANS = 64  # ranges of idx, each of which is sorted in memory


def write_index(
    kept: pa.Table, new: Iterable[pa.Table], tables: Tables, schema: pa.Schema, folder: Path
) -> tuple[File, Path]:
    """Write the index of the `kept` rows, which have ids, and then of the `new` ones, which have names."""
    ids = {column: getattr(tables, table) for column, table in LABELS.items()}
    ids["split"] = {name: number for number, name in enumerate(SPLITS)}
    lookups = {column: (pa.array(table.keys()), pa.array(table.values())) for column, table in ids.items()}

    def pieces() -> Iterator[pa.Table]:
        yield kept.select(schema.names).cast(schema)
        for rows in _regroup(new, TEXT_GROUP_ROWS):
            columns = {name: rows[name] for name in schema.names}
            for column, (names, numbers) in lookups.items():
                columns[column] = numbers.take(pc.index_in(rows[column], names))
            yield pa.table(columns).cast(schema)

    return _write_parquet("index", _regroup(pieces(), GROUP_ROWS), schema, folder)


def to_seconds(rows: pa.Table, audio: Audio | None) -> pa.ChunkedArray:
    """Return each row's length. In a dataset without durations, `audio` is None, and the lengths are null."""
    if audio is None:
        return pa.chunked_array([pa.nulls(len(rows), pa.float64())])
    rates = rows["sample_rate"].cast(pa.float64()) if audio.own_rates else float(audio.sample_rate)
    return pc.divide(rows["samples"], rates)


def to_catalog(rows: pa.Table, audio: Audio | None, schema: pa.Schema) -> pa.Table:
    """Return the catalog's columns of a task's rows."""
    return rows.append_column("seconds", to_seconds(rows, audio)).select(schema.names).cast(schema)


def write_catalog(pieces: Iterable[pa.Table], rows: int, schema: pa.Schema, folder: Path) -> tuple[File, Path]:
    """Write the catalog in the order of idx, which stays below `rows`. The pieces may come in any order."""
    span = max(TEXT_GROUP_ROWS, -(-rows // MOST_SPANS))
    paths = [folder / f"catalog-from-{start}.arrow" for start in range(0, rows, span)]
    with ExitStack() as stack:
        files = [stack.enter_context(pa.OSFile(str(path), "wb")) for path in paths]
        writers = [stack.enter_context(pa.ipc.new_stream(file, schema, options=COMPRESSED)) for file in files]
        for piece in _regroup(pieces, span):
            spans = piece["idx"].to_numpy() // span
            for number in np.unique(spans):
                writers[number].write_table(piece.filter(spans == number))

    def sorted_spans() -> Iterator[pa.Table]:
        for path in paths:
            with pa.OSFile(str(path)) as file:
                yield pa.ipc.open_stream(file).read_all().sort_by("idx")
            path.unlink()

    return _write_parquet("catalog", _regroup(sorted_spans(), TEXT_GROUP_ROWS), schema, folder)


def _write_parquet(kind: str, groups: Iterable[pa.Table], schema: pa.Schema, folder: Path) -> tuple[File, Path]:
    """Return the manifest's entry for the table, and its file."""
    path, digest = folder / f"{kind}.parquet", hashlib.sha256()
    with pq.ParquetWriter(path, schema, compression="zstd") as writer:
        for group in groups:
            writer.write_table(group)
    with path.open("rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    sha256 = digest.hexdigest()
    return File(name=f"{kind}-{sha256[:16]}.parquet", bytes=path.stat().st_size, sha256=sha256), path


def _regroup(pieces: Iterable[pa.Table], size: int) -> Iterator[pa.Table]:
    """Yield the rows in contiguous tables of this size, since Parquet's bytes depend on how a table is chunked."""
    waiting: list[pa.Table] = []
    count = 0
    for piece in pieces:
        while len(piece):
            waiting.append(piece[: size - count])
            piece = piece[len(waiting[-1]) :]
            count += len(waiting[-1])
            if count == size:
                yield pa.concat_tables(waiting).combine_chunks()
                waiting, count = [], 0
    if waiting:
        yield pa.concat_tables(waiting).combine_chunks()
