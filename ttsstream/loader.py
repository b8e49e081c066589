"""TTSLoader: a DataLoader that counts the batches that the trainer took, and so can save its place."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.utils.data import DataLoader

from ttsstream.dataset import TTSDataset
from ttsstream.errors import SettingsError
from ttsstream.plan.options import whole_number
from ttsstream.plan.state import Position


class _Progress:
    """The loader's place. It stands in as `loader.sampler`, because trainers call `set_epoch` there."""

    def __init__(self, data: TTSDataset) -> None:
        self._data, self._epochs_set = data, data._epochs_set
        self._relaid_epoch: int | None = None  # an epoch that was resumed on another layout
        self.move_to(data._position)

    def move_to(self, position: Position) -> None:
        self.start = position  # where the next iteration begins
        self.reached = position  # after the last batch that was handed out

    def restore(self, state: Mapping[str, Any]) -> None:
        self._epochs_set, position = self._data._epochs_set, self._data._restore(state)
        self._relaid_epoch = position.epoch if position.step and self._data._plan.adopt(position) != position else None
        self.move_to(position)

    def set_epoch(self, epoch: int) -> None:
        epoch = whole_number("epoch", epoch, least=0)
        if self._relaid_epoch == self.reached.epoch != epoch:
            warnings.warn(
                f"Epoch {self._relaid_epoch} was resumed on another layout and left before its end, so some of its "
                "utterances were not seen. Lightning does that when a rank has fewer batches in an epoch than before: "
                "keep batch_size × world_size, or change it at the end of an epoch.",
                stacklevel=3,
            )
        self._epochs_set = self._data._epochs_set
        self.move_to(self.start if epoch == self.start.epoch else self._data._plan.at_epoch(self.start, epoch))

    def follow_dataset(self) -> None:
        if self._epochs_set != self._data._epochs_set:
            self.set_epoch(self._data._position.epoch)

    def __iter__(self) -> Iterator[None]:
        while True:  # what DataLoader expects from the sampler of an iterable dataset
            yield None


class TTSLoader(DataLoader[dict[str, Any]]):
    """A DataLoader over a TTSDataset that moves from epoch to epoch by itself, and resumes on any layout.

    It takes DataLoader's keyword arguments, except those that choose or order the batches.
    """

    dataset: TTSDataset

    def __init__(self, dataset: TTSDataset, *, num_workers: int = 0, **options: Any) -> None:
        if not isinstance(dataset, TTSDataset):
            raise SettingsError(f"TTSLoader needs a TTSDataset, not {dataset!r:.80}. Pass TTSDataset(url, ...).")
        for name in ("batch_size", "shuffle", "drop_last", "batch_sampler"):
            if options.pop(name, None):
                raise SettingsError(f"TTSLoader takes no {name}: the TTSDataset plans the batches. Set it up there.")
        if not options.get("in_order", True):
            raise SettingsError("TTSLoader counts batches in their planned order. Leave in_order=False out.")
        options["collate_fn"] = options.get("collate_fn") or dict
        # With a generator of its own, starting an iteration does not draw from the trainer's.
        options["generator"] = options.get("generator") or torch.Generator()
        super().__init__(dataset, batch_size=None, num_workers=num_workers, **options)
        self._progress = self.__dict__["sampler"] = _Progress(dataset)  # DataLoader forbids a plain assignment
        self._workers_have: object = None

    @property
    def epoch(self) -> int:
        """The epoch that the next batch belongs to."""
        self._progress.follow_dataset()
        return self._progress.reached.epoch

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of an epoch. Setting the current epoch keeps a restored position."""
        self._progress.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Return the place after the last batch that was handed out: plain JSON, the same on every rank."""
        self._progress.follow_dataset()
        return self.dataset._save(self._progress.reached)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._progress.restore(state)

    def __iter__(self) -> Iterator[dict[str, Any]]:  # type: ignore[override]
        # As a generator this starts at the first `next()`: Lightning calls `iter()` before it sets the epoch.
        data, progress = self.dataset, self._progress
        progress.follow_dataset()
        start = data._plan.adopt(progress.start)
        count = data._plan.batches_left(start)
        # Looking at one batch is common, and so is a cut-off validation; neither deserves a warning.
        if data._plan.options.shuffle and progress.reached not in (progress.start, data._plan.after(start, 1)):
            warnings.warn(
                f"Epoch {start.epoch} was left unfinished, and now starts again with the same batches. "
                "Call set_epoch for a new order, or make shorter epochs with Sampling(steps_per_epoch=N).",
                stacklevel=2,
            )
        progress.move_to(start)
        if self._workers_have is not data._shared:  # persistent workers may hold another version or world size
            self._iterator, self._workers_have = None, data._shared
        with data._starting_at(start):
            batches = super().__iter__()
        for taken, batch in enumerate(batches, 1):
            progress.reached = data._plan.after(start, taken)
            if taken == count:  # now, because Lightning stops at len() and never exhausts the iterator
                progress.move_to(data._plan.at_epoch(start, start.epoch + 1))
            yield batch
        if not count:
            progress.move_to(data._plan.at_epoch(start, start.epoch + 1))
