"""NodeCache: what one process of a machine has built, the same user's other processes map instead of building it.

Each value lies in a sealed file in memory, which is named after its key. A process that has the file open leaves an
empty marker, KEY.PID.DESCRIPTOR, in a private folder, and the others open the file through /proc. So a job that is
killed leaves only markers, which the next job removes. A marker is only a hint: the file itself is checked before use.
"""

import hashlib
import logging
import os
import stat
import sys
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from copy import copy
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from ttsstream.utils.mapped_files import MappedFile, map_file, read_value, write_value
from ttsstream.utils.system import is_sealed, release_freed_memory, try_to_lock

Value = TypeVar("Value")
MARKERS_ROOT = Path("/dev/shm")  # always local to the machine. Empty files take none of its room
LOCK_FILE = "lock"  # a process locks one byte of it, which the key and the task choose
PREFIX = "ttsstream-"
POLL_SECONDS = 0.02
WRITE_SECONDS = 10  # the longest wait for a process that is writing the same value


def _describe_code() -> list[object]:
    """Return what tells this installation, as it is now, from another one and from itself after an edit."""
    sources = sorted(filter(Path.is_file, Path(__file__).parents[1].rglob("*.py")))  # editors leave dangling links
    stamps = [(str(path), (status := path.stat()).st_size, status.st_mtime_ns) for path in sources]
    return [sys.prefix, sys.version, np.__version__, stamps]


_CODE = _describe_code()  # on import, because the files may be edited while a job runs


class NodeCache:
    """Shares the values that follow from some `facts`. Without any, it builds each value for this process alone.

    Facts are told apart by their repr, so they must hold no arrays. A value must hold no credentials.
    """

    def __init__(self, facts: object = None, wait_seconds: float = 0) -> None:
        self._key = None if facts is None or sys.platform != "linux" else _hash_facts([_CODE, facts])
        self._wait_seconds = wait_seconds
        # A byte of each purpose's latest file, which keeps it open for processes that come later.
        self._held: dict[str, NDArray[np.uint8]] = {}

    @property
    def shares(self) -> bool:
        return self._key is not None

    def narrow(self, facts: object) -> "NodeCache":
        """Return a cache whose values follow from these facts too."""
        narrowed = copy(self)
        narrowed._key = self._key and _hash_facts([self._key, facts])  # noqa: SLF001
        return narrowed

    def get(self, purpose: str, build: Callable[[], Value], *facts: object) -> Value:
        """Return what `build` makes of the cache's facts and these further ones. Do not change its arrays.

        If another process is building the value, this waits for a limited time. A failure to share is no error.
        """
        if self._key is None:
            return build()
        key = _hash_facts([self._key, purpose, facts])
        with ExitStack() as stack:
            try:
                _check_files_work()
                folder = _open_private_folder()
                file = stack.enter_context(_find_or_lock(folder, key, "build", self._wait_seconds))
            except OSError as error:
                _log_failure(purpose, error)
                return build()
            if file is None:
                value = build()
                try:
                    # After a time-out several processes build the value, and all take the first one's file.
                    file = stack.enter_context(_find_or_lock(folder, key, "write", WRITE_SECONDS))
                    if file is None:
                        [file] = write_value(value, PREFIX + key)
                except OSError as error:
                    _log_failure(purpose, error)
                    return value
                del value
                release_freed_memory()
            with suppress(OSError):
                _leave_marker(folder, key, file)
        self._held[purpose] = np.frombuffer(file, np.uint8, count=1)
        return cast(Value, read_value([file]))


def _hash_facts(facts: Any) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:32]


def _log_failure(purpose: str, error: OSError) -> None:
    logging.getLogger("ttsstream").info(f"This process keeps its own copy of the plan's {purpose}: {error}")


def _check_files_work() -> None:
    """Raise OSError where a sandbox forbids our files. The ranks would else wait for each other, and build in turn."""
    [file] = write_value(None, PREFIX + "trial")
    if _map_if_trusted("trial", f"/proc/{os.getpid()}/fd/{file.descriptor}") is None:
        raise PermissionError("files in memory cannot be opened through /proc")


def _open_private_folder() -> Path:
    """Return the folder for this user's markers. Containers may share /dev/shm, and each has process ids of its own."""
    folder = MARKERS_ROOT / f"{PREFIX}{os.geteuid()}-{Path('/proc/self/ns/pid').stat().st_ino}"
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o077:
        raise PermissionError(f"{folder} is not this user's alone")
    return folder


@contextmanager
def _find_or_lock(folder: Path, key: str, task: str, wait_seconds: float) -> Iterator[MappedFile | None]:
    """Give the key's file, or None if the caller is to do the task. The others then wait until the block ends.

    The system unlocks a process that dies, and one of those that wait takes its place.
    """
    deadline = time.monotonic() + wait_seconds
    with open(os.open(folder / LOCK_FILE, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as lock:
        while True:
            has_lock = try_to_lock(lock.fileno(), int(_hash_facts([key, task])[:15], 16))
            file = _find_file(folder, key)  # after locking, or its holder could finish in between
            if file is not None or has_lock:
                break
            if time.monotonic() >= deadline:
                if task == "build" and wait_seconds:
                    logging.getLogger("ttsstream").warning(
                        f"Another process has not built the shared index within {wait_seconds:g} s, so this one "
                        "builds it too. To wait longer, raise Storage.index_wait_seconds."
                    )
                break
            time.sleep(POLL_SECONDS)
        yield file


def _find_file(folder: Path, key: str) -> MappedFile | None:
    """Map the key's file if any process holds it, and remove the markers whose files are gone."""
    found = None
    for marker in sorted(folder.glob("*.*.*")):
        marked_key, process, descriptor = marker.name.split(".", 2)
        path = f"/proc/{process}/fd/{descriptor}"
        if not _is_file_of(marked_key, path):
            marker.unlink(missing_ok=True)
        elif marked_key == key and found is None:
            found = _map_if_trusted(key, path)
    return found


def _is_file_of(key: str, path: str) -> bool:
    try:
        return os.readlink(path).removesuffix(" (deleted)") == f"/memfd:{PREFIX}{key}"
    except OSError:
        return False


def _map_if_trusted(key: str, path: str) -> MappedFile | None:
    """Map a file only if this user has made it for this key and has finished it, because it will be unpickled."""
    with suppress(OSError), open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        descriptor = file.fileno()
        is_ours = os.fstat(descriptor).st_uid == os.geteuid()
        if is_ours and _is_file_of(key, f"/proc/self/fd/{descriptor}") and is_sealed(descriptor):
            return map_file(descriptor)
    return None


def _leave_marker(folder: Path, key: str, file: MappedFile) -> None:
    marker = folder / f"{key}.{os.getpid()}.{file.descriptor}"
    marker.touch(mode=0o600)
    weakref.finalize(file, _remove_marker, marker, os.getpid())


def _remove_marker(marker: Path, owner: int) -> None:
    if os.getpid() == owner:  # and not a forked worker
        with suppress(OSError):
            marker.unlink()
