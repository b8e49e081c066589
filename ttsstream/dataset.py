"""TTSDataset: wires a source, its plan and the pipeline into an IterableDataset of whole batches."""

import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch.distributed
from torch.utils.data import IterableDataset, get_worker_info

from ttsstream.datasets.packed import PackedDataset
from ttsstream.errors import MissingFileError, SettingsError, StateError, suggest
from ttsstream.frontend.build import check_compatible, inherited_settings
from ttsstream.frontend.frontend import Frontend
from ttsstream.layouts.layout import Layout, plain
from ttsstream.plan.epochs import Plan
from ttsstream.plan.options import PlanOptions, Sampling, Shape, Shapes, is_shuffled, whole_number
from ttsstream.plan.state import Position, decode_state, describe_settings, encode_state, position_of
from ttsstream.recipe.load import dotted, overridden
from ttsstream.runtime.counts import note_counts
from ttsstream.runtime.sharing import Noticeboard, Shared, settle_worker
from ttsstream.runtime.stream import PLACES, POLICIES, Pipeline
from ttsstream.storage.store import Storage, Store
from ttsstream.transforms.augment import praat
from ttsstream.transforms.user_code import Hooks, Tokenizer, UserCode
from ttsstream.utils.linux import release_freed_memory

PEEK_BATCHES = 4  # a worker may make this many for somebody who only looks at one


@dataclass(frozen=True)
class _Opened:
    source: PackedDataset
    frontend: Frontend
    layout: Layout
    plan: Plan
    settings: dict[str, str]  # as a state records them


class TTSDataset(IterableDataset[Any]):
    """Streams padded batches from a dataset that `ttsstream-shard` wrote. docs/loading.md explains each argument.

    `batch_size` (utterances) and `max_frames` (padded mel frames) are per rank and micro-step; give either or both.
    """

    def __init__(
        self,
        url: str | os.PathLike[str],
        *,
        version: str | None = None,
        split: str = "train",
        batch_size: int | None = None,
        max_frames: int | None = None,
        accumulation: int = 1,
        seed: int = 0,
        shuffle: bool | None = None,
        drop_last: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
        overrides: Mapping[str, Any] | None = None,
        layout: str = "radmmm",
        frontend: Frontend | None = None,
        tokenizer: Tokenizer | None = None,
        hooks: Hooks | None = None,
        features: str = "host",
        on_error: str = "raise",
        sampling: Sampling | None = None,
        shapes: Shapes | None = None,
        storage: Storage | None = None,
    ) -> None:
        groups = (frontend, Frontend), (hooks, Hooks), (sampling, Sampling), (shapes, Shapes), (storage, Storage)
        for group, kind in groups:
            if not isinstance(group, kind | None):
                raise SettingsError(
                    f"{kind.__name__.lower()} is a {type(group).__name__}. Give a {kind.__name__}(...)."
                )
        for name, value, choices in ("features", features, PLACES), ("on_error", on_error, POLICIES):
            if value not in choices:
                raise SettingsError(f"{name} is {value!r}. {suggest(str(value), choices)}")
        if features == "device" and hooks and hooks.mel is not None:
            raise SettingsError(
                'Hooks.mel runs in the loader, which makes no mel under features="device". '
                'Change the mel that DeviceFeatures returns, or use features="host".'
            )
        self._given = rank, world_size
        self._rank, world_size = _rank_and_world_size(rank, world_size)
        options = PlanOptions(
            batch_size=batch_size,
            max_frames=max_frames,
            accumulation=accumulation,
            world_size=world_size,
            seed=seed,
            shuffle=is_shuffled(split, shuffle),
            drop_last=bool(drop_last),
            sampling=sampling or Sampling(),
            shapes=shapes or Shapes(),
        )
        self._split, self._overrides, self._user = split, dotted(overrides or {}), UserCode(tokenizer, hooks)
        self._layout, self._earlier, self._on_error, self._features = layout, frontend, on_error, features
        self._pinned = version is not None
        self._shared = Shared(self._open(PackedDataset.open(Store(url, storage), version), options))
        self._position = Position()
        self._epochs_set = 0  # lets a TTSLoader notice a `set_epoch` that went past it
        self._board = Noticeboard()
        self._board.post(self._position)
        self._iterated_in: int | None = None

    @property
    def frontend(self) -> Frontend:
        return self._shared.value.frontend

    @property
    def speaker_ids(self) -> dict[str, int]:
        return dict(self.frontend.speaker_ids)

    @property
    def accent_ids(self) -> dict[str, int]:
        return dict(self.frontend.accent_ids)

    @property
    def version(self) -> str:
        return self._shared.value.source.manifest.version

    @property
    def num_utterances(self) -> int:
        """The selected utterances, over all ranks."""
        return len(self._plan.population.index)

    @property
    def batch_shapes(self) -> tuple[Shape, ...]:
        """Every (utterances, frames, tokens) that a batch can have under `Shapes.max_shapes`; else nothing."""
        return self._plan.shapes

    def largest_batch(self) -> Any:
        """Return a batch with as many padded frames as any that will come, to try the accelerator's memory."""
        [(batch, _)] = self._pipeline.run([self._plan.largest_batch()])
        return plain(batch)

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch that the next iteration gives. It reaches persistent workers too."""
        self._position = Position(epoch=whole_number("epoch", epoch, least=0))
        self._epochs_set += 1
        self._board.post(self._position)

    def __len__(self) -> int:
        """The batches in a whole epoch, the same on every rank."""
        return self._plan.steps * self._plan.options.accumulation

    def __iter__(self) -> Iterator[Any]:
        if get_worker_info() is None:
            return _Batches(self, self._position)
        if self._iterated_in == os.getpid():  # a persistent worker's own copy of the position is stale
            return _Batches(self, self._board.read())
        self._iterated_in = os.getpid()
        settle_worker()
        return _Batches(self, self._position)

    def __getstate__(self) -> dict[str, Any]:
        self._follow_group()  # a spawned worker has no process group to ask
        return self.__dict__

    @property
    def _plan(self) -> Plan:
        self._follow_group()
        return self._shared.value.plan

    @property
    def _pipeline(self) -> Pipeline:
        plan, opened = self._plan, self._shared.value
        return Pipeline(opened.source, opened.frontend, plan, self._user, opened.layout, self._on_error, self._features)

    @property
    def _suits_a_thread(self) -> bool:
        """User code and Praat run under seeded global generators, which other threads would be drawing from."""
        return self._features == "device" and not (self._user.seeds_generators or self.frontend.recipe.augment.changes)

    def _open(self, source: PackedDataset, options: PlanOptions) -> _Opened:
        if self._earlier:
            check_compatible(self._earlier, overridden(source.manifest.recipe, self._overrides))
        selection = source.select(self._split, inherited_settings(self._earlier) | self._overrides)
        recipe, shapes = selection.recipe, options.shapes
        layout = Layout(self._layout, recipe, self._user.pad, bool(shapes.max_shapes or shapes.frame_multiple > 1))
        if recipe.augment.changes:
            praat()  # a missing extra shows now, not in a worker
        own_tokens = self._user.tokenizer is not None
        if shapes.max_shapes and not shapes.max_tokens:
            _check_counts_known(own_tokens or recipe.text.phoneme_share < 1 or "text.symbols" in self._overrides)
        if shapes.max_tokens and not own_tokens:
            source.check_tokens(selection, shapes.max_tokens)
        frontend = source.frontend(recipe, self._overrides, self._earlier)
        settings = describe_settings(self._split, recipe, options)
        return _Opened(source, frontend, layout, source.plan(selection, options), settings)

    def _follow_group(self) -> None:
        """Lightning starts its process group after the user has built the dataset."""
        if _process_group():
            self._rank, world_size = _rank_and_world_size(*self._given)
            opened = self._shared.value
            if world_size != opened.plan.options.world_size:
                plan = opened.plan.with_layout(world_size=world_size, accumulation=opened.plan.options.accumulation)
                self._shared = Shared(replace(opened, plan=plan))

    @contextmanager
    def _starting_at(self, position: Position) -> Iterator[None]:
        """Let the workers that start or resume inside this block begin at a loader's position."""
        own, self._position = self._position, position
        self._board.post(position)
        try:
            yield
        finally:
            self._position = own

    def _save(self, position: Position) -> dict[str, Any]:
        return encode_state(position, self.version, self._shared.value.settings)

    def _restore(self, state: Mapping[str, Any], *, may_reopen: bool = True) -> Position:
        """Return the state's position, after moving to the version of the data that it was saved on."""
        saved = decode_state(state)
        version, options, opened = saved.version, self._plan.options, self._shared.value
        if version != self.version:
            other = f"The loader state is from version {version} of its dataset, but {opened.source.store.url}"
            afresh = f"or start afresh: with set_epoch({saved.epoch}), or load_state_dict(state, keep_version=False)."
            if self._pinned or not may_reopen:
                raise StateError(f"{other} was opened at version {self.version}. Pass version={version!r}, {afresh}")
            try:
                opened = self._open(PackedDataset.open(opened.source.store, version), options)
            except MissingFileError:
                raise StateError(
                    f"{other} is other data: it has version {self.version} and not that one. "
                    f"Give the URL that the run started on, {afresh}"
                ) from None
        position = position_of(saved, opened.settings)
        opened.plan.adopt(position)  # refuses a damaged state now, and builds its buckets once for all workers
        self._shared = Shared(opened)
        return position


class _Batches(Iterator[Any]):
    """One worker's share of an epoch. Its state is for torchdata's StatefulDataLoader, which asks each worker."""

    def __init__(self, data: TTSDataset, start: Position) -> None:
        worker = get_worker_info()
        self._worker, self._workers = (worker.id, worker.num_workers) if worker else (0, 1)
        self._data, self._start, self._taken = data, data._plan.adopt(start), 0
        self._batches: Iterator[Any] | None = None

    def __next__(self) -> Any:
        if self._batches is None:
            first = self._worker + self._taken * self._workers
            self._batches = _stream(self._data, self._start, first, self._workers)
        batch = next(self._batches)
        self._taken += 1
        return batch

    def state_dict(self) -> dict[str, Any]:
        return {"start": self._data._save(self._start), "taken": self._taken}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        start = self._data._restore(state["start"], may_reopen=False)  # a worker could not take its parent along
        if self._data._plan.adopt(start) != start:
            raise StateError(
                "A StatefulDataLoader can only resume with the batch size, accumulation and world size that it was "
                "saved with. Use those, or save and resume with TTSLoader, which can change them."
            )
        self._start, self._taken, self._batches = start, state["taken"], None


def _stream(data: TTSDataset, start: Position, first: int, stride: int) -> Iterator[Any]:
    plan, board = data._plan, data._board
    if data._rank is None:
        raise SettingsError(
            f"world_size is {plan.options.world_size}, but this process does not know its rank. "
            "Give rank too, or start the job with torchrun."
        )
    if first == 0 and plan.options.shuffle and board.used_epoch == start.epoch:
        warnings.warn(
            f"This TTSDataset is giving epoch {start.epoch} again, in the same order. "
            "Call its set_epoch(epoch) before each epoch, or use TTSLoader, which moves on by itself.",
            stacklevel=3,
        )
    numbers = range(first, plan.batches_left(start), stride)
    made = data._pipeline.run(plan.batches(start, data._rank, first, stride))
    for number, (batch, counts) in zip(numbers, made, strict=True):
        if number == first:
            release_freed_memory()
        if first == 0 and number in (numbers[-1], PEEK_BATCHES * stride):
            board.used_epoch = start.epoch
        note_counts(counts)
        yield batch


def _process_group() -> tuple[int, int] | None:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return None


def _rank_and_world_size(rank: int | None, world_size: int | None) -> tuple[int | None, int]:
    """The rank is None if only a world size is known so far."""
    found = _process_group()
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


def _check_counts_known(tokens_vary: bool) -> None:
    if tokens_vary:
        raise SettingsError(
            "Fixed shapes need the length of the longest text, and the index does not know the counts of an injected "
            "tokenizer, of mixed phonemes or of another symbol table. State it: Shapes(max_shapes=..., max_tokens=N)."
        )
