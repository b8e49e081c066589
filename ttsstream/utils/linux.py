"""Calls into Linux's C library. conda's Python leaves them out of `os`. Where one is absent, it raises OSError."""

import ctypes
import errno
import os
import sys
from contextlib import suppress
from typing import Any

from numpy.typing import NDArray

CLOSE_ON_EXEC, NO_WAIT = 1, 8
_library = ctypes.CDLL(None, use_errno=True) if sys.platform == "linux" and sys.maxsize > 2**32 else None
_Span = ctypes.c_size_t * 2  # an address and a length


def memory_file(name: str) -> int:
    """Return the descriptor of a new file that lies in memory, in no folder."""
    return _call("memfd_create", name.encode(), CLOSE_ON_EXEC)


def read_without_waiting(file: int, room: NDArray[Any], offset: int) -> int:
    """Fill `room` with what the page cache has, and return the number of bytes."""
    return _call("preadv2", file, _Span(room.ctypes.data, room.nbytes), 1, ctypes.c_int64(offset), NO_WAIT)


def release_freed_memory() -> None:
    """Planning frees large arrays, which glibc would keep in every worker's heap for the whole epoch."""
    with suppress(OSError):
        _call("malloc_trim", ctypes.c_size_t(0))


def _call(name: str, *arguments: Any) -> int:
    function = getattr(_library, name, None)
    result = -1 if function is None else int(function(*arguments))
    if result < 0:
        number = errno.ENOSYS if function is None else ctypes.get_errno()
        raise OSError(number, os.strerror(number))
    return result
