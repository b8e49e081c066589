"""Opens a URL as the kind of dataset that lies there. Nothing else in the loader names a kind."""

import os

from ttsstream.datasets.dataset import Dataset
from ttsstream.datasets.packed import PackedDataset
from ttsstream.storage.store import Storage, Store


def open_dataset(url: str | os.PathLike[str], storage: Storage | None = None, version: str | None = None) -> Dataset:
    return PackedDataset.open(Store(url, storage), version)
