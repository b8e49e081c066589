"""Memory between a dataset and its copies in a DataLoader's workers: one index for all, and a way to reach them."""

import atexit
import gc
import threading
from collections.abc import Callable, Sequence
from multiprocessing.reduction import ForkingPickler
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch.multiprocessing.reductions import reduce_storage, reduce_tensor

from ttsstream.layouts.marks import Marks
from ttsstream.plan.hashing import key_of
from ttsstream.plan.state import Position
from ttsstream.utils.mapped_files import MappedFile, list_open_files, read_value, write_value
from ttsstream.utils.system import is_short_of_files, release_freed_memory

Value = TypeVar("Value")
COUNTERS = 2**20  # 4 MB. Keys that share a counter only make it rise faster, which still gives new draws
STREAM_LABELS = ("speaker", "voice", "language")
NOT_SET = -1


def settle_worker() -> None:
    """Prepare a DataLoader worker for sharing memory. Call it once in each."""
    gc.freeze()  # a full collection would write to, and so copy, every object inherited from the parent
    atexit.register(_finish_sending)
    ForkingPickler.register(torch.UntypedStorage, lambda storage: (_received, reduce_storage(storage)))
    ForkingPickler.register(torch.Tensor, _reduce_with_marks)


def _reduce_with_marks(tensor: torch.Tensor) -> Any:
    """Pickle a tensor with its marks, which torch's own way would drop."""
    marks = Marks.of(tensor)
    return (marks.put_on, (tensor.detach(),)) if marks else reduce_tensor(tensor)


def _received(rebuild: Callable[..., torch.UntypedStorage], arguments: tuple[Any, ...]) -> torch.UntypedStorage:
    """Rebuild a batch's storage in the trainer's process.

    Shared memory holds a file open. So a trainer that keeps hundreds of batches gets copies, which hold none.
    """
    storage = rebuild(*arguments)
    return storage.clone() if is_short_of_files() else storage


def _finish_sending() -> None:
    """Wait for the queue's thread. A spawned worker aborts if Python shuts down while that is sending a batch."""
    for thread in threading.enumerate():
        if thread.name == "QueueFeederThread":
            thread.join(timeout=1)


class Shared(Generic[Value]):
    """A value that moves to a mapped file when it is first pickled, so that its NumPy arrays are never copied.

    Forked workers share them anyway. Spawned ones would each get a copy of the index. Arrays that the ranks of a node
    share already stay in their files. The pickle is mapped as well: one too large for a pipe would make the workers
    start one after another.

    Mapped arrays are read-only. So the `users` objects in the value stay out of the file, and are pickled as usual.
    """

    def __init__(self, value: Value, users: Sequence[object]) -> None:
        self.value, self._users = value, users
        self._files: list[MappedFile] = []
        release_freed_memory()

    def __getstate__(self) -> dict[str, Any]:
        if not self._files:
            try:
                files = write_value(self.value, "ttsstream-workers", reusable=list_open_files(), apart=self._users)
            except OSError:  # the system has no such files, so each worker gets a copy
                return self.__dict__
            self.__setstate__({"_files": files, "_users": self._users})  # the parent lets go of its private arrays too
            release_freed_memory()
        return {"_files": self._files, "_users": self._users}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._files, self._users = state["_files"], state["_users"]
        self.value = read_value(self._files, self._users) if self._files else state["value"]


class SharedTensors:
    """An object whose attributes are tensors in shared memory. A plain pickle or a deep copy would unshare them."""

    def __setstate__(self, state: dict[str, torch.Tensor]) -> None:
        self.__dict__.update({name: tensor.share_memory_() for name, tensor in state.items()})


class SharedPosition(SharedTensors):
    """Where the parent tells persistent workers where to start, and how often `set_epoch` has been called."""

    def __init__(self, position: Position) -> None:
        self._memory = torch.zeros(512, dtype=torch.int64).share_memory_()
        self.write(position, 0)

    def write(self, position: Position, epochs_set: int) -> None:
        text = position.model_dump_json().encode().ljust(self._memory[1:].nbytes)
        self._memory.numpy()[:] = np.r_[epochs_set, np.frombuffer(text, np.int64)]

    def read(self) -> tuple[Position, int]:
        return Position.model_validate_json(self._memory.numpy()[1:].tobytes()), int(self._memory[0])


class StreamMemory(SharedTensors):
    """What the workers of a WebDataset pipeline remember across epochs: their passes, and the labels that came."""

    def __init__(self) -> None:
        self._sightings = torch.zeros(COUNTERS, dtype=torch.int32).share_memory_()
        self._epoch = torch.full([1], NOT_SET).share_memory_()
        self._first_names = torch.full([len(STREAM_LABELS)], NOT_SET).share_memory_()  # as hashes

    def set_epoch(self, epoch: int) -> None:
        self._epoch[0] = epoch

    def epoch_for(self, key: str, rank: int) -> int:
        """Return what keys a sample's random draws: the epoch that was set, or else how often the sample has come."""
        if (epoch := int(self._epoch[0])) != NOT_SET:
            return epoch
        counters, place = self._sightings.numpy(), key_of(key) % COUNTERS
        passes = int(counters[place])
        counters[place] = passes + 1
        return passes + rank * 2**32  # a shard that moves to another rank is counted there from 0

    def is_only_name(self, label: str, name: str) -> bool:
        """Tell whether this is the only speaker, or language, that the stream has had."""
        names, place, own = self._first_names.numpy(), STREAM_LABELS.index(label), key_of(name) % 2**63
        if names[place] == NOT_SET:
            names[place] = own
        return bool(names[place] == own)
