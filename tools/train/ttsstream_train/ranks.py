"""This process's device, and how the ranks stay in agreement."""

import json
import os
import re
import resource
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from itertools import count
from typing import Any, TypeVar

import torch
from torch import distributed

from ttsstream import DataError, SettingsError
from ttsstream.cli import console
from ttsstream.errors import TTSStreamError, message_of
from ttsstream_train.devices import take_device
from ttsstream_train.exits import InterruptedRunError, stopping_at_once
from ttsstream_train.launch import RESTARTS

BACKENDS = {"cuda": "nccl", "npu": "hccl", "cpu": "gloo"}
SILENCE = timedelta(minutes=10)  # after which a peer counts as lost
MET = "ttsstream/met"  # in the first node's store, once all ranks have joined there
LOST = ("gloo/transport", "ncclRemoteError", "HCCL_E_REMOTE")  # in plain RuntimeErrors
STORE_LOST = ("Socket Timeout", "Connection reset", "Broken pipe", "Timed out")  # likewise, before torch 2.2
Value = TypeVar("Value")
# Kept until the exit. If DDP frees gloo's group, it joins threads under the GIL, which the last collective's may need.
_groups: list[object] = []


@dataclass(frozen=True)
class Ranks:
    """This rank's way to the others. Every rank must call `gather`, `together` and `share` at the same places."""

    device: torch.device
    rank: int
    world_size: int

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def say(self, message: str) -> None:
        if self.leads:
            console.say(message)

    def warn(self, message: str) -> None:
        self.say(f"warning: {message}")

    def gather(self, value: Value) -> list[Value]:
        """Return each rank's value, which travels as JSON."""
        if self.world_size == 1:
            return [value]
        text = json.dumps(value).encode()
        size = torch.tensor([len(text)], dtype=torch.int32, device=self.device)
        distributed.all_reduce(size, distributed.ReduceOp.MAX)
        own = self._tensor(text.ljust(int(size)))
        parts = [torch.empty_like(own) for _ in range(self.world_size)]
        distributed.all_gather(parts, own)
        return [json.loads(part.tobytes()) for part in torch.stack(parts).cpu().numpy()]

    def together(self, work: Callable[[], Value]) -> Value:
        """Do what may fail on some ranks only. Then it fails on all, and none is left waiting in a collective."""
        failure = None
        try:
            result = work()
        except TTSStreamError as error:
            failure = isinstance(error, SettingsError), message_of(error)
        if failures := [each for each in self.gather(failure) if each]:
            about_settings, message = failures[0]
            raise (SettingsError if about_settings else DataError)(message)
        return result

    def share(self, read: Callable[[], bytes]) -> bytes:
        """Return what rank 0 reads, so that all start from the same file, and only one needs to reach it."""
        content = self.together(read if self.leads else bytes)
        size = self.gather(len(content))[0]
        if self.world_size == 1 or not size:
            return content
        tensor = self._tensor(content.ljust(size))
        distributed.broadcast(tensor, 0)
        return tensor.cpu().numpy().tobytes()

    def peak_memory(self) -> dict[str, int]:
        """Return this process's peaks in bytes, without its loader's workers."""
        host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        device = 0 if self.device.type == "cpu" else getattr(torch, self.device.type).max_memory_allocated()
        return {"host": host, "device": device}

    def _tensor(self, content: bytes) -> torch.Tensor:
        return torch.frombuffer(bytearray(content), dtype=torch.int8).to(self.device)


@contextmanager
def join_ranks(kind: str) -> Iterator[Ranks]:
    """Take a device, and join the process group that torchrun describes, if any."""
    device = take_device(kind, int(os.environ.get("LOCAL_RANK", 0)), int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Ranks(device, 0, 1)
        return
    with noticing_lost_peers():
        try:
            with stopping_at_once(), rendezvous():
                distributed.init_process_group(BACKENDS[device.type], timeout=SILENCE)
                _groups.append(distributed.group.WORLD)
                ranks = Ranks(device, distributed.get_rank(), distributed.get_world_size())
                ranks.gather(None)  # an accelerator's group waits for its peers only now
            if ranks.leads and int(os.environ.get(RESTARTS, 0)):
                _store(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])).add(MET, 1)
            yield ranks
        except BaseException:
            # An accelerator's group would wait for peers that are stuck or gone.
            if device.type == "cpu" and distributed.is_initialized():
                distributed.destroy_process_group()
            raise
        distributed.destroy_process_group()


def wait_for_new_rendezvous(address: str, port: int) -> None:
    """Wait until the first node has given up its earlier ranks, whose store would give out stale addresses."""
    for seconds in count():
        if not _store(address, port).add(MET, 0):
            return
        if seconds % 60 == 0:
            console.say(f"Waiting for {address} to give up its earlier ranks.")
        time.sleep(1)


def _store(address: str, port: int) -> Any:
    return distributed.TCPStore(address, port, timeout=SILENCE)  # type: ignore[attr-defined]


@contextmanager
def rendezvous() -> Iterator[None]:
    """Treat any fault of a connection as a lost peer, while the nodes look for each other."""
    try:
        with noticing_lost_peers():
            yield
    except (RuntimeError, TimeoutError) as error:
        if isinstance(error, TimeoutError) or any(sign in str(error) for sign in STORE_LOST):
            raise _lost(error) from None
        raise


@contextmanager
def noticing_lost_peers() -> Iterator[None]:
    """Turn torch's errors about a lost peer or a taken port into ours."""
    try:
        yield
    except RuntimeError as error:
        if re.search("server socket has failed.*address already in use", str(error), re.IGNORECASE):
            raise SettingsError(
                "The port where the nodes meet is taken on the first one. Set PET_MASTER_PORT to a free port on all. "
                + str(error).splitlines()[0]
            ) from None
        by_name = type(error).__name__ in ("DistNetworkError", "DistStoreError")  # torch 2.1 has neither
        if by_name or any(sign in str(error) for sign in LOST):
            raise _lost(error) from None
        raise


def _lost(error: Exception) -> InterruptedRunError:
    return InterruptedRunError(f"Lost touch with another rank: {str(error).splitlines()[0]}")
