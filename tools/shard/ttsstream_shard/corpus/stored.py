"""The rows and the samples of a published dataset, to convert again, to update or to export."""

import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from ttsstream.datasets.packed import PackedDataset
from ttsstream.dsp.waveform import to_float
from ttsstream.errors import DataError, MissingFileError
from ttsstream.format.columns import LABELS
from ttsstream.format.sample import Sample, checksum, decode_sample
from ttsstream.format.tables import CATALOG_SCHEMA
from ttsstream.recipe.model import Recipe
from ttsstream.storage.store import Store
from ttsstream_shard.corpus.rows import Clips, Recording, Row

PLACE = ("shard", "offset", "size", "checksum", "samples")
SAMPLES_TRIED = 4
VALID_KEY = re.compile(r"[A-Za-z0-9_-]{1,80}")


@dataclass(frozen=True)
class StoredClips(Clips):
    """A row's place is its shard's name and the rest of PLACE."""

    store: Store
    recipe: Recipe

    def sample(self, place: tuple[Any, ...]) -> Sample:
        shard, offset, size, expected, _ = place
        data = self.store.read_checked(shard, offset, offset + size, lambda data: checksum(data) == expected)
        with suppress(ValueError, KeyError, RuntimeError):  # as JSON that is nested too deeply gives
            if checksum(data) == expected:
                return decode_sample(memoryview(data))
        raise DataError(
            f"{self.store.url_of(shard)}: the sample at byte {offset:,} is damaged. "
            "Restore the shard; `ttsstream verify` names all that is damaged."
        )

    def first_sample(self, contents: pa.Table) -> Sample | None:
        """Return one that shows the user's columns, or None if the first few are all damaged."""
        for entry in entries_of(contents[:SAMPLES_TRIED]):
            with suppress(DataError, MissingFileError):  # an update may be what takes a damaged row out
                return self.sample(place_of(entry))
        return None

    def read(self, row: Row) -> Recording:
        sample = self.sample(row.place)
        source = sample.details["source_bytes"], sample.details["source_checksum"]
        return Recording(to_float(sample.audio), sample.details["sample_rate"], *source, stored=(sample, self.recipe))

    def seconds(self, row: Row) -> float:
        return float(row.place[-1] / self.recipe.audio.sample_rate)

    def identity(self, row: Row) -> str:
        return str(row.place)


def contents_of(source: PackedDataset) -> pa.Table:
    """Return the catalog, by idx, with the index's record of each sample's place and tokens."""
    catalog, index = source.catalog(*CATALOG_SCHEMA.names), source.index_as_stored()
    index = index[np.argsort(index["idx"])]
    if not np.array_equal(index["idx"], catalog["idx"]):
        raise DataError(f"{source.store.url}: the index and the catalog list different rows. Restore the dataset.")
    for name in (*PLACE, "tokens"):
        values = pa.array(np.ascontiguousarray(index[name]))
        names = pa.array([shard.name for shard in source.manifest.shards])
        catalog = catalog.append_column(
            name, pa.DictionaryArray.from_arrays(values, names) if name == "shard" else values
        )
    rates = np.rint(index["samples"] / catalog["seconds"].to_numpy()).astype(np.int32)
    return catalog.append_column("sample_rate", [rates])


def entries_of(contents: pa.Table) -> Iterator[dict[str, Any]]:
    for batch in contents.to_batches(4096):
        for entry in batch.to_pylist():
            if not VALID_KEY.fullmatch(entry["key"] or ""):  # it becomes a file's name
                raise DataError(f"The catalog has the key {entry['key']!r:.100}, which is none. Restore the dataset.")
            yield entry | {name: sys.intern(entry[name]) for name in ("shard", "split", *LABELS)}


def place_of(entry: dict[str, Any]) -> tuple[Any, ...]:
    return tuple(entry[name] for name in PLACE)
