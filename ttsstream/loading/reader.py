"""Reader: one rank's opened dataset, its plan and its place in it. TTSDataset and TTSLoader are two faces of it."""

import logging
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ttsstream.audio.user_code import UserCode
from ttsstream.data.dataset import Dataset
from ttsstream.data.needs import needs_of
from ttsstream.data.old_states import migrate_state
from ttsstream.data.selection import Selection
from ttsstream.data.view import View
from ttsstream.errors import MissingFileError, SettingsError, StateError
from ttsstream.features.example import Setup
from ttsstream.features.table import OF_STATISTICS
from ttsstream.frontend.frontend import Frontend
from ttsstream.layouts.table import LayoutChoice
from ttsstream.loading.checks import check_request, warn_of_costs
from ttsstream.loading.collate import Collator
from ttsstream.loading.counts import note_counts
from ttsstream.loading.passes import Passes
from ttsstream.loading.ranks import process_group, rank_and_world_size
from ttsstream.loading.sharing import Shared, SharedPosition, settle_worker
from ttsstream.loading.stream import BatchStream
from ttsstream.loading.trainers import refuse_second_sharding, refuse_skipping_batches
from ttsstream.plan.epochs import Plan
from ttsstream.plan.options import PlanOptions
from ttsstream.plan.state import (
    SELECTION,
    SPLIT_BUCKETS,
    Position,
    decode_state,
    describe_settings,
    encode_state,
    position_of,
)
from ttsstream.recipe.model import Recipe
from ttsstream.utils.limits import memory_limit
from ttsstream.utils.linux import release_freed_memory


@dataclass(frozen=True, kw_only=True)
class Request:
    """What a TTSDataset was asked for, apart from the options of its plan."""

    split: str
    config: str | os.PathLike[str] | None
    overrides: dict[str, Any]
    layout: LayoutChoice
    earlier: Frontend | None
    user: UserCode
    raw: bool  # a device makes the features
    on_error: str
    pins_version: bool
    rank: int | None
    world_size: int | None

    def collator(self, recipe: Recipe) -> Collator:
        return Collator(recipe, self.layout, list(self.user.hooks.features), self.user.pad, self.raw)

    def view(self, dataset: Dataset) -> View:
        return View(dataset, self.overrides, self.config, self.earlier, has_tokenizer=self.user.tokenizer is not None)

    def count_tokens(self, entry: dict[str, Any], phonemized: bool) -> int:
        """Return how many tokens the user's tokenizer makes of an entry of the catalog."""
        return len(self.user.tokens(entry["text"], entry["language"], phonemized, entry["key"], entry["idx"]))


@dataclass(frozen=True)
class Opened:
    dataset: Dataset
    frontend: Frontend
    plan: Plan
    resamples: bool
    left_out: frozenset[str]  # the columns that only some of the utterances have
    split: str
    lengths: list[str]  # as `View` describes them

    @cached_property
    def settings(self) -> dict[str, str]:
        """As a state records them."""
        options = self.plan.options
        settings = describe_settings(self.split, self.frontend.recipe, options, self.lengths)
        if options.splits_buckets or self.plan.buckets.were_split:
            settings |= SPLIT_BUCKETS
        return settings | {SELECTION: self.plan.population.fingerprint()}


class Reader:
    def __init__(self, dataset: Dataset, request: Request, options: PlanOptions, rank: int | None) -> None:
        self.request, self.rank = request, rank
        self.shared = Shared(_open(dataset, request, options))  # a new one whenever the version or the plan changes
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
    def dataset(self) -> Dataset:
        return self.shared.value.dataset

    @property
    def frontend(self) -> Frontend:
        return self.shared.value.frontend

    @property
    def plan(self) -> Plan:
        self._follow_group()
        return self.shared.value.plan

    @property
    def suits_a_thread(self) -> bool:
        """User code and Praat run under seeded global generators, which other threads would be drawing from."""
        return self.request.raw and not (self.request.user.runs or self.frontend.recipe.augment.changes)

    def check_caller(self) -> None:
        """Refuse another library's wrapper that would drop or repeat data."""
        refuse_second_sharding(self.plan.options.world_size)
        if self.has_loader and not self.by_loader:
            refuse_skipping_batches()

    def setup(self) -> Setup:
        frontend, opened = self.frontend, self.shared.value
        collator = self.request.collator(frontend.recipe)
        return Setup(
            frontend=frontend,
            recipe=frontend.recipe,
            user=self.request.user,
            seed=self.plan.options.seed,
            on_frames=collator.fields.need_pitch,
            aligns=any(fields.aligns for fields in collator.all_fields),
            resamples=opened.resamples,
            left_out=opened.left_out,
        )

    def stream(self) -> BatchStream:
        collator = self.request.collator(self.frontend.recipe)
        return BatchStream(self.dataset, self.plan, self.setup(), collator, self.request.on_error)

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
        return encode_state(position, self.dataset.version, self.shared.value.settings)

    def restore(self, state: Mapping[str, Any], *, may_reopen: bool = True) -> Position:
        """Return the state's position, after moving to the version of the data that it was saved on."""
        saved = decode_state(state)
        version, options, opened = saved.version, self.plan.options, self.shared.value
        if version != (own := opened.dataset.version):
            other = f"The loader state is from version {version} of its dataset, but {opened.dataset.url}"
            afresh = f"or start afresh: with set_epoch({saved.epoch}), or load_state_dict(state, keep_version=False)."
            if self.request.pins_version or not may_reopen:
                raise StateError(f"{other} was opened at version {own}. Pass version={version!r}, {afresh}")
            try:
                opened = _open(opened.dataset.at_version(version), self.request, options)
            except MissingFileError:
                raise StateError(
                    f"{other} is other data: it has version {own} and not that one. "
                    f"Give the URL that the run started on, {afresh}"
                ) from None
        if saved.format_version == 1:
            saved = migrate_state(saved, self.request.view(opened.dataset), opened.plan, opened.settings)
        fresh_steps = opened.plan.sweep_steps if opened.plan.buckets.were_split else None
        opened = replace(opened, plan=opened.plan.resuming(SPLIT_BUCKETS.items() <= saved.settings.items()))
        position = position_of(saved, opened.settings)
        if fresh_steps and not opened.plan.buckets.were_split:
            logging.getLogger("ttsstream").warning(
                f"This run keeps the buckets that its state was saved with, and their {opened.plan.sweep_steps:,} "
                f"steps an epoch. A fresh one would pad far less, in {fresh_steps:,} steps: to change over, leave the "
                f"state out and call set_epoch({saved.epoch + 1})."
            )
        opened.plan.adopt(position)  # refuses a damaged state now, and builds its buckets once for all workers
        self.shared = Shared(opened)
        return position

    def _follow_group(self) -> None:
        """Lightning starts its process group after the user has built the dataset."""
        if process_group():
            self.rank, world_size = rank_and_world_size(self.request.rank, self.request.world_size)
            opened = self.shared.value
            if world_size != opened.plan.options.world_size:
                self.shared = Shared(replace(opened, plan=opened.plan.with_options(world_size=world_size)))


def _open(dataset: Dataset, request: Request, options: PlanOptions) -> Opened:
    """Whatever is wrong with the request shows now, not in a worker."""
    has_tokenizer = request.user.tokenizer is not None
    view = request.view(dataset)
    collator = request.collator(view.recipe)
    needs = needs_of(view.recipe, collator.all_fields, request.user.hooks)
    selection = Selection(view, request.split, needs, request.count_tokens if has_tokenizer else None)
    counts_are_known = check_request(view, selection, collator, options.shapes, has_tokenizer)
    demands_statistics = any(fields.demanded & OF_STATISTICS for fields in collator.all_fields)
    groups_by_speaker = bool(view.recipe.reference.fields) or needs.by_hooks
    tells_speakers_apart = groups_by_speaker or collator.fields.tells_speakers_apart
    frontend = view.frontend(measures=demands_statistics or None, tells_speakers_apart=tells_speakers_apart)
    plan = selection.plan(options)
    # A device's memory is not known here, so that gets a warning at most.
    limit = memory_limit() if counts_are_known and not request.raw else math.inf
    selection.check_memory(plan, collator.fields.least_bytes, limit)
    warn_of_costs(view, selection, frontend, collator, has_tokenizer)
    starts = ["f0"] * (collator.fields.is_cut and collator.fields.need_pitch)  # which moves segments onto frames
    return Opened(
        view.dataset,
        frontend,
        plan,
        view.resamples,
        frozenset(selection.left_out),
        request.split,
        starts + view.lengths,
    )
