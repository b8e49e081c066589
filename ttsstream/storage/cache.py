"""The node's cache of samples, in LMDB. Whatever goes wrong in here is a miss, never an error."""

import logging
import os
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import lmdb

from ttsstream.format.sample import checksum
from ttsstream.storage.database import DAMAGE, Database

SPARE_BYTES, SPARE_SHARE = 10**9, 0.05  # the lesser of these stays free on the disk, for logs and checkpoints

# LMDB allows one handle per path and process, and none across a fork.
_databases: dict[Path, Database] = {}
_lock = threading.RLock()


def _close_before_fork() -> None:
    _lock.acquire()
    while _databases:
        _databases.popitem()[1].close()


def _unlock_in_child() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(before=_close_before_fork, after_in_parent=lambda: _lock.release(), after_in_child=_unlock_in_child)


def room_in(folder: Path) -> int:
    """Return how many more bytes the disk can give to a cache."""
    disk = shutil.disk_usage(folder)
    return max(0, disk.free - int(min(SPARE_BYTES, disk.total * SPARE_SHARE)))


class Cache:
    """One loop's use of the cache. A sample is filed under its checksum and size, so an entry cannot go stale."""

    def __init__(self, folder: str | os.PathLike[str], capacity: int) -> None:
        self._folder, self._capacity = Path(folder).expanduser().resolve(), int(capacity)
        self._reads = self._writes = True

    def get(self, digest: int, size: int) -> bytes | None:
        data: bytes | None = None
        if self._reads:
            with self._forgiving(), self._handle().begin(buffers=True) as transaction:
                found = transaction.get(_key(digest, size))
                data = bytes(found) if found is not None and len(found) == size else None
        return data if data and checksum(data) == digest else None  # LMDB has no checksums

    def put(self, digest: int, data: memoryview) -> None:
        if not self._writes:
            return
        with self._forgiving():
            handle = self._handle()
            try:
                if room_in(self._folder) < len(data):
                    raise OSError("its disk is nearly full")
                with handle.begin(write=True) as transaction:
                    transaction.put(_key(digest, len(data)), data)
            except lmdb.MapFullError:  # under a shuffle, keeping what it has beats evicting
                self._writes = False
            except DAMAGE:
                raise
            except (lmdb.Error, OSError) as error:
                if self._writes:
                    self._warn(f"takes no more samples: {error}. Free some space, or lower Storage.cache_bytes")
                self._writes = False

    def close(self) -> None:
        self._reads = self._writes = False
        if _lock.acquire(timeout=1):  # another process may be stuck in a write that one of our threads waits for
            try:
                self._close(delete=False)
            finally:
                _lock.release()

    @contextmanager
    def _forgiving(self) -> Iterator[None]:
        with _lock:
            try:
                yield
            except (lmdb.Error, OSError) as error:
                self._close(delete=isinstance(error, DAMAGE))
                if self._reads:
                    self._warn(f"is not used for the rest of this epoch: {error}. Check Storage.cache_dir")
                self._reads = self._writes = False

    def _handle(self) -> Any:
        if self._folder in _databases and not _databases[self._folder].is_whole():
            self._close(delete=False)
        if self._folder not in _databases:
            try:
                _databases[self._folder] = Database(self._folder, self._capacity)
            except DAMAGE as error:
                self._warn(f"was damaged, and starts empty: {error}")
                _databases[self._folder] = Database(self._folder, self._capacity)
        return _databases[self._folder].handle

    def _close(self, *, delete: bool) -> None:
        if self._folder in _databases:
            _databases.pop(self._folder).close(delete=delete)

    def _warn(self, what: str) -> None:
        logging.getLogger("ttsstream.storage").warning(f"The cache in {self._folder} {what}.")


def _key(digest: int, size: int) -> bytes:
    return b"%016x-%d" % (digest, size)
