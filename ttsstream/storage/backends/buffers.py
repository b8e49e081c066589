"""Memory to receive samples in. It is used again and again, since fresh pages cost as much as the read itself."""

import mmap
import weakref
from collections import deque

import numpy as np

SMALLEST = 2**16  # it also holds the text of a refusal
KEPT_BYTES = 2**25  # of the free buffers of each size

_free: dict[int, deque[mmap.mmap]] = {}


def take(size: int) -> mmap.mmap:
    """Return a buffer of at least `size` bytes that nothing else refers to, ready to be written like a file."""
    size = max(SMALLEST, 1 << (size - 1).bit_length())  # pages that are never written cost nothing
    try:
        buffer = _free[size].pop()
    except LookupError:
        return mmap.mmap(-1, size, access=mmap.ACCESS_COPY)  # private, or forked workers would share it
    buffer.seek(0)
    return buffer


def lend(buffer: mmap.mmap) -> memoryview:
    """Return what was written. The buffer is free again once this view is gone, with all views and arrays of it."""
    loan = np.frombuffer(buffer, np.uint8, buffer.tell())
    weakref.finalize(loan, _free.setdefault(len(buffer), deque(maxlen=KEPT_BYTES // len(buffer))).append, buffer)
    return loan.data.toreadonly()
