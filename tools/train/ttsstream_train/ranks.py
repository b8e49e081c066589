"""This process's device, and its place among the ranks."""

import os
import resource
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import distributed

from ttsstream.cli import console
from ttsstream.launch.peers import SILENCE, noticing_lost_peers, rendezvous
from ttsstream.runs.ranks import gather
from ttsstream.runs.signals import stopping_at_once
from ttsstream_train.devices import take_device

BACKENDS = {"cuda": "nccl", "npu": "hccl", "cpu": "gloo"}
# Kept until the exit. If DDP frees gloo's group, it joins threads under the GIL, which the last collective's may need.
_groups: list[object] = []


@dataclass(frozen=True)
class Ranks:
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

    def peak_memory(self) -> dict[str, int]:
        """Return this process's peaks in bytes, without its loader's workers."""
        host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        device = 0 if self.device.type == "cpu" else getattr(torch, self.device.type).max_memory_allocated()
        return {"host": host, "device": device}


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
                gather(None)  # an accelerator's group waits for its peers only now
            yield Ranks(device, distributed.get_rank(), distributed.get_world_size())
        except BaseException:
            # An accelerator's group would wait for peers that are stuck or gone.
            if device.type == "cpu" and distributed.is_initialized():
                distributed.destroy_process_group()
            raise
        distributed.destroy_process_group()
