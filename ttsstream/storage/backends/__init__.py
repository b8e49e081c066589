"""The kinds of store. Adding one takes a file here, and a line in `BACKENDS`."""

from collections.abc import Callable

from fsspec.utils import get_protocol

from ttsstream.storage.backends.azure import Azure
from ttsstream.storage.backends.client import Client
from ttsstream.storage.backends.folder import Folder
from ttsstream.storage.backends.gcs import GCS
from ttsstream.storage.backends.hub import Hub
from ttsstream.storage.backends.protocol import Backend
from ttsstream.storage.backends.s3 import S3
from ttsstream.storage.backends.web import Web
from ttsstream.storage.settings import Storage

# By the URL's scheme. Any other that fsspec knows gets a plain Client.
BACKENDS: dict[str, Callable[[str, Storage], Backend]] = {
    **dict.fromkeys(("file", "local"), Folder),
    **dict.fromkeys(("s3", "s3a"), S3),
    **dict.fromkeys(("gs", "gcs"), GCS),
    **dict.fromkeys(("az", "abfs", "abfss"), Azure),
    "hf": Hub,
    **dict.fromkeys(("http", "https"), Web),
}


def open_backend(url: str, storage: Storage) -> Backend:
    return BACKENDS.get(get_protocol(url), Client)(url, storage)
