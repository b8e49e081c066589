"""Memory for samples and batches. It is used again and again, since fresh pages cost as much as filling them."""

import mmap
import weakref
from collections import deque

import numpy as np
from numpy.typing import NDArray

SMALLEST = 2**16  # it also holds the text of a store's refusal
POOLED_FROM = 2**17
KEPT_BYTES = 2**25  # of the free buffers of each size, or LEAST_KEPT if that is more
LEAST_KEPT = 4  # a batch has two large tensors, and a trainer holds one batch while the next is made

_free: dict[int, deque[mmap.mmap]] = {}


def size_for(size: int) -> int:
    """Return the size of the buffer that `take` gives for so many bytes."""
    return max(SMALLEST, 1 << (size - 1).bit_length())  # pages that are never written cost nothing


def take(size: int) -> mmap.mmap:
    """Return a buffer of at least `size` bytes that nothing else refers to, ready to be written like a file."""
    size = size_for(size)
    try:
        buffer = _free[size].pop()
    except LookupError:
        return mmap.mmap(-1, size, access=mmap.ACCESS_COPY)  # private, or forked workers would share it
    buffer.seek(0)
    return buffer


def lend(buffer: mmap.mmap, size: int) -> NDArray[np.uint8]:
    """Return the first bytes. The buffer is free again once this array is gone, with all views and tensors of it."""
    loan, kept = np.frombuffer(buffer, np.uint8, size), max(LEAST_KEPT, KEPT_BYTES // len(buffer))
    weakref.finalize(loan, _free.setdefault(len(buffer), deque(maxlen=kept)).append, buffer)
    return loan


def empty(size: int) -> NDArray[np.uint8]:
    """Return bytes that hold anything. The C library uses small blocks again by itself, and more quickly."""
    return np.empty(size, np.uint8) if size < POOLED_FROM else lend(take(size), size)
