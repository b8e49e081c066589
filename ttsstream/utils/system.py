"""This process's limits, and the calls into Linux's C library that conda's Python leaves out of `os`.

A limit that the system does not state is infinite, and a call that it lacks raises OSError.
"""

import ctypes
import errno
import math
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

with suppress(ImportError):  # it is used only on Linux
    import fcntl

MANY_FILES = 8192  # each one that is mapped counts against a second limit, of 65,530 by default
CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"
CLOSE_ON_EXEC, ALLOW_SEALING, NO_WAIT = 1, 2, 8
ADD_SEALS, GET_SEALS = 1033, 1034
ALL_SEALS = 0b1111  # against writing, growing, shrinking and further seals
HAS_PREADV2 = hasattr(os, "RWF_NOWAIT")
_library = ctypes.CDLL(None, use_errno=True) if sys.platform == "linux" and sys.maxsize > 2**32 else None
_Span = ctypes.c_size_t * 2  # an address and a length


def is_short_of_files() -> bool:
    """Tell whether half of the file descriptors are in use."""
    lowest_free = os.open(os.devnull, os.O_RDONLY)
    os.close(lowest_free)
    return lowest_free > min(_limit("RLIMIT_NOFILE") / 2, MANY_FILES)


def memory_limit() -> float:
    """Return the bytes that this process could have at most, if it were alone."""
    limits = [_limit("RLIMIT_AS")]
    with suppress(AttributeError, ValueError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for path in CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_bytes()))
    return min(limits)


def _limit(name: str) -> float:
    try:
        import resource
    except ImportError:
        return math.inf
    soft, _ = resource.getrlimit(getattr(resource, name))
    return math.inf if soft == resource.RLIM_INFINITY else soft


def memory_file(name: str) -> int:
    """Return the descriptor of a new file that lies in memory, in no folder."""
    return _call("memfd_create", name.encode(), CLOSE_ON_EXEC | ALLOW_SEALING)


def try_to_lock(file: int, offset: int) -> bool:
    """Lock one byte of a file against other processes, and tell whether that was possible without waiting."""
    try:
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, offset)
    except (BlockingIOError, PermissionError):
        return False
    return True


def unlock(file: int, offset: int) -> None:
    fcntl.lockf(file, fcntl.LOCK_UN, 1, offset)


def seal_file(file: int) -> None:
    """Forbid every change to a file from `memory_file`, for good."""
    _call("fcntl", file, ADD_SEALS, ALL_SEALS)


def is_sealed(file: int) -> bool:
    return _call("fcntl", file, GET_SEALS) & ALL_SEALS == ALL_SEALS


def read_without_waiting(file: int, room: memoryview, offset: int) -> int:
    """Fill `room` with what the page cache has, and return the number of bytes."""
    if HAS_PREADV2:  # which takes half the time
        return os.preadv(file, [room], offset, NO_WAIT)
    address = ctypes.addressof(ctypes.c_char.from_buffer(room))
    return _call("preadv2", file, _Span(address, len(room)), 1, ctypes.c_int64(offset), NO_WAIT)


def release_freed_memory() -> None:
    """Give freed memory back to the system. glibc would keep planning's large arrays in every worker's heap."""
    with suppress(OSError):
        _call("malloc_trim", ctypes.c_size_t(0))


def _call(name: str, *arguments: Any) -> int:
    function = getattr(_library, name, None)
    result = -1 if function is None else int(function(*arguments))
    if result < 0:
        number = errno.ENOSYS if function is None else ctypes.get_errno()
        raise OSError(number, os.strerror(number))
    return result
