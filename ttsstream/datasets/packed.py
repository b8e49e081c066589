"""A dataset whose audio lies in shards that `ttsstream-shard` packed."""

import re
from collections.abc import Callable, Generator, Iterable
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from ttsstream.datasets.dataset import Dataset, Item
from ttsstream.datasets.latest import latest_version
from ttsstream.errors import DataError, MissingFileError, SettingsError
from ttsstream.format.columns import Index
from ttsstream.format.damage import Damage, decode_checked
from ttsstream.format.manifest import (
    LATEST,
    VERSION_PATTERN,
    File,
    Manifest,
    Tables,
    decode_manifest,
    is_whole,
    version_path,
)
from ttsstream.format.sample import Sample
from ttsstream.format.speakers import joined
from ttsstream.format.statistics import Statistics
from ttsstream.format.tables import decode_catalog, decode_index, is_intact
from ttsstream.storage.read_ahead import read_ahead
from ttsstream.storage.samples import Fetched, Shards
from ttsstream.storage.store import Store

MANIFEST_BYTES = 2**22, 2**29  # enough for nearly all, and for any that an earlier release wrote


class PackedDataset(Dataset):
    def __init__(self, store: Store, manifest: Manifest) -> None:
        self.store, self.stored = store, manifest  # without what it leaves to other files
        self.url, self.version, self.storage = store.url, manifest.version, store.storage
        self.recipe, self.has_text = manifest.recipe, manifest.has_text
        self.rates = manifest.rates or (manifest.recipe.audio.sample_rate,)
        self.shards = Shards(store, [shard.name for shard in manifest.shards], manifest.index.name)

    @classmethod
    def open(cls, store: Store, version: str | None = None) -> "PackedDataset":
        if version is not None and not re.fullmatch(VERSION_PATTERN, str(version)):
            raise SettingsError(f"version is {version!r}. Give the 16 characters that `ttsstream info` shows.")
        name = version_path(version) if version else LATEST
        try:
            manifest = decode_manifest(_read_manifest(store, name), store.url_of(name))
        except MissingFileError:
            what = f"version {version} of a dataset" if version else "dataset"
            raise MissingFileError(
                f"There is no {what} at {store.url}: {name} is missing. "
                "Check the URL and the bucket, or make the dataset with ttsstream-shard."
            ) from None
        if version is None and (latest := latest_version(store, manifest.version)) != manifest.version:
            return cls.open(store, latest)
        if version not in (None, manifest.version):
            raise DataError(f"{store.url_of(name)} holds version {manifest.version}. Restore it from a copy.")
        return cls(store, manifest)

    @cached_property
    def manifest(self) -> Manifest:
        """The whole of it, which a loader does not need."""
        return joined(self._with_speakers, ["speaker_emotions"], self._read_table)

    @property
    def tables(self) -> Tables:
        return self._with_speakers.tables

    def voices(self, combine_emotion: bool) -> tuple[Tables, Statistics]:
        manifest = self.manifest if combine_emotion else self._with_speakers
        return manifest.tables, manifest.statistics

    def at_version(self, version: str) -> "PackedDataset":
        return self.open(self.store, version)

    def index(self, rate: int | None = None) -> Index:
        data, url = self._read_table(self.stored.index)
        return decode_index(data, self._with_speakers, url, rate or self.recipe.audio.sample_rate)

    def index_as_stored(self) -> Index:
        """Count each clip's samples at its own rate."""
        data, url = self._read_table(self.stored.index)
        return decode_index(data, self._with_speakers, url, None)

    def catalog(self, *columns: str) -> pa.Table:
        entry = self.stored.catalog
        return decode_catalog(self._read_file(entry), self.stored, self.store.url_of(entry.name), columns)

    def lexicon(self) -> bytes | None:
        if not (entry := self.stored.lexicon):
            return None
        data = self._read_file(entry)
        if not is_intact(entry, data):
            raise DataError(f"{self.store.url_of(entry.name)}: the lexicon is damaged. Restore it from a copy.")
        return data

    def fetch(
        self, items: Iterable[Item], records_of: Callable[[Item], Index]
    ) -> Generator[tuple[Item, Fetched], None, None]:
        return read_ahead(self.shards, items, records_of)

    def decode(self, record: np.void, part: memoryview | Damage, rate: int | None = None) -> Sample | Damage:
        return decode_checked(record, part, self.recipe, rate)

    def file_of(self, record: np.void) -> str:
        return self.store.url_of(self.shards.names[record["shard"]])

    @cached_property
    def _with_speakers(self) -> Manifest:
        return joined(self.stored, ["speakers", "given"], self._read_table)

    def _read_table(self, entry: File) -> tuple[bytes, str]:
        return self._read_file(entry), self.store.url_of(entry.name)

    def _read_file(self, entry: File) -> bytes:
        return self.store.read_checked(entry.name, 0, entry.bytes + 1, partial(is_intact, entry))


def _read_manifest(store: Store, name: str) -> bytes:
    for limit in MANIFEST_BYTES:
        data = store.read_checked(name, 0, limit, lambda data: len(data) in MANIFEST_BYTES or is_whole(data))
        if len(data) < limit:
            return data
    raise DataError(
        f"{store.url_of(name)} is far too large for a manifest. Give the --out URL of a ttsstream-shard run."
    )
