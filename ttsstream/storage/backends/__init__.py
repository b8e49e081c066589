"""The kinds of store. Adding one takes a file here, and a line in `BACKENDS`."""

from ttsstream.storage.backends.azure import AZURE_SCHEMES, Azure
from ttsstream.storage.backends.backend import Backend
from ttsstream.storage.backends.folder import Folder
from ttsstream.storage.backends.gcs import GCS
from ttsstream.storage.backends.hub import Hub
from ttsstream.storage.backends.s3 import S3
from ttsstream.storage.backends.web import Web

# By the URL's scheme. Any other that fsspec knows gets a plain Backend.
BACKENDS: dict[str, type[Backend]] = {
    **dict.fromkeys(("file", "local"), Folder),
    **dict.fromkeys(("s3", "s3a"), S3),
    **dict.fromkeys(("gs", "gcs"), GCS),
    **dict.fromkeys(AZURE_SCHEMES, Azure),
    "hf": Hub,
    **dict.fromkeys(("http", "https"), Web),
}
