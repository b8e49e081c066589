"""What the workers of a stock WebDataset pipeline remember together: their passes, and the labels that came."""

from typing import Any

import torch

from ttsstream.plan.hashing import key_of

COUNTERS = 2**20  # 4 MB. Keys that share a counter only make it rise faster, which still gives new draws
LABELS = ("speaker", "voice", "language")
NOT_SET = -1


class StreamMemory:
    """Lies in shared memory, so that it outlasts workers that are started anew for each epoch."""

    def __init__(self) -> None:
        self._sightings = torch.zeros(COUNTERS, dtype=torch.int32).share_memory_()
        self._epoch = torch.full([1], NOT_SET).share_memory_()
        self._first_names = torch.full([len(LABELS)], NOT_SET).share_memory_()  # as hashes

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update({name: memory.share_memory_() for name, memory in state.items()})  # a copy unshares them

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
        names, place, own = self._first_names.numpy(), LABELS.index(label), key_of(name) % 2**63
        if names[place] == NOT_SET:
            names[place] = own
        return bool(names[place] == own)
