"""The files of a run, in a folder or a bucket."""

import re
from contextlib import suppress

from ttsstream.errors import StorageError
from ttsstream.storage.store import Storage, Store

CHECKPOINTS = "checkpoints"  # the folder that holds them, inside a run's folder


def store_and_name(url: str, storage: Storage | None = None) -> tuple[Store, str]:
    """Return the store of a file's folder, and the file's name in it."""
    folder, slash, name = url.rpartition("/")
    return Store(folder or slash or ".", storage), name


def remove_unfinished(store: Store, folder: str, pattern: str) -> None:
    """Delete what killed writes of files with such names left on a disk. Only their one writer may call this."""
    if not store.is_local:
        return
    with suppress(StorageError):  # tidying must not end a run
        for name in store.sizes(folder):
            if re.fullmatch(rf"\.({pattern})\.[0-9a-f]{{32}}\.tmp", name.rpartition("/")[2]):
                store.remove(name.lstrip("/"))
