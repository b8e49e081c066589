"""What a loader finds out about the trainer around it: its rank, and from the call stack what it is used for."""

import inspect
import os
from collections.abc import Collection
from typing import Any

import torch.distributed

from ttsstream.errors import SettingsError, counted
from ttsstream.plan.options import whole_number

HUGGING_FACE = ("accelerate", "transformers")
SHARDERS = ("IterableDatasetShard", "DataLoaderDispatcher")  # each hands every process a part of what it is given
GIVE_BOTH = (
    "Give both rank and world_size, or neither. Under tensor or pipeline parallelism they are those of the "
    "data-parallel group, so that the processes of one model get the same batches."
)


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
    has_own_size = world_size is not None
    if world_size is None:
        world_size = found[1] if found else 1
    world_size = whole_number("world_size", world_size)
    if rank is None and world_size == 1:
        rank = 0
    elif rank is None and found:
        if world_size != found[1]:  # only the user knows which processes share a batch
            raise SettingsError(
                f"world_size is {world_size}, but the job has {counted(found[1], 'process', 'processes')}. {GIVE_BOTH}"
            )
        rank = found[0]
    if rank is not None:
        rank = whole_number(f"With a world size of {world_size}, rank", rank, least=0, most=world_size - 1)
    if found and not has_own_size and rank != found[0]:  # some ranks' batches would reach no process
        raise SettingsError(f"rank is {rank}, but this is process {found[0]} of the job's {found[1]}. {GIVE_BOTH}")
    return rank, world_size


def calling_object(packages: Collection[str], class_names: Collection[str]) -> Any:
    """Return the nearest caller that is a method's `self` of such a class in one of these packages, or None."""
    frame = inspect.currentframe()
    while frame is not None:
        if str(frame.f_globals.get("__name__")).partition(".")[0] in packages:
            owner = frame.f_locals.get("self")
            if any(kind.__name__ in class_names for kind in type(owner).__mro__):
                return owner
        frame = frame.f_back
    return None


def refuse_second_sharding(world_size: int) -> None:
    """Refuse a caller that would divide one rank's batches among the ranks again, and so drop most of the data."""
    sharder = calling_object(HUGGING_FACE, SHARDERS) if world_size > 1 else None
    if sharder is not None and getattr(sharder, "state", sharder).num_processes > 1:
        raise SettingsError(
            "Hugging Face's Trainer, or Accelerate's prepare(), would shard this TTSDataset among the processes. It "
            "gives each rank its own batches already, so most of the data would be dropped. Use "
            "ttsstream.hf.Trainer, or with Accelerate a TTSLoader that is not prepared."
        )


def lightning_epoch_length() -> float | None:
    """Return how many batches make an epoch for Lightning's training loop, or None if that loop is not the caller."""
    trainer = calling_object(("lightning", "pytorch_lightning"), ["Trainer"])
    return trainer.num_training_batches if trainer is not None and trainer.training else None


def refuse_skipping_batches() -> None:
    """Refuse Accelerate's `skip_first_batches`, which iterates a TTSLoader's dataset without that loader's place."""
    if calling_object(HUGGING_FACE, ["SkipDataLoader"]) is not None:
        raise SettingsError(
            "skip_first_batches would read this TTSLoader's dataset from the wrong epoch. Leave it out: after "
            "load_state_dict, or Accelerate's load_state, the loader goes on from its next batch by itself. In place "
            "of Hugging Face's Trainer, use ttsstream.hf.Trainer."
        )
