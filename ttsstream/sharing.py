"""Shared memory between a dataset and its copies in a DataLoader's workers."""

import pickle
from typing import Any, Generic, TypeVar

import numpy as np
import torch

from ttsstream.plan.state import Position

Value = TypeVar("Value")
ALIGNMENT = 64


class Shared(Generic[Value]):
    """A value whose NumPy arrays move to shared memory when it is first pickled.

    Forked workers share them anyway. Spawned ones would each get a copy of the index.
    """

    def __init__(self, value: Value) -> None:
        self.value = value
        self._packed: tuple[bytes, torch.Tensor, list[slice]] | None = None

    def __getstate__(self) -> tuple[bytes, torch.Tensor, list[slice]] | None:
        if self._packed is None:
            buffers: list[pickle.PickleBuffer] = []
            skeleton = pickle.dumps(self.value, protocol=5, buffer_callback=buffers.append)
            places, end = [], 0
            for buffer in buffers:
                start = -(-end // ALIGNMENT) * ALIGNMENT
                end = start + buffer.raw().nbytes
                places.append(slice(start, end))
            memory = torch.empty(end, dtype=torch.uint8).share_memory_()
            for buffer, place in zip(buffers, places, strict=True):
                memory.numpy()[place] = np.frombuffer(buffer.raw(), np.uint8)
            self.__setstate__((skeleton, memory, places))  # the parent lets go of its private arrays too
        return self._packed

    def __setstate__(self, packed: tuple[bytes, torch.Tensor, list[slice]]) -> None:
        skeleton, memory, places = self._packed = packed
        array = memory.share_memory_().numpy()
        self.value = pickle.loads(skeleton, buffers=[array[place] for place in places])


class Noticeboard:
    """Where the parent tells persistent workers where to start, and they note which epoch they have gone through."""

    def __init__(self) -> None:
        self._memory = torch.zeros(512, dtype=torch.int64).share_memory_()

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._memory = state["_memory"].share_memory_()  # a plain pickle or a deep copy unshares it

    def post(self, position: Position) -> None:
        text = position.model_dump_json().encode().ljust(self._memory[1:].nbytes)
        self._memory.numpy()[:] = np.r_[-1, np.frombuffer(text, np.int64)]

    def read(self) -> Position:
        return Position.model_validate_json(self._memory.numpy()[1:].tobytes())

    @property
    def finished_epoch(self) -> int:
        """The epoch that was gone through since the last post, or -1."""
        return int(self._memory[0])

    @finished_epoch.setter
    def finished_epoch(self, epoch: int) -> None:
        self._memory[0] = epoch
