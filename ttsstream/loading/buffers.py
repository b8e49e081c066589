"""The memory of batches. A worker sends the same shared memory again and again, since fresh pages are slow to get."""

import math
import mmap
import threading
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import get_worker_info

from ttsstream.plan.options import round_up
from ttsstream.utils import pool
from ttsstream.utils.system import memory_file

with suppress(ImportError):  # it is used only on Linux
    import fcntl

MOST_SEGMENTS = 12  # of a type; more are in use only if the trainer keeps its batches


class _Segment:
    """A file in memory. Each loan opens it anew and locks it, and the system unlocks it when its last user is gone."""

    def __init__(self, size: int) -> None:
        self._file = open(memory_file("ttsstream-batch"), "r+b", buffering=0)  # noqa: SIM115
        self._file.truncate(size)
        self.memory = mmap.mmap(self._file.fileno(), size)

    def is_free(self) -> bool:
        with suppress(BlockingIOError):
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            fcntl.flock(self._file, fcntl.LOCK_UN)
            return True
        return False

    def lend(self, size: int) -> torch.UntypedStorage:
        with open(f"/proc/self/fd/{self._file.fileno()}", "r+b", buffering=0) as loan:
            fcntl.flock(loan, fcntl.LOCK_SH)
            if self.is_free():
                raise OSError("locks do not work here")
            # As a DataLoader opens what it receives. The storage keeps the loan, and passes it on when it is sent.
            return torch.UntypedStorage._new_shared_fd_cpu(loan.fileno(), size)  # type: ignore[attr-defined, no-any-return]  # noqa: SLF001

    def __del__(self) -> None:
        with suppress(AttributeError):
            self._file.close()


_segments: dict[np.dtype[Any], list[_Segment]] = defaultdict(list)
_lending = threading.Lock()  # a worker may mix datasets in threads


def new_tensors(shapes: Sequence[tuple[int, ...]], dtype: np.dtype[Any]) -> list[tuple[torch.Tensor, NDArray[Any]]]:
    """Return tensors to hand on, each with an array to fill it by before that. They hold anything at first."""
    if get_worker_info():
        with _lending, suppress(OSError):  # after an error, the DataLoader copies the batch to shared memory
            return _new_shared_tensors(shapes, dtype)
    arrays = [pool.empty(math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape) for shape in shapes]
    return [(torch.from_numpy(array), array) for array in arrays]


def _new_shared_tensors(
    shapes: Sequence[tuple[int, ...]], dtype: np.dtype[Any]
) -> list[tuple[torch.Tensor, NDArray[Any]]]:
    """Put all tensors into one segment, since a worker pays for each that it sends."""
    counts = [math.prod(shape) for shape in shapes]
    starts = [0, *accumulate(round_up(count, 32) for count in counts)]  # keeps them aligned
    segment = _free_segment(_segments[dtype], starts[-1] * dtype.itemsize)
    tensor = torch.from_numpy(np.empty(0, dtype)).set_(segment.lend(starts[-1] * dtype.itemsize))
    array = np.frombuffer(segment.memory, dtype, starts[-1])  # its pages are mapped already
    places = [slice(start, start + count) for start, count in zip(starts, counts, strict=False)]
    return [(tensor[at].view(shape), array[at].reshape(shape)) for at, shape in zip(places, shapes, strict=True)]


def _free_segment(segments: list[_Segment], size: int) -> _Segment:
    free = next((segment for segment in segments if segment.is_free()), None)
    if free and len(free.memory) >= size:
        return free
    if free or len(segments) >= MOST_SEGMENTS:
        segments.remove(free or segments[0])
    segments.append(_Segment(2 * size))  # pages that are never written cost nothing
    return segments[-1]
