"""TTSLoader: a DataLoader that counts the batches that the trainer took, and so can save its place."""

import multiprocessing
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

import torch
from torch.utils.data import DataLoader

from ttsstream.dataset import TTSDataset
from ttsstream.errors import SettingsError, StateError
from ttsstream.layouts.layout import plain
from ttsstream.loading.attention import warn_of_attention_plans
from ttsstream.loading.counts import with_counts
from ttsstream.loading.progress import Progress
from ttsstream.loading.trainers import HUGGING_FACE, calling_object
from ttsstream.loading.transfer import CopyStream, check_device, copy_ahead, device_setter, on_device, pinning_options
from ttsstream.plan.hashing import key_of
from ttsstream.plan.state import Position, decode_state
from ttsstream.runs.signals import are_children_shielded, shield_spawned_worker
from ttsstream.storage.threads import in_background

BACKGROUND_BATCHES = 2
READ_COUNTS = ("bytes", "requests", "retries", "hedges", "cache_hits")
COUNTS = ("batches", "utterances", "frames", *READ_COUNTS, "skips", "failed_augmentations", "self_references")


class TTSLoader(DataLoader[Any]):
    """A PyTorch `DataLoader` for a `TTSDataset` that can save its position and resume from there.

    Save `state_dict()` in your checkpoint, and pass it to `load_state_dict()` to continue with the next batch. The
    resumed run may have another number of ranks and workers.

    One `for` loop over the loader yields one epoch. The loader moves to the next epoch when it yields the last batch,
    so you need not call `set_epoch`. If you leave a loop after two or more batches, the next loop continues from there.
    If you take only one batch, as with `next(iter(loader))`, the next loop yields that batch again, although
    `state_dict()` counts the batch as taken. An unshuffled loader, such as a validation loader, starts from the
    beginning in each loop.

    When you leave a loop, the loader stops its requests, threads and workers. An error or Ctrl-C stops them too.
    Persistent workers stay alive after a `break`. A worker that is waiting for the store gets five seconds to stop. If
    a worker dies, the loop raises a `RuntimeError`, and you can then iterate over the loader again.

    Workers send their batches through shared memory. A worker reuses a batch's memory only when nothing refers to that
    batch any more, so a batch that you keep never changes. Once half of the process's file descriptors are in use, the
    loader copies each batch as it arrives. On Linux, most of the shared memory is outside `/dev/shm`. But your own
    columns and the results of a `collate_fn` do go through `/dev/shm`, so a container's default of 64 MB can be too
    small.

    Args:
        dataset: The `TTSDataset` to load. Set the batch size and the shuffling on the dataset, not on the loader.
        num_workers: The number of worker processes that make batches. With 0, the training process makes them. The
            number of workers changes neither the batches nor their order.
        device: The device to move the batches to, such as "cuda". The loader pins each batch, and copies it while your
            model trains on the previous batch. By default the batches stay on the CPU.
        options: Any other keyword arguments of `DataLoader`, such as `persistent_workers`. Arguments that choose or
            order the batches, such as `batch_size` and `shuffle`, are not allowed.

    Raises:
        SettingsError: An option would change the batches or their order, or torch cannot use the device.

    Example:
        >>> loader = TTSLoader(TTSDataset("data/multi", batch_size=8))
        >>> batch = next(iter(loader))
        >>> state = loader.state_dict()  # save this in your checkpoint
        >>> resumed = TTSLoader(TTSDataset("data/multi", batch_size=8), num_workers=1)
        >>> resumed.load_state_dict(state)
        >>> resumed.batches_left == len(loader) - 1
        True
        >>> len(list(resumed)) == len(loader) - 1  # the rest of the epoch
        True
    """

    dataset: TTSDataset
    use_stateful_dataloader = True  # tells Accelerate that a prepared loader has a state

    def __init__(
        self,
        dataset: TTSDataset,
        *,
        num_workers: int = 0,
        device: torch.device | str | int | None = None,
        **options: Any,
    ) -> None:
        if not isinstance(dataset, TTSDataset):
            raise SettingsError(f"TTSLoader needs a TTSDataset, not {dataset!r:.80}. Pass TTSDataset(url, ...).")
        for name in ("batch_size", "shuffle", "drop_last", "batch_sampler"):
            if options.pop(name, None):
                raise SettingsError(f"TTSLoader takes no {name}: the TTSDataset plans the batches. Set it up there.")
        if not options.get("in_order", True):
            raise SettingsError("TTSLoader counts batches in their planned order. Leave in_order=False out.")
        self._device = None if device is None else check_device(device)
        options = pinning_options(self._device, options.get("pin_memory", True)) | options
        options["collate_fn"] = options.get("collate_fn") or plain
        # With a generator of its own, starting an iteration does not draw from the trainer's.
        self._own_generator = torch.Generator()
        options["generator"] = options.get("generator") or self._own_generator
        super().__init__(dataset, batch_size=None, num_workers=num_workers, **options)
        self._progress = self.__dict__["sampler"] = Progress(dataset.reader)  # DataLoader forbids a plain assignment
        dataset.reader.has_loader = True
        self._workers_have: object = None
        self._copy_stream = CopyStream()
        self._totals: Counter[str] = Counter()
        self._wait_seconds = 0.0

    def __repr__(self) -> str:
        facts = f"epoch={self.epoch}, step={self._progress.reached.step}, num_workers={self.num_workers}"
        if self._device:
            facts += f", device={str(self._device)!r}"
        return f"TTSLoader({self.dataset!r}, {facts})"

    @property
    def epoch(self) -> int:
        """The epoch that the next batch belongs to, counted from 0."""
        self._progress.follow_dataset()
        return self._progress.reached.epoch

    @property
    def batches_left(self) -> int:
        """The number of batches that this rank will still get in the current epoch, at the current batch size."""
        self._progress.follow_dataset()
        plan = self.dataset.reader.plan
        return plan.batches_left(plan.adopt(self._progress.reached))

    @property
    def _is_accelerate_prepared(self) -> bool:
        """What Accelerate's `prepare` asks first. After a yes it keeps this loader, and saves and loads its state."""
        accelerator = calling_object(HUGGING_FACE, ["Accelerator"])
        if self.dataset.reader.plan.options.world_size > 1 or (accelerator and accelerator.num_processes > 1):
            raise SettingsError(
                "Accelerate cannot prepare a TTSLoader, which splits the data by rank itself. Leave the loader out of "
                "prepare(), register it for checkpointing, and give it the accelerator's device."
            )
        if self._device is None and accelerator and accelerator.device_placement:  # a prepared loader moves batches
            self._device = check_device(accelerator.device)
            for option, value in pinning_options(self._device, True).items():
                setattr(self, option, value)
        return True

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, _: bool) -> None:
        """Accelerate sets it on whatever it has prepared."""

    def set_epoch(self, epoch: int) -> None:
        """Move to the start of an epoch. Epochs count from 0.

        After `load_state_dict`, setting the restored epoch moves to the restored position, and not to the start of that
        epoch. So a resumed run should take its first epoch from `loader.epoch`, and not from a counter of its own.
        Iterating over an earlier epoch raises a `StateError`. Choosing a later epoch skips the rest of the restored
        epoch, with a warning.
        """
        self._progress.choose_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Return the loader's position, which is just after the last batch that the loader yielded.

        The state is a small dict of plain JSON values. It is the same on every rank, so only one rank has to save it.
        """
        self._progress.follow_dataset()
        return self.dataset.reader.save(self._progress.reached)

    def load_state_dict(self, state: Mapping[str, Any], *, keep_version: bool = True) -> None:
        """Restore a saved position, so that the next loop continues from there.

        The number of ranks, the number of workers and the batch size may all differ from those of the run that saved
        the state.

        Args:
            state: The dict that `state_dict()` returned.
            keep_version: What to do if the state was saved on another version of the dataset. With True, the dataset
                switches to that version. With False, the dataset stays on its current version, and the saved epoch
                starts again from its beginning.

        Raises:
            StateError: The state is damaged, or it was saved with another dataset, split, filter, seed or `Sampling`.
        """
        saved = decode_state(state)
        if not keep_version and saved.version != self.dataset.version:
            state = self.dataset.reader.save(Position(epoch=saved.epoch))
        self._progress.restore(state)

    def stats(self, *, reset: bool = False) -> dict[str, float]:
        """Return a dict of counters for the batches that this loader has yielded on this rank.

        Batches that were only prefetched are not counted.

        Args:
            reset: Whether to set the counters back to zero after reading them.

        Keys:
            batches: The number of batches.
            utterances, frames: The number of utterances, and of their mel frames. Fillers are not counted.
            padding: The fraction of the batches' frames that is padding or belongs to fillers, from 0 to 1.
            bytes, requests: The bytes and the requests that reading the samples took, including all retries and hedges.
            retries: The number of requests that were repeated after a failure.
            hedges: The number of extra requests that were sent because the first request was slow.
            cache_hits: The number of samples that came from the local cache.
            skips: The number of utterances that were left out, because their samples were bad or the recipe skips them.
            failed_augmentations: The number of utterances that came unchanged because their augmentation failed.
            self_references: The number of utterances that served as their own reference clip.
            wait_seconds: The time that your training loop spent waiting for batches, including the workers' start-up.
        """
        totals = self._totals
        padding = 1 - totals["frames"] / totals["padded_frames"] if totals["padded_frames"] else 0.0
        figures = {name: totals[name] for name in COUNTS} | {"padding": padding, "wait_seconds": self._wait_seconds}
        if reset:
            self._totals, self._wait_seconds = Counter(), 0.0
        return figures

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        """Yield the rest of the epoch, and move the position on with each batch."""
        # As a generator this starts at the first `next()`: Lightning calls `iter()` before it sets the epoch.
        reader, progress = self.dataset.reader, self._progress
        start, count = progress.begin()
        warn_of_attention_plans(reader)  # only now has the model chosen its GPU and its kernels
        self._own_generator.manual_seed(key_of("workers", reader.plan.options.seed, start.epoch, reader.rank or 0))
        if self._workers_have is not reader.shared:  # persistent workers may hold another version or world size
            self._iterator, self._workers_have = None, reader.shared
        if self.persistent_workers:  # they serve one loop, so an earlier loop must not go on
            progress.generation += 1
        generation = progress.generation
        progress.running_loops += 1
        try:  # on Python 3.10, a `contextmanager` here would keep the last batch alive after a `break`
            for taken, batch in enumerate(self._counted_batches(start), 1):
                progress.count(start, taken, count)
                yield batch
                if generation != progress.generation and taken < count:
                    raise StateError(
                        "This loop's loader has since loaded a state, or given its persistent workers to another loop. "
                        "Leave the loop and start a new one, or use a second TTSLoader."
                    )
                if taken == count < reader.plan.batches_left(start):  # Lightning's epochs are limited
                    break
        finally:
            progress.running_loops -= 1
        progress.end_loop(start)

    def _counted_batches(self, start: Position) -> Iterator[Any]:
        """Start the DataLoader at a position, and yield its batches while adding up what they took."""
        asked = time.perf_counter()
        with self.dataset.reader.starting_at(start), on_device(self._device):
            batches = self._start_dataloader()
        try:
            with ExitStack() as stack:
                for batch, counts in self._prefetch(batches, stack):
                    self._totals.update(counts)
                    self._wait_seconds += time.perf_counter() - asked
                    yield batch
                    asked = time.perf_counter()
        except (Exception, KeyboardInterrupt):
            # The traceback would keep the workers alive, and persistent ones may be dead or out of step.
            getattr(batches, "_shutdown_workers", lambda: None)()
            self._iterator = None
            raise

    def _start_dataloader(self) -> Iterator[Any]:
        """Return the DataLoader's iterator. Its options change only for that, because trainers copy a loader's."""
        own_options = self.collate_fn, self.worker_init_fn, self.multiprocessing_context
        self.collate_fn = partial(with_counts, self.collate_fn)
        try:
            if self.num_workers:
                self._prepare_workers()
            return super().__iter__()
        finally:
            self.collate_fn, self.worker_init_fn, self.multiprocessing_context = own_options

    def _prepare_workers(self) -> None:
        method = (self.multiprocessing_context or multiprocessing).get_start_method()
        if method == "fork":
            self.dataset.reader.prepare_to_fork()
        elif are_children_shielded():  # from the signals that the trainer answers. A fork shields itself
            self.worker_init_fn = partial(shield_spawned_worker, self.worker_init_fn)
            self.multiprocessing_context = "spawn"  # those signals would end a fork server

    def _prefetch(self, batches: Iterator[Any], stack: ExitStack) -> Iterator[Any]:
        """Return the batches with their counts, made in a background thread and copied ahead where that helps."""
        device = self._device
        batches = ((marks.put_on(batch) if marks else batch, counts) for batch, counts, marks in batches)
        if self.dataset.reader.suits_a_thread and not self.num_workers and self.collate_fn is plain:
            batches = stack.enter_context(closing(in_background(batches, BACKGROUND_BATCHES, device_setter(device))))
        return stack.enter_context(closing(copy_ahead(batches, device, self._copy_stream))) if device else batches
