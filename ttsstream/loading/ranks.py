"""Which rank this process is, and of how many."""

import os

import torch.distributed

from ttsstream.plan.options import whole_number


def process_group() -> tuple[int, int] | None:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return None


def rank_and_world_size(rank: int | None, world_size: int | None) -> tuple[int | None, int]:
    """The rank is None if only a world size is known so far."""
    found = process_group()
    if found is None and {"RANK", "WORLD_SIZE"} <= os.environ.keys():
        found = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    if world_size is None:
        world_size = found[1] if found else 1
    world_size = whole_number("world_size", world_size)
    if rank is None:
        rank = 0 if world_size == 1 else found[0] if found else None
    if rank is not None:
        rank = whole_number(f"With a world size of {world_size}, rank", rank, least=0, most=world_size - 1)
    return rank, world_size
