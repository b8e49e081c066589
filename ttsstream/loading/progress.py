"""Progress: a TTSLoader's place in its epochs, and how loops, states and trainers move it."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from ttsstream.errors import StateError
from ttsstream.loading.reader import Reader
from ttsstream.loading.trainers import lightning_epoch_length
from ttsstream.plan.options import whole_number
from ttsstream.plan.state import Position


class Progress:
    """The loader's place. It stands in as `loader.sampler`, because trainers call `set_epoch` there."""

    _entry: Position  # where this epoch was entered, and where setting it again goes back to
    _start: Position  # where the next iteration begins
    reached: Position  # after the last batch that was handed out

    def __init__(self, reader: Reader) -> None:
        self._reader, self._epochs_set = reader, reader.epochs_set
        self._restored: Position | None = None  # windows count from it, whichever epoch is set
        self._resuming = False  # until the restored epoch is finished, or given up
        self._is_fresh_from_a_state = False  # Lightning has not set an epoch since
        self._lightnings_epoch: int | None = None  # the last that it has set
        self.running_loops = 0
        self._length: float | None = None  # of the epoch that Lightning is about to start
        self.generation = 0  # changes when running iterators must not go on
        self._move_to(reader.position)

    def restore(self, state: Mapping[str, Any]) -> None:
        """Go to the position of a saved state."""
        self._restored, self._resuming = self._reader.restore(state), True
        self._epochs_set, self._is_fresh_from_a_state = self._reader.epochs_set, True
        self.generation += 1
        self._move_to(self._restored)

    def set_epoch(self, epoch: int) -> None:
        """Go to the epoch that a trainer sets on the loader's sampler.

        Lightning counts an epoch as done when `max_steps` has cut it short, or when a resume has changed its length. So
        after a resume, and from one of Lightning's epochs to the next, the loader goes on by its own count. It ends
        each epoch where Lightning's limit on batches would.
        """
        self._length = length = lightning_epoch_length()
        if length is None:
            self.choose_epoch(epoch)
            return
        if self._is_fresh_from_a_state:
            self._move_to(self._start)  # a look at a batch has not moved that
        elif self._lightnings_epoch is not None and epoch > self._lightnings_epoch:
            self._move_to(self.reached)
        else:
            self.choose_epoch(epoch)
        self._is_fresh_from_a_state, self._lightnings_epoch = False, epoch
        if length < self._reader.plan.batches_per_epoch and self._batches_before(self._start) >= length:
            self.finish(self._start)

    def choose_epoch(self, epoch: int) -> None:
        """Go to the start of an epoch, or to the restored position if it lies in that epoch."""
        epoch = whole_number("epoch", epoch, least=0)
        self._epochs_set = self._reader.epochs_set
        if epoch == self._entry.epoch:
            self._start = self._entry
            if not self.running_loops:  # inside a loop, the state goes on counting that loop's batches
                self.reached = self._entry
        elif self._restored and self._resuming and epoch == self._restored.epoch:
            self._move_to(self._restored)
        else:
            self._move_to(self._reader.plan.at_epoch(self._restored or self._start, epoch))

    def begin(self) -> tuple[Position, int]:
        """Return where a loop starts and how many batches it has.

        Raises:
            StateError: The trainer has set an epoch before the one that a state was restored to.
        """
        self.follow_dataset()
        plan, restored = self._reader.plan, self._restored
        start = plan.adopt(self._start)
        if restored and self._resuming and start.epoch != restored.epoch:
            if plan.options.shuffle:
                _check_jump(restored, start.epoch)
            self._resuming = False
        if self._resuming:
            self._restored = self._entry = plan.adopt(self._entry)
        else:
            self._restored = start if start.origin else None
        self._start = self.reached = start
        total, length, self._length = plan.batches_left(start), self._length, None
        if length is not None and length < plan.batches_per_epoch:
            total = min(total, int(length) - self._batches_before(start))
        return start, max(total, 0)

    def count(self, start: Position, taken: int, total: int) -> None:
        """Note that a loop which began at `start` is handed the `taken`th of its `total` batches."""
        plan = self._reader.plan
        self.reached = plan.after(start, taken)
        is_a_look = taken == 1 and (total > 1 or (start.step, start.micro_step) != (0, 0))
        if taken == total and is_a_look:  # the next loop gets this batch again, unless this one asks for more
            self._resuming, self.reached = False, plan.at_epoch(start, start.epoch + 1)
        elif taken == total:  # now, because Lightning stops at len() and never exhausts the iterator
            self.finish(start)
        elif plan.options.shuffle and not is_a_look and self._entry.epoch == start.epoch:
            self._start = self.reached

    def finish(self, start: Position) -> None:
        """Move on to the epoch after the one that `start` lies in."""
        self._resuming = False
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
