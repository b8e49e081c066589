"""Iteration: one worker's share of an epoch, as `iter(dataset)` returns it."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from torch.utils.data import get_worker_info

from ttsstream.errors import SettingsError, StateError
from ttsstream.loading.passes import Pass, Stage
from ttsstream.loading.reader import Reader
from ttsstream.plan.state import Position

PREFETCHED = 2  # batches that a DataLoader asks of each worker ahead of the trainer, by default


class Iteration(Iterator[Any]):
    """One worker's share of an epoch. Its state is for torchdata's StatefulDataLoader, which asks each worker.

    Under a TTSLoader it starts where the loader says. Otherwise a shuffled dataset's epoch is the one that was set,
    plus the whole passes since.
    """

    def __init__(self, reader: Reader) -> None:
        worker = get_worker_info()
        self._worker, self._workers = (worker.id, worker.num_workers) if worker else (0, 1)
        self._made_for_a_look = 1 + (PREFETCHED * worker.num_workers if worker else 0)  # by all workers together
        self._reader, self._taken, self._count = reader, 0, 0
        self._batches: Iterator[Any] | None = None
        is_reused = reader.is_reused_worker
        start, self._epochs_set = reader.start_of_iteration(in_worker=worker is not None)
        self._start, self._first_epoch = reader.plan.adopt(start), start.epoch
        self._counts_passes = reader.plan.options.shuffle and not reader.by_loader
        self._pass: Pass | None = None
        self._is_repeat = False  # of an epoch that several ranks have finished
        self._was_left = False  # half used, by the pass before
        # A new worker joins now, since it may be stopped before its first batch. A reused one waits for that batch,
        # which a DataLoader asks for only once all its workers are done with the pass before.
        if not is_reused:
            self._join_pass()

    def __next__(self) -> Any:
        if self._batches is None:
            self._batches = self._start_batches()
        self._refuse_repeated_epoch()
        if self._next_batch_number() >= self._count:
            self._record(Stage.FINISHED)
        number, batch = self._next_batch_number(), next(self._batches)
        self._taken += 1
        if self._next_batch_number() >= self._count:  # now, because a trainer may stop at len() and never ask for more
            self._record(Stage.FINISHED)
        elif number >= self._made_for_a_look:
            self._record(Stage.USED)
        return batch

    def state_dict(self) -> dict[str, Any]:
        self._join_pass()
        return {"start": self._reader.save(self._start), "taken": self._taken}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on where a StatefulDataLoader saved this worker's state."""
        self._join_pass()
        start = self._reader.restore(state["start"], may_reopen=False)  # a worker could not take its parent along
        starts_afresh = start.sizing is None
        if not starts_afresh and self._reader.plan.adopt(start) != start:
            raise StateError(
                "A StatefulDataLoader can only resume with the batch size, accumulation and world size that it was "
                "saved with. Use those, or save and resume with TTSLoader, which can change them."
            )
        self._start, self._taken = self._reader.plan.adopt(start), 0 if starts_afresh else state["taken"]
        self._batches, self._is_repeat, self._was_left = None, False, False
        if self._pass:
            self._pass = self._reader.passes.replace(self._worker, self._pass, self._pass._replace(epoch=start.epoch))
        if self._next_batch_number() >= self._reader.plan.batches_left(
            self._start
        ):  # torchdata may never ask it for a batch
            self._record(Stage.FINISHED)

    def _start_batches(self) -> Iterator[Any]:
        self._join_pass()
        batches = self._reader.batches(self._start, self._next_batch_number(), self._workers)
        self._count = self._reader.plan.batches_left(self._start)
        if self._was_left:
            warnings.warn(
                f"This TTSDataset was left in the middle, and is giving epoch {self._start.epoch} again, in the "
                "same order. Call its set_epoch(epoch) before each epoch, or use TTSLoader, which goes on.",
                stacklevel=3,
            )
        return batches

    def _refuse_repeated_epoch(self) -> None:
        # A look at the first batch stays harmless. A DataLoader raises a worker's error only in that batch's turn.
        if self._is_repeat and (self._next_batch_number() > 0 or self._count == 1):
            raise SettingsError(
                f"This TTSDataset has already given epoch {self._first_epoch}, and set_epoch was not called since. On "
                "several ranks it cannot move on by itself, or one rank's extra pass would put it into another epoch. "
                "Call its set_epoch(epoch) before each epoch on every rank, or use TTSLoader."
            )

    def _next_batch_number(self) -> int:
        """Return the place of this worker's next batch among those of its rank."""
        return self._worker + self._taken * self._workers

    def _join_pass(self) -> None:
        """Find out which epoch this pass gives, once, unless a TTSLoader has said so."""
        if self._pass or not self._counts_passes:
            return
        passes, plan = self._reader.passes, self._reader.plan
        self._pass, self._was_left = passes.join(self._worker, self._workers, self._first_epoch, self._epochs_set)
        if plan.options.world_size > 1:
            self._is_repeat = self._pass.epoch != self._first_epoch
        else:
            self._start = plan.adopt(Position(epoch=self._pass.epoch))

    def _record(self, stage: Stage) -> None:
        """Tell the other workers how far this one has come."""
        if self._pass and self._pass.stage != stage:
            self._pass = self._reader.passes.replace(self._worker, self._pass, self._pass._replace(stage=stage))
