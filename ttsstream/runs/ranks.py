"""How the ranks of torch.distributed stay in agreement. All ranks must call each function at the same places.

A process without a process group is the only rank.
"""

import json
from collections.abc import Callable
from typing import TypeVar

import torch
from torch import distributed

from ttsstream.errors import DataError, SettingsError, StorageError, TTSStreamError, message_of
from ttsstream.loading.trainers import process_group

SHARED_ERRORS = (SettingsError, StorageError, DataError, TTSStreamError)
BROADCAST_BYTES = 64 * 2**20  # at a time, since they pass through the accelerator's memory
Value = TypeVar("Value")


def gather(value: Value) -> list[Value]:
    """Return each rank's value, which travels as JSON."""
    if not process_group():
        return [value]
    text = json.dumps(value).encode()
    own = _as_tensor(bytearray(text.ljust(largest(len(text))))).to(_device())
    parts = [torch.empty_like(own) for _ in range(distributed.get_world_size())]
    distributed.all_gather(parts, own)
    return [json.loads(part.tobytes()) for part in torch.stack(parts).cpu().numpy()]


def largest(number: int) -> int:
    """Return the largest of the ranks' numbers, which must fit into 32 bits."""
    if not process_group():
        return number
    tensor = torch.tensor([number], dtype=torch.int32, device=_device())
    distributed.all_reduce(tensor, distributed.ReduceOp.MAX)
    return int(tensor)


def together(work: Callable[[], Value]) -> Value:
    """Do what may fail on some ranks only. Then it fails on all, and none is left waiting in a collective."""
    failure = None
    try:
        result = work()
    except TTSStreamError as error:
        kind = next(number for number, shared in enumerate(SHARED_ERRORS) if isinstance(error, shared))
        failure = kind, message_of(error)
    if failures := [each for each in gather(failure) if each]:
        kind, message = failures[0]
        raise SHARED_ERRORS[kind](message)
    return result


def share(read: Callable[[], bytes]) -> bytes:
    """Return what rank 0 reads, so that all start from the same file, and only one needs to reach it."""
    if not process_group():
        return read()
    rank = distributed.get_rank()
    content = together(read if rank == 0 else bytes)
    size, parts = gather(len(content))[0], []
    for start in range(0, size, BROADCAST_BYTES):
        count = min(BROADCAST_BYTES, size - start)
        part = _as_tensor(bytearray(content[start : start + count] if rank == 0 else count)).to(_device())
        distributed.broadcast(part, 0)
        if rank != 0:
            parts.append(part.cpu().numpy().tobytes())
    return content if rank == 0 else b"".join(parts)


def _as_tensor(content: bytearray) -> torch.Tensor:
    return torch.frombuffer(content, dtype=torch.int8)


def _device() -> torch.device:
    """Return the CPU if the process group can send from there, and else this rank's current accelerator."""
    kinds = [pair.partition(":")[0] for pair in distributed.get_backend_config().split(",")]  # as in "cuda:nccl"
    return torch.device("cpu" if "cpu" in kinds else kinds[0])
