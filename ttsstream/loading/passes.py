"""Counts the whole passes of a plain DataLoader, whose workers are told nothing of earlier passes or of each other."""

from enum import IntEnum
from typing import NamedTuple

import torch

from ttsstream.loading.sharing import SharedTensors

MOST_WORKERS = 255
EPOCHS = 2**30  # with the other fields, that leaves 22 bits of a record for the pass's number


class Stage(IntEnum):
    """How far a worker has come in a pass."""

    BEGUN = 0
    USED = 1  # for more than a look at a batch
    FINISHED = 2


class Pass(NamedTuple):
    """One worker's part in one pass. It is stored as one integer, so that no reader sees half of a write."""

    number: int  # from 1. It is 0 where there has been none
    epoch: int
    workers: int
    stage: Stage
    follows_a_left_one: bool = False  # the pass before was left half used

    def pack(self) -> int:
        value = (self.number * EPOCHS + self.epoch) * (MOST_WORKERS + 1) + self.workers
        return (value * 4 + self.stage) * 2 + self.follows_a_left_one

    @classmethod
    def unpack(cls, value: int) -> "Pass":
        value, follows_a_left_one = divmod(value, 2)
        value, stage = divmod(value, 4)
        value, workers = divmod(value, MOST_WORKERS + 1)
        number, epoch = divmod(value, EPOCHS)
        return cls(number, epoch, workers, Stage(stage), bool(follows_a_left_one))


NO_PASS = Pass(0, 0, 0, Stage.BEGUN)


class Passes(SharedTensors):
    """The latest pass of each worker since `set_epoch`, in shared memory. Each worker writes only its own record.

    A pass is whole once every worker has made its last batch. All workers of a pass get the same epoch, because a
    pass cannot become whole before the last of them has joined it.

    A pass that is left half used is given again. If the next is left too, the trainer must be ending every epoch early,
    so that one counts as whole.
    """

    def __init__(self) -> None:
        self._memory = torch.zeros(MOST_WORKERS, dtype=torch.int64).share_memory_()
        self._epochs_set = torch.zeros((), dtype=torch.int64).share_memory_()

    def forget(self, epochs_set: int) -> None:
        self._epochs_set.fill_(epochs_set)
        self._memory.zero_()

    def join(self, worker: int, workers: int, first_epoch: int, epochs_set: int) -> tuple[Pass, bool]:
        """Begin a worker's part of a pass. Return its record, and whether it repeats a pass that was left half used."""
        if epochs_set != int(self._epochs_set):  # a slow worker of a pass that was left before `set_epoch`
            return Pass(0, first_epoch, workers, Stage.BEGUN), False
        records = [Pass.unpack(value) if value else NO_PASS for value in self._memory.tolist()]
        latest = max(records)
        members = [record for record in records if record.number == latest.number]
        repeats = False
        if not latest.number:
            own = Pass(1, first_epoch, workers, Stage.BEGUN)
        elif records[worker].number != latest.number and latest.workers == workers:  # another worker has begun it
            own = latest._replace(stage=Stage.BEGUN)
        else:
            all_joined = len(members) == latest.workers
            is_whole = all_joined and all(each.stage == Stage.FINISHED for each in members)
            was_left = not is_whole and any(each.stage == Stage.USED for each in members)
            moves_on = is_whole or (all_joined and was_left and latest.follows_a_left_one)
            repeats = was_left and not moves_on
            own = Pass(latest.number + 1, latest.epoch + moves_on, workers, Stage.BEGUN, was_left)
        self._memory[worker] = own.pack()
        return own, repeats

    def replace(self, worker: int, old: Pass, new: Pass) -> Pass:
        """Record a worker's progress, unless a later pass or `set_epoch` has come since `old`. Return `new`."""
        if int(self._memory[worker]) == old.pack():
            self._memory[worker] = new.pack()
        return new
