"""Makes written shards a version of a dataset: the tables first, and the manifest last."""

from collections import Counter
from collections.abc import Iterable
from importlib.metadata import version
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import soundfile

from ttsstream.errors import DataError
from ttsstream.format.columns import LABELS, RECORD, SPLITS
from ttsstream.format.manifest import (
    LATEST,
    REJECTED,
    Amount,
    Manifest,
    Tables,
    Totals,
    decode_manifest,
    encode_manifest,
    version_path,
)
from ttsstream.format.statistics import Statistics
from ttsstream.format.tables import CATALOG_SCHEMA, INDEX_SCHEMA, encode_table
from ttsstream.recipe.model import Recipe
from ttsstream.storage.store import Store
from ttsstream.text.symbols import PAD, extended
from ttsstream_shard.rows import Corpus, encode_rejections
from ttsstream_shard.statistics import speaker_emotion
from ttsstream_shard.write import Written

LIBRARIES = ("ttsstream", "numpy", "scipy", "numba", "soxr", "pyarrow")


def name_tables(corpus: Corpus) -> Tables:
    """Number the names of all listed rows, so that a clip that turns out to be unreadable renumbers nobody."""
    ids: dict[str, Any] = {
        table: _numbered(getattr(row, column) for row in corpus.rows) for column, table in LABELS.items()
    }
    for column, table in LABELS.items():
        if len(ids[table]) > np.iinfo(RECORD[column]).max:
            raise DataError(f"The lists name {len(ids[table]):,} {table}, more than an index holds. Check --columns.")
    return Tables(
        **ids,
        speaker_emotions=_numbered(speaker_emotion(row.speaker, row.emotion) for row in corpus.rows),
        speaker_stride=len(ids["speakers"]),
        symbols=(),
    )


def publish(
    store: Store, written: list[Written], corpus: Corpus, recipe: Recipe, tables: Tables, statistics: Statistics
) -> Manifest:
    contents = pa.concat_tables(part.contents for part in written)
    seconds = pc.divide(contents["samples"], float(recipe.audio.sample_rate))
    catalog = contents.append_column("seconds", seconds).select(CATALOG_SCHEMA.names).cast(CATALOG_SCHEMA)
    index_file, index_bytes = encode_table("index", _index(contents, written, tables))
    catalog_file, catalog_bytes = encode_table("catalog", catalog.sort_by("idx"))
    symbols = extended([PAD], {c for part in written for text in part.contents["cleaned"].to_pylist() for c in text})
    libraries = {name: version(name) for name in LIBRARIES} | {"libsndfile": soundfile.__libsndfile_version__}
    data = encode_manifest(
        Manifest(
            recipe=recipe,
            shards=tuple(part.shard for part in written),
            index=index_file,
            catalog=catalog_file,
            tables=tables.model_copy(update={"symbols": symbols}),
            statistics=statistics,
            totals=_totals(contents, corpus, recipe),
            provenance={"sources": corpus.sources, "libraries": libraries},
        )
    )
    manifest = decode_manifest(data, store.url_of(LATEST))
    store.write(index_file.name, index_bytes)
    store.write(catalog_file.name, catalog_bytes)
    store.write(REJECTED, encode_rejections(corpus.rejections))
    store.write(version_path(manifest.version), data)
    store.write(LATEST, data)
    return manifest


def _numbered(names: Iterable[str]) -> dict[str, int]:
    return {name: number for number, name in enumerate(sorted(set(names)))}


def _index(contents: pa.Table, written: list[Written], tables: Tables) -> pa.Table:
    columns = {name: contents[name] for name in ("idx", "samples", "offset", "size", "checksum")}
    ids = {column: getattr(tables, table) for column, table in LABELS.items()}
    for column, table in (ids | {"split": {name: number for number, name in enumerate(SPLITS)}}).items():
        columns[column] = pc.take(pa.array(table.values()), pc.index_in(contents[column], pa.array(table.keys())))
    columns["tokens"] = pc.utf8_length(contents["cleaned"])
    columns["shard"] = np.repeat(np.arange(len(written)), [part.shard.samples for part in written])
    return pa.table(columns).select(INDEX_SCHEMA.names).cast(INDEX_SCHEMA)


def _totals(contents: pa.Table, corpus: Corpus, recipe: Recipe) -> Totals:
    splits = {}
    for split in SPLITS:
        if len(samples := contents["samples"].filter(pc.equal(contents["split"], split))):
            seconds = round(pc.sum(samples).as_py() / recipe.audio.sample_rate, 3)
            splits[split] = Amount(utterances=len(samples), seconds=seconds)
    reasons = Counter(rejection.reason for rejection in corpus.rejections)
    return Totals(rows=corpus.listed, splits=splits, rejected=dict(sorted(reasons.items())))
