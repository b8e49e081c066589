"""Progress: a TTSLoader's place in its epochs, and how loops, states and trainers move it."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ttsstream.errors import StateError
from ttsstream.loading.reader import Reader
from ttsstream.loading.trainers import lightning_epoch_length
from ttsstream.plan.options import whole_number
from ttsstream.plan.state import Position


@dataclass
class _LightningEpochs:
    """What Lightning's training loop has told the loader."""

    last_set: int | None = None  # by Lightning's count, which may be ahead of the loader's
    follows_restore: bool = False  # a state was restored, and Lightning has not set an epoch since
    next_length: float | None = None  # its limit on the batches of the epoch that it is about to start


class Progress:
    """The loader's place. It stands in as `loader.sampler`, because trainers call `set_epoch` there.

    A loop calls `begin`, then `count` for each batch, and `end_loop` if it runs to its end. The place is three
    positions, which are equal at the start of an epoch and after a restore. They part while a loop runs, because a
    state must count each batch, whereas a look at a single batch must not move the next loop.
    """

    _entry: Position  # where this epoch was entered, and where setting it again goes back to
    _start: Position  # where the next loop begins
    reached: Position  # after the last batch that was handed out. This is what a state saves

    def __init__(self, reader: Reader) -> None:
        self._reader, self._epochs_set = reader, reader.epochs_set
        self._restored: Position | None = None  # a state's position, until its epoch is finished or given up
        # Under steps_per_epoch, an epoch goes on where the last one ended, which depends on earlier batch sizes.
        # This position remembers those, whichever epochs are set in between.
        self._anchor: Position | None = None
        self._lightning = _LightningEpochs()
        self.running_loops = 0
        self.generation = 0  # changes when running iterators must not go on
        self._move_to(reader.position)

    def restore(self, state: Mapping[str, Any]) -> None:
        """Go to the position of a saved state."""
        self._restored = self._anchor = self._reader.restore(state)
        self._epochs_set = self._reader.epochs_set
        self._lightning.follows_restore = True
        self.generation += 1
        self._move_to(self._restored)

    def set_epoch(self, epoch: int) -> None:
        """Go to the epoch that a trainer sets on the loader's sampler."""
        length = lightning_epoch_length()
        self._lightning.next_length = length
        if length is None:
            self.choose_epoch(epoch)
        else:
            self._follow_lightning(epoch, length)

    def _follow_lightning(self, epoch: int, length: float) -> None:
        """Prepare for one of Lightning's epochs, which has at most `length` batches.

        Lightning counts an epoch as done when `max_steps` has cut it short, or when a resume has changed its length. So
        after a resume, and from one of Lightning's epochs to the next, the loader goes on by its own count.
        """
        lightning = self._lightning
        if lightning.follows_restore:
            self._move_to(self._start)  # a look at a batch has not moved that
        elif lightning.last_set is not None and epoch > lightning.last_set:
            self._move_to(self.reached)
        else:
            self.choose_epoch(epoch)
        lightning.follows_restore, lightning.last_set = False, epoch

        is_limited = length < self._reader.plan.batches_per_epoch
        if is_limited and self._batches_before(self._start) >= length:
            self.finish(self._start)

    def choose_epoch(self, epoch: int) -> None:
        """Go to the start of an epoch, or to the restored position if it lies in that epoch."""
        epoch = whole_number("epoch", epoch, least=0)
        self._epochs_set = self._reader.epochs_set
        if epoch == self._entry.epoch:
            self._start = self._entry
            if not self.running_loops:  # inside a loop, the state goes on counting that loop's batches
                self.reached = self._entry
        elif self._restored and epoch == self._restored.epoch:
            self._move_to(self._restored)
        else:
            self._move_to(self._reader.plan.at_epoch(self._anchor or self._start, epoch))

    def begin(self) -> tuple[Position, int]:
        """Return where a loop starts and how many batches it has.

        Raises:
            StateError: The trainer has set an epoch before the one that a state was restored to.
        """
        self.follow_dataset()
        plan = self._reader.plan
        start = plan.adopt(self._start)  # in this run's batch size and topology
        if self._restored and start.epoch != self._restored.epoch:  # the trainer gives the restored epoch up
            if plan.options.shuffle:
                _check_jump(self._restored, start.epoch)
            self._restored = None

        if self._restored:
            # The restored epoch was entered at the state's position, so `_entry` is that position. It is translated
            # once, for all three, so that setting the epoch again leads to the same batches.
            self._entry = plan.adopt(self._entry)
            self._restored = self._anchor = self._entry
        else:
            self._anchor = start if start.origin else None  # only a change of batch size gives an origin
        self._start = self.reached = start
        return start, self._count_loops_batches(start)

    def _count_loops_batches(self, start: Position) -> int:
        """Return the batches from `start` to the epoch's end, or to Lightning's limit, which holds for one loop."""
        plan, limit = self._reader.plan, self._lightning.next_length
        self._lightning.next_length = None
        total = plan.batches_left(start)
        if limit is not None and limit < plan.batches_per_epoch:
            total = min(total, int(limit) - self._batches_before(start))
        return max(total, 0)

    def count(self, start: Position, taken: int, total: int) -> None:
        """Note that a loop which began at `start` is handed the `taken`th of its `total` batches."""
        plan = self._reader.plan
        self.reached = plan.after(start, taken)
        # `next(iter(loader))` is a look, which the next loop gets again. A whole epoch of one batch is no look.
        is_whole_epoch = total == 1 and (start.step, start.micro_step) == (0, 0)
        may_be_a_look = taken == 1 and not is_whole_epoch
        if taken == total and may_be_a_look:  # only the state moves on. `end_loop` tells if it was more than a look
            self._restored = None
            self.reached = plan.at_epoch(start, start.epoch + 1)
        elif taken == total:  # now, because Lightning stops at len() and never exhausts the iterator
            self.finish(start)
        elif plan.options.shuffle and not may_be_a_look and self._entry.epoch == start.epoch:
            self._start = self.reached  # after a `break`, the next loop goes on from here

    def finish(self, start: Position) -> None:
        """Move on to the epoch after the one that `start` lies in."""
        self._restored = None
        self._move_to(self._reader.plan.at_epoch(start, start.epoch + 1))

    def end_loop(self, start: Position) -> None:
        """Note that a loop has asked for more than its last batch."""
        if self._start is start:  # so neither `count` nor the trainer has moved on
            self.finish(start)

    def follow_dataset(self) -> None:
        """Take over an epoch that was set on the dataset, and not on the loader."""
        if self._epochs_set != self._reader.epochs_set:
            self.choose_epoch(self._reader.position.epoch)

    def _batches_before(self, position: Position) -> int:
        return position.step * self._reader.plan.options.accumulation + position.micro_step

    def _move_to(self, position: Position) -> None:
        self._entry = self._start = self.reached = position

    def __iter__(self) -> Iterator[None]:
        while True:  # what DataLoader expects from the sampler of an iterable dataset
            yield None


def _check_jump(restored: Position, epoch: int) -> None:
    """Refuse an epoch before the restored one, and warn of a later one that passes over its rest."""
    place = f"The loader was restored to step {restored.step} of epoch {restored.epoch}"
    if epoch < restored.epoch:
        raise StateError(
            f"{place}, and then set to epoch {epoch}, which would repeat what the run has trained on. Count from "
            "loader.epoch, as in `for epoch in range(loader.epoch, epochs)`, or leave the state out to go back."
        )
    if restored.step:  # a loop that ends each epoch early does this on purpose
        warnings.warn(
            f"{place}, and starts epoch {epoch} without having finished that one, so utterances are passed over. "
            "Unless you mean that, take the epoch from loader.epoch.",
            stacklevel=4,  # the trainer's loop
        )
