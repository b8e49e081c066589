"""Epochs: which batches follow a position, and how a position carries over to another layout."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ttsstream.errors import SettingsError, counted
from ttsstream.format.records import Index
from ttsstream.plan.buckets import Buckets, Population, chunks_of
from ttsstream.plan.hashing import key_of
from ttsstream.plan.options import FixedShape, PlanOptions, Shape, round_up
from ttsstream.plan.packs import Packs
from ttsstream.plan.partition import Integers
from ttsstream.plan.sizing import Sizer, Sizing
from ttsstream.plan.state import Cursors, Position, damaged_state
from ttsstream.plan.sweep import Slices, Sweep
from ttsstream.plan.widths import Widths, weighted_sum


class PlannedBatch(NamedTuple):
    """The records of one rank's batch."""

    records: Index
    valid: int  # the records after this many are fillers
    sweep: int  # keys the random draws; it is the epoch, unless epochs are windows
    fixed: FixedShape | None  # to pad to
    skipped: int = 0  # utterances that `Skips` took out
    references: Index | None = None  # one for each record
    packs: Integers | None = None  # under packing, each record's row of the batch

    @property
    def shape(self) -> Shape | None:
        return self.fixed.shape if self.fixed else None

    @property
    def fetched(self) -> Index:
        return self.records if self.references is None else np.concatenate([self.records, self.references])


class Plan:
    """Every rank's batches in every epoch. An epoch is one sweep through the data, or a window onto endless sweeps."""

    def __init__(self, population: Population, options: PlanOptions) -> None:
        self.population, self.options = population, options
        self._sizing = Sizing.of(options)
        weights = population.recipe.batch.length_weights
        is_padded = weights and not options.pack_length
        self._widths = Widths(weights, population.longest_terms, options.shapes) if is_padded else None
        self._sizer = Sizer(self._sizing, population.histogram, self._widths)
        if options.max_frames and not self._sizer.global_batch(self._sizer.lengths[-1:]).all():
            raise SettingsError(
                f"max_frames is {options.max_frames:,}, but the largest fixed shape pads each term of batch.length_of "
                f"to its longest, which makes {self._sizer.padded_frames(self._sizer.lengths[-1:])[0]:,}. Raise it, or "
                "leave the longest out with select.max_seconds."
            )
        self.buckets = (Packs if options.pack_length else Buckets)(population, self._sizer, options)
        self._earlier_buckets: dict[Sizing, Buckets] = {}
        self._window = options.sampling.steps_per_epoch
        self.fixed = population.cache.get("shapes", self._fixed_shapes, options) if options.shapes.max_shapes else ()
        self.sweep_steps = self._sweep(self._sizing, 0).steps
        if not self.sweep_steps:
            rows = counted(int(self.buckets.counts.sum()), "pack" if options.pack_length else "selected utterance")
            raise SettingsError(
                f"An epoch has no steps: drop_last=True, and {rows} cannot fill one "
                f"global batch of {self.global_batches[-1]:,}. Use a smaller batch, or drop_last=False."
            )
        self.steps = self._window or self.sweep_steps

    @property
    def batches_per_epoch(self) -> int:
        """The batches that each rank gets in a whole epoch."""
        return self.steps * self.options.accumulation

    @property
    def shapes(self) -> tuple[Shape, ...]:
        """The fixed shapes, with the frames that the budget counts."""
        return tuple(map(self.budgeted_shape, self.fixed))

    def budgeted_shape(self, fixed: FixedShape) -> Shape:
        """Return a fixed shape with the weighted sum of its widths for frames, if batches are planned by that."""
        if not self._widths:
            return fixed.shape
        return fixed.shape._replace(frames=int(weighted_sum(fixed.widths, self._widths.weights)))

    @property
    def global_batches(self) -> Integers:
        """The utterances in a whole step, for each bucket."""
        return self._sizer.global_batch(self.buckets.edges)

    @property
    def rows_in_batches(self) -> Integers:
        """The most rows in one rank's batch, for each bucket."""
        counts = self.global_batches if self.fixed else self.global_batches.clip(max=np.cumsum(self.buckets.counts))
        return -(-counts // self.options.slots)

    @cached_property
    def most_reference_frames(self) -> int:
        population, recipe = self.population, self.population.recipe.of_references()
        references = filter(None, [population.references, population.spare_references])
        indexes = [population.index, *(each.candidates for each in references)]
        return max(int(recipe.planned_frames(part).max()) for index in indexes for part in chunks_of(index))

    def with_options(self, **changes: Any) -> "Plan":
        return Plan(self.population, replace(self.options, **changes))

    def batches(self, start: Position, rank: int, first: int = 0, stride: int = 1) -> Iterator[PlannedBatch]:
        """Yield every `stride`th of the rank's batches in the rest of the epoch, from the `first` on."""
        accumulation = self.options.accumulation
        sweep, done = self._locate(start)
        end = start.micro_step + self.batches_left(start)
        steps, slots = np.divmod(np.arange(start.micro_step + first, end, stride), accumulation)
        steps, slots = steps + done, slots * self.options.world_size + rank  # counted from the first sweep's start
        first_number = start.epoch * self.steps + start.step - done  # of that step, counted through all epochs
        passed = 0  # the steps of earlier sweeps
        while len(steps):
            count = steps.searchsorted(passed + sweep.steps)
            slices = sweep.slices(steps[:count] - passed, slots[:count])
            for i in range(count):
                yield self._batch_of_slice(slices, i, first_number + int(steps[i]), sweep.number)
            steps, slots, passed = steps[count:], slots[count:], passed + sweep.steps
            sweep = self._sweep(self._sizing, sweep.number + 1)

    def batches_left(self, position: Position) -> int:
        if self._window:
            steps = self._window - position.step
        else:
            sweep, done = self._locate(position)
            steps = sweep.steps - done
        return steps * self.options.accumulation - position.micro_step

    def largest_batch(self) -> PlannedBatch:
        """Return a batch with as many padded frames as any, and with the longest text that fits into it."""
        if self.options.pack_length:  # all have one shape
            return next(self.batches(Position(), rank=0))
        index, edges, counts = self.population.index, self.buckets.edges, self.rows_in_batches
        padded = round_up(self._sizer.padded_frames(edges), self.options.shapes.frame_multiple)
        bucket = np.lexsort((edges, counts * padded))[-1]
        rows = np.flatnonzero(self.population.frames <= edges[bucket])
        longest = rows[np.argsort(-self.population.recipe.samples_of(index)[rows], kind="stable")[: counts[bucket]]]
        wordiest = rows[index["tokens"][rows].argmax()]
        if wordiest not in longest[:-1] and len(longest) > 1:
            longest[-1] = wordiest
        return self._make_batch(np.resize(longest, counts[bucket]), len(longest), 0, edges[bucket])

    def references_of(self, records: Index, sweep: int) -> Index | None:
        population = self.population
        if population.references is None:
            return None
        key = key_of("reference", self.options.seed, sweep)
        drawn = population.references.of(records, key)
        if population.skips and population.spare_references:  # only skipped choices change, so other steps stay
            is_skipped = np.isin(drawn["idx"], population.skips.idx)
            return np.where(is_skipped, population.spare_references.of(records, key), drawn)
        return drawn

    def sweep_of(self, epoch: int) -> int:
        """Return the sweep that an epoch starts in."""
        return self._locate(Position(epoch=epoch))[0].number

    def after(self, start: Position, batches: int) -> Position:
        steps, micro_step = divmod(start.micro_step + batches, self.options.accumulation)
        return start.model_copy(update={"step": start.step + steps, "micro_step": micro_step})

    def at_epoch(self, position: Position, epoch: int) -> Position:
        """Return the start of an epoch. A window still counts from the last change of global batch before it."""
        origin = position.origin
        if self._window and origin and (epoch, 0) >= (origin.epoch, origin.step):
            return Position(epoch=epoch, sizing=position.sizing, layout=position.layout, origin=origin)
        return Position(epoch=epoch, sizing=position.sizing if self._window else None)

    def adopt(self, position: Position) -> Position:
        """Return the position as this plan counts it, whichever global batch and layout it was reached with."""
        layout = (self.options.world_size, self.options.accumulation)
        origin = position.origin
        if position.sizing not in (None, self._sizing):
            sweep, done = self._locate(position)
            cursors = sweep.cursors_after(done)
            is_same_sweep = origin and origin.cursors and origin.sweep == sweep.number
            edges_from = origin.sizing if origin and is_same_sweep else position.sizing
            origin = Cursors(
                epoch=position.epoch,
                step=position.step,
                sweep=sweep.number,
                sizing=edges_from if edges_from and cursors.any() else self._sizing,
                cursors=tuple(cursors.tolist()) if cursors.any() else (),
            )
        unchanged = (position.sizing, position.layout) == (self._sizing, layout)
        changes = {"sizing": self._sizing, "layout": layout, "origin": origin}
        adopted = position.model_copy(update=changes | {"micro_step": position.micro_step if unchanged else 0})
        if adopted.micro_step >= self.options.accumulation or self.batches_left(adopted) < 0:
            raise damaged_state(f"step {position.step} lies outside the epoch")
        self._earlier_buckets = {s: b for s, b in self._earlier_buckets.items() if origin and s == origin.sizing}
        return adopted

    def _locate(self, position: Position) -> tuple[Sweep, int]:
        """Return the sweep that a position lies in, and how many of that sweep's steps are done."""
        sizing, origin, window = position.sizing or self._sizing, position.origin, self._window or 0
        if origin:
            sweep = self._sweep(sizing, origin.sweep, origin)
            done = (position.epoch - origin.epoch) * window + position.step - origin.step
        else:
            sweep = self._sweep(sizing, 0 if window else position.epoch)
            done = position.epoch * window + position.step
        if window and done >= sweep.steps:
            further, done = divmod(done - sweep.steps, max(1, self._sweep(sizing, 0).steps))
            sweep = self._sweep(sizing, sweep.number + 1 + further)
        if not 0 <= done <= sweep.steps:
            raise damaged_state(f"step {position.step} lies outside the epoch")
        return sweep, done

    def _sweep(self, sizing: Sizing, number: int, origin: Cursors | None = None) -> Sweep:
        resumed = origin if origin and origin.cursors else None
        buckets = self._buckets_of(resumed.sizing if resumed else sizing)
        cursors = np.array(resumed.cursors, np.int64) if resumed else np.zeros_like(buckets.counts)
        if cursors.shape != buckets.counts.shape or (cursors > buckets.counts).any():
            raise damaged_state("its cursors do not match the buckets")
        return Sweep(buckets, self._sizer_of(sizing).global_batch(buckets.edges), cursors, number, self.options)

    def _sizer_of(self, sizing: Sizing) -> Sizer:
        sizer = self._sizer if sizing == self._sizing else Sizer(sizing, self.population.histogram, self._widths)
        if not sizer.global_batch(sizer.lengths[-1:]).all():
            raise damaged_state("its frame budget is below the longest utterance")
        return sizer

    def _buckets_of(self, sizing: Sizing) -> Buckets | Packs:
        depends_on_sizing = not self.options.pack_length
        if depends_on_sizing and sizing != self._sizing and sizing not in self._earlier_buckets:
            self._earlier_buckets[sizing] = Buckets(self.population, self._sizer_of(sizing), self.options)
        return self._earlier_buckets.get(sizing, self.buckets)

    def _batch_of_slice(self, slices: Slices, number: int, step: int, sweep: int) -> PlannedBatch:
        """Return one of the micro-batches, without what is skipped in this step."""
        skips, index = self.population.skips, self.population.index
        own, edge = slice(*slices.bounds[number : number + 2]), slices.edges[number]
        rows, planned = slices.rows[own], int(slices.valid[number])
        packs = None if slices.packs is None else slices.packs[own]
        if not skips:
            return self._make_batch(rows, planned, sweep, edge)._replace(packs=packs)
        kept = skips.kept_positions(index[rows], step)
        if len(kept):
            rows, packs = rows[kept], None if packs is None else packs[kept]
        else:
            rows = skips.filler(index, np.flatnonzero(self.population.frames <= edge), rows, step)
        valid = min(len(kept), planned)
        return self._make_batch(rows, valid, sweep, edge)._replace(skipped=planned - valid, packs=packs)

    def _make_batch(self, rows: Integers, valid: int, sweep: int, edge: int) -> PlannedBatch:
        fixed = next((fixed for fixed in self.fixed if fixed.longest >= edge), None)
        # For records, `take` is ten times as fast as indexing.
        records = self.population.index.take(np.resize(rows, fixed.shape.utterances) if fixed else rows)
        return PlannedBatch(records, valid, sweep, fixed, references=self.references_of(records, sweep))

    def _fixed_shapes(self) -> tuple[FixedShape, ...]:
        """Return the shapes that `Shapes.max_shapes` pads every batch to, the shortest first."""
        population, fixed_lengths, settings = self.population, self._sizer.fixed_lengths, self.options.shapes
        assert fixed_lengths is not None
        planned, frames = population.frames, population.recipe.most_frames(population.index)
        shapes = []
        for length, size in zip(fixed_lengths.tolist(), self._sizer.global_batch(fixed_lengths).tolist(), strict=True):
            fits = planned <= length
            shape = Shape(
                size // self.options.slots,
                round_up(int(frames[fits].max()), settings.frame_multiple),
                round_up(settings.max_tokens or int(population.index["tokens"][fits].max()), settings.token_multiple),
            )
            widths = self._widths.of_terms(length, settings.frame_multiple) if self._widths else {}
            shapes.append(FixedShape(length, shape, {name: int(width) for name, width in widths.items()}))
        return tuple(shapes)
