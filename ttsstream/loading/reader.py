"""Reader: one rank's opened dataset, its plan and its place in it. TTSDataset and TTSLoader are two faces of it."""

import logging
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any
from weakref import WeakSet

import numpy as np

from ttsstream.audio.augment import praat
from ttsstream.audio.user_code import UserCode
from ttsstream.data.migrate import upgrade_state
from ttsstream.data.mix import Mix
from ttsstream.data.open import reopen_dataset
from ttsstream.data.selection import Selection
from ttsstream.data.view import View
from ttsstream.errors import MissingFileError, SettingsError, StateError, counted
from ttsstream.features.f0 import PITCH
from ttsstream.features.feature import dependencies
from ttsstream.features.resolve import Resolution
from ttsstream.features.text import TOKENS
from ttsstream.features.utterance import Setup, Utterance
from ttsstream.format.records import Index
from ttsstream.format.tables import RECORD_FIELDS
from ttsstream.frontend.frontend import Frontend
from ttsstream.layouts.registry import LayoutChoice
from ttsstream.loading.advice import warn_of_costs
from ttsstream.loading.collate import Collator
from ttsstream.loading.counts import note_counts
from ttsstream.loading.kernels import load_kernels
from ttsstream.loading.lengths import ArrayPadding
from ttsstream.loading.packing import Packing
from ttsstream.loading.passes import Passes
from ttsstream.loading.sharing import Shared, SharedPosition, settle_worker
from ttsstream.loading.stream import BatchStream
from ttsstream.loading.trainers import (
    process_group,
    rank_and_world_size,
    refuse_second_sharding,
    refuse_skipping_batches,
)
from ttsstream.plan.epochs import Plan
from ttsstream.plan.options import PlanOptions, Shapes
from ttsstream.plan.state import (
    RUNS_BY_LENGTH,
    SELECTION,
    WHOLE_BUCKETS,
    Position,
    State,
    decode_state,
    describe_settings,
    encode_state,
    position_of,
)
from ttsstream.recipe.load import check_pitch_range
from ttsstream.utils.system import memory_limit, release_freed_memory

ON_MEL_FRAMES = "f0"  # a state's word for segments that start on a mel frame. Saved states hold it, so it stays
_views_with_kernels: WeakSet[View] = WeakSet()


@dataclass(frozen=True, kw_only=True)
class Arguments:
    """What a TTSDataset was asked for, apart from the options of its plan."""

    split: str
    config: str | os.PathLike[str] | None
    overrides: dict[str, Any]
    layout: LayoutChoice
    earlier: Frontend | None
    user: UserCode
    packing: Packing | None
    raw: bool  # a device makes the features
    on_error: str
    pins_version: bool
    rank: int | None
    world_size: int | None

    def make_collator(self, view: View, left_out: Iterable[str] = ()) -> Collator:
        """Resolve the batch that these arguments ask of a view."""
        request = view.batch_request(
            split=self.split,
            left_out=frozenset(left_out),
            users_features=tuple(self.user.hooks.features),
            has_audio_hook=self.user.changes_audio,
            is_packed=self.packing is not None,
        )
        return Collator(request, self.layout, self.user.pad, self.raw)

    def count_tokens(self, entry: dict[str, Any], phonemized: bool) -> int:
        """Return how many tokens the user's tokenizer makes of an entry of the catalog."""
        return len(self.user.tokens(entry["text"], entry["language"], phonemized, entry["key"], entry["idx"]))


@dataclass(frozen=True)
class Opened:
    """What a Reader has of one version of its dataset. All its workers share one copy."""

    view: View
    frontend: Frontend
    collator: Collator
    plan: Plan

    @cached_property
    def settings(self) -> dict[str, str]:
        """The settings that a state records, and is only good for."""
        options, resolution = self.plan.options, self.collator.resolution
        lengths = [*_describe_segment_starts(resolution), *self.view.lengths]
        settings = describe_settings(resolution.request.split, self.view.recipe, options, lengths)
        if not options.splits_buckets:
            settings |= WHOLE_BUCKETS
        if options.runs_by_length:
            settings |= RUNS_BY_LENGTH
        return settings | {SELECTION: self.plan.population.fingerprint()}


class Reader:
    """Opens a dataset for one rank, keeps its place in the plan, and starts a BatchStream for each worker."""

    def __init__(self, mix: Mix, arguments: Arguments, options: PlanOptions, rank: int | None) -> None:
        self.arguments, self.rank = arguments, rank
        self.shared = self._share(_open(mix, arguments, options))  # a new one whenever the version or the plan changes
        self.position = Position()  # where a plain iteration starts
        self.epochs_set = 0  # lets a TTSLoader notice a `set_epoch` that went past it
        self.passes = Passes()  # of plain iterations since `set_epoch`
        self.has_loader = False  # a TTSLoader has been made for it
        self.by_loader = False  # a TTSLoader has put its own position there. It stays so in that loader's workers
        self._for_workers, self._for_loaders_workers = SharedPosition(self.position), SharedPosition(self.position)
        self._iterated_in: int | None = None

    def __getstate__(self) -> dict[str, Any]:
        self._follow_group()  # a spawned worker has no process group to ask
        self.check_caller()  # nor our callers
        return self.__dict__

    @property
    def view(self) -> View:
        return self.shared.value.view

    @property
    def collator(self) -> Collator:
        return self.shared.value.collator

    @property
    def frontend(self) -> Frontend:
        return self.shared.value.frontend

    @property
    def plan(self) -> Plan:
        self._follow_group()
        return self.shared.value.plan

    @property
    def suits_a_thread(self) -> bool:
        """Whether a background thread may make the batches. User code and Praat seed generators that are global."""
        return self.arguments.raw and not (self.arguments.user.runs or self.frontend.recipe.augment.changes)

    def check_caller(self) -> None:
        """Refuse another library's wrapper that would drop or repeat data."""
        refuse_second_sharding(self.plan.options.world_size)
        if self.has_loader and not self.by_loader:
            refuse_skipping_batches()

    def prepare_to_fork(self) -> None:
        """Load the batches' kernels once, which each forked worker would else do anew in every epoch.

        Do not call it from a fork's hook, where Python drops every exception, and so Ctrl-C too.
        """
        if self.view not in _views_with_kernels:
            with suppress(SettingsError):  # a worker raises it, where the trainer expects a batch's errors
                load_kernels(self.view, self.collator, self.arguments.user)
            _views_with_kernels.add(self.view)

    def setup(self) -> Setup:
        """Return what this dataset's Utterances are made with."""
        seed = self.plan.options.seed
        return self.collator.resolution.setup(self.frontend, self.arguments.user, seed)

    def read_utterance(self, record: Index, whole_index: Index) -> Utterance:
        """Read one record of the whole index, with the reference and the random draws that the epoch starts with."""
        sweep = self.plan.sweep_of(self.position.epoch)
        as_planned = np.zeros(1, self.plan.population.index.dtype)  # the plan's records may have fewer further fields
        as_planned[list(RECORD_FIELDS)] = record[list(RECORD_FIELDS)]
        drawn, reference = self.plan.references_of(as_planned, sweep), None
        if drawn is not None:
            [reference] = self.view.samples(whole_index[whole_index["idx"] == drawn["idx"]])
        [sample] = self.view.samples(record)
        return Utterance(sample, self.setup(), sweep, reference=reference)

    def stream(self) -> BatchStream:
        return BatchStream(
            self.view, self.plan, self.setup(), self.collator, self.arguments.on_error, self.arguments.packing
        )

    def set_epoch(self, epoch: int) -> None:
        self.position = Position(epoch=epoch)
        self.epochs_set += 1
        self.passes.forget(self.epochs_set)
        self._for_workers.write(self.position, self.epochs_set)

    @contextmanager
    def starting_at(self, position: Position) -> Iterator[None]:
        """Let the workers that start or resume inside this block begin at a loader's position."""
        own, self.position, self.by_loader = self.position, position, True
        self._for_loaders_workers.write(position, self.epochs_set)
        try:
            yield
        finally:
            self.position, self.by_loader = own, False

    @property
    def is_reused_worker(self) -> bool:
        """Whether this is a persistent worker that has begun an iteration before."""
        return self._iterated_in == os.getpid()

    def start_of_iteration(self, in_worker: bool) -> tuple[Position, int]:
        """Return where an iteration starts, and how often `set_epoch` had been called by then."""
        if self.is_reused_worker:  # its own copy of the position is stale
            return (self._for_loaders_workers if self.by_loader else self._for_workers).read()
        if in_worker:
            self._iterated_in = os.getpid()
            settle_worker()
        return self.position, self.epochs_set

    def batches(self, start: Position, first: int, stride: int) -> Iterator[Any]:
        """Yield every `stride`th of this rank's batches in the rest of the epoch, from the `first` on."""
        plan = self.plan
        if self.rank is None:
            raise SettingsError(
                f"world_size is {plan.options.world_size}, but this process does not know its rank. "
                "Give rank too, or start the job with torchrun."
            )
        numbers = range(first, plan.batches_left(start), stride)
        made = self.stream().run(plan.batches(start, self.rank, first, stride))
        for number, (batch, counts) in zip(numbers, made, strict=True):
            if number == first:
                release_freed_memory()
            note_counts(counts)
            yield batch

    def save(self, position: Position) -> dict[str, Any]:
        """Return the state that resumes at a position."""
        return encode_state(position, self.view.mix.version, self.shared.value.settings)

    def restore(self, state: Mapping[str, Any], *, may_reopen: bool = True) -> Position:
        """Return the state's position, after moving to the version, the buckets and the runs that it was saved with."""
        saved = decode_state(state)
        opened = self._open_version_of(saved, may_reopen)
        saved = upgrade_state(saved, opened.view, opened.plan, opened.settings)
        own_plan = opened.plan
        options = replace(
            own_plan.options,
            splits_buckets=not WHOLE_BUCKETS.items() <= saved.settings.items(),
            runs_by_length=RUNS_BY_LENGTH.items() <= saved.settings.items(),
        )
        if options != own_plan.options:
            opened = replace(opened, plan=Plan(own_plan.population, options))
        position = position_of(saved, opened.settings)
        if len(opened.plan.buckets.edges) < len(own_plan.buckets.edges):
            logging.getLogger("ttsstream").warning(
                f"This run keeps the buckets that its state was saved with, and their "
                f"{counted(opened.plan.sweep_steps, 'step')} an epoch. A fresh one would pad far less, in "
                f"{counted(own_plan.sweep_steps, 'step')}: to change over, leave the state out and call "
                f"set_epoch({saved.epoch + 1})."
            )
        opened.plan.adopt(position)  # refuses a damaged state now, and builds its buckets once for all workers
        self.shared = self._share(opened)
        return position

    def _share(self, opened: Opened) -> Shared[Opened]:
        # Pickled as usual, the stores take their links to the Hub along into spawned workers.
        stores = dict.fromkeys(file.store for file in opened.view.mix.files)
        return Shared(opened, users=(self.arguments.layout, opened.view.mix.storage, *stores))

    def _open_version_of(self, state: State, may_reopen: bool) -> Opened:
        """Return the dataset at the version that a state was saved on."""
        options, mix = self.plan.options, self.view.mix
        if state.version == mix.version:
            return self.shared.value
        other = f"The loader state is from version {state.version} of its dataset, but {mix.url}"
        afresh = f"or start afresh: with set_epoch({state.epoch}), or load_state_dict(state, keep_version=False)."
        if self.arguments.pins_version or not may_reopen:
            raise StateError(f"{other} was opened at version {mix.version}. Pass version={state.version!r}, {afresh}")
        try:
            return _open(reopen_dataset(mix, state.version), self.arguments, options)
        except MissingFileError:
            raise StateError(
                f"{other} is at version {mix.version}, and does not have that one. Either the old version was pruned, "
                f"or this is other data. Give the URL that the run started on, {afresh}"
            ) from None

    def _follow_group(self) -> None:
        """Lightning starts its process group after the user has built the dataset."""
        if process_group():
            self.rank, world_size = rank_and_world_size(self.arguments.rank, self.arguments.world_size)
            opened = self.shared.value
            if world_size != opened.plan.options.world_size:
                self.shared = self._share(replace(opened, plan=opened.plan.with_options(world_size=world_size)))


def _open(mix: Mix, arguments: Arguments, options: PlanOptions) -> Opened:
    """Resolve the batch, select the utterances and plan the epochs. Whatever is wrong shows now, not in a worker."""
    has_tokenizer = arguments.user.tokenizer is not None
    view = View(mix, arguments.overrides, arguments.config, arguments.earlier, has_tokenizer=has_tokenizer)
    collator = arguments.make_collator(view)
    _check_can_compute(view, collator.resolution)

    count_tokens = arguments.count_tokens if has_tokenizer else None
    selection = Selection(view, arguments.split, collator.resolution, count_tokens, options.sampling)
    if selection.left_out:
        collator = arguments.make_collator(view, selection.left_out)
    resolution = collator.resolution
    _check_token_shapes(view, selection, resolution, options.shapes)
    ArrayPadding(resolution, options.shapes)  # only for its errors

    frontend = view.frontend(
        "all" if resolution.demands_statistics else "those in use", tells_speakers_apart=resolution.tells_speakers_apart
    )
    plan = selection.plan(options)
    # A device's memory is not known here, so that gets a warning at most.
    limit = memory_limit() if view.knows_token_counts and not arguments.raw else math.inf
    selection.check_memory(plan, resolution, limit)
    warn_of_costs(view, selection, resolution, frontend)
    return Opened(view, frontend, collator, plan)


def _check_can_compute(view: View, resolution: Resolution) -> None:
    """Refuse a batch that needs f0 which cannot be tracked, or an extra that is not installed."""
    _ = view.mix.files  # which refuses a place that a manifest may not name
    if resolution.needs(PITCH) and not all(each.has_cached("f0") or each.has_f0_statistics for each in view.members):
        check_pitch_range(view.recipe)
    if view.recipe.augment.needs_praat:
        praat()


def _check_token_shapes(view: View, selection: Selection, resolution: Resolution, shapes: Shapes) -> None:
    """Refuse fixed shapes that a text might not fit."""
    if shapes.max_shapes and not shapes.max_tokens and resolution.needs(TOKENS) and not view.knows_token_counts:
        raise SettingsError(
            "Fixed shapes need the length of the longest text, and the index does not know the counts of an injected "
            "tokenizer, of mixed phonemes or of another symbol table. State it: Shapes(max_shapes=..., max_tokens=N)."
        )
    if shapes.max_tokens and view.recipe.has_tokens and not view.has_tokenizer:
        selection.check_tokens(shapes.max_tokens)


def _describe_segment_starts(resolution: Resolution) -> list[str]:
    """Say for a state where segments may start, unless that is anywhere."""
    recipe, step = resolution.request.recipe, resolution.frame_step
    if step not in (1, recipe.mel.hop_length):
        return [f"every {step}"]
    has_mel_frames = step > 1 or PITCH in dependencies(resolution.features, recipe)  # in f0 or a column, to be cut
    return [ON_MEL_FRAMES] if recipe.segment.samples and has_mel_frames else []
