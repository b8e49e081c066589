"""Which rank this process is, and of how many."""

import os

import torch.distributed

from ttsstream.plan.options import whole_number


def process_group() -> tuple[int, int] | None:
    """Return the rank and the world size, if torch.distributed has started."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return None


def rank_and_world_size(rank: int | None, world_size: int | None) -> tuple[int | None, int]:
    """Fill in what is not given, from the process group or torchrun's environment. The rank may stay unknown."""
    found = process_group()
    if found is None and {"RANK", "WORLD_SIZE"} <= os.environ.keys():
        found = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    if world_size is None:
        world_size = found[1] if found else 1
    world_size = whole_number("world_size", world_size)
    if rank is None and world_size == 1:
        rank = 0
    elif rank is None and found:
        rank = found[0]
    if rank is not None:
        rank = whole_number(f"With a world size of {world_size}, rank", rank, least=0, most=world_size - 1)
    return rank, world_size
