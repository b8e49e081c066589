"""Builds a version's index and catalog from a stream of its shards' contents, without holding all the text at once."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ttsstream.format.manifest import Tables
from ttsstream.format.records import LABELS, SPLITS
from ttsstream.format.tables import CATALOG_SCHEMA
from ttsstream.writing import Audio

LEAST_SPAN, MOST_SPANS = 8192, 32
COMPRESSED = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)


class TableBuilder:
    """The catalog is sorted by dealing its rows into spans of idx, which wait compressed."""

    def __init__(self, tables: Tables, audio: Audio, schema: pa.Schema, rows: int) -> None:
        self._ids = {column: getattr(tables, table) for column, table in LABELS.items()}
        self._ids["split"] = {name: number for number, name in enumerate(SPLITS)}
        self._audio, self._schema = audio, schema
        self._span = max(LEAST_SPAN, -(-rows // MOST_SPANS))
        self._index: list[pa.Table] = []
        self._spans: defaultdict[int, list[bytes]] = defaultdict(list)

    def index(self, contents: Iterable[pa.Table]) -> pa.Table:
        """Take the utterances in the order of their bytes, and return the index."""
        for some in _joined(contents, self._span):
            columns = {name: some[name] for name in self._schema.names}
            for column, ids in self._ids.items():
                columns[column] = pc.take(pa.array(ids.values()), pc.index_in(some[column], pa.array(ids.keys())))
            self._index.append(pa.table(columns).cast(self._schema))
            rates = some["sample_rate"].cast(pa.float64()) if self._audio.own_rates else float(self._audio.sample_rate)
            some = some.append_column("seconds", pc.divide(some["samples"], rates))
            catalog, spans = (
                some.select(CATALOG_SCHEMA.names).cast(CATALOG_SCHEMA),
                some["idx"].to_numpy() // self._span,
            )
            for span in np.unique(spans).tolist():
                with pa.ipc.new_stream(sink := pa.BufferOutputStream(), CATALOG_SCHEMA, options=COMPRESSED) as writer:
                    writer.write_table(catalog.filter(spans == span))
                self._spans[span].append(sink.getvalue().to_pybytes())
        return pa.concat_tables(self._index)

    def catalog(self) -> Iterator[pa.Table]:
        """Yield it in pieces, by idx. This can be done once."""
        for span in sorted(self._spans):
            yield pa.concat_tables(pa.ipc.open_stream(data).read_all() for data in self._spans.pop(span)).sort_by("idx")


def _joined(tables: Iterable[pa.Table], rows: int) -> Iterator[pa.Table]:
    waiting: list[pa.Table] = []
    for table in tables:
        waiting.append(table)
        if sum(map(len, waiting)) >= rows:
            yield pa.concat_tables(waiting, promote_options="default")
            waiting = []
    if sum(map(len, waiting)):
        yield pa.concat_tables(waiting, promote_options="default")
