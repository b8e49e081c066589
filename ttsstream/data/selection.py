"""Selection: the utterances of a view that a split and the filters leave, and the plan of their epochs."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ttsstream.data.choice import TokenCounter, share_choice
from ttsstream.data.mix import Mix
from ttsstream.data.snapshot import Snapshot
from ttsstream.data.view import View
from ttsstream.data.voices import check_mix
from ttsstream.errors import SettingsError, counted
from ttsstream.features.feature import Axis
from ttsstream.features.resolve import Resolution, resolve
from ttsstream.format.records import LABELS
from ttsstream.plan.buckets import Population, chunks_of
from ttsstream.plan.epochs import Plan
from ttsstream.plan.options import PlanOptions, Sampling, Shapes, round_up
from ttsstream.plan.selection import select, stored_filters
from ttsstream.plan.weights import Weights
from ttsstream.plan.widths import LENGTH, padded_sum

OUTSIZED = 4 * 2**30  # bytes of one batch
OUTSIZED_FIX = (
    'Leave long clips out with overrides={"select.max_seconds": N}, size batches by max_frames, or ask for less with '
    "batch.fields."
)


def idx_passing_stored_filters(snapshot: Snapshot, given: Mapping[str, Any]) -> NDArray[np.int32]:
    """Return the utterances of all splits that may leave a dataset. A null in `given` lifts a stored filter."""
    dataset = Mix([snapshot])
    index, stored = dataset.index(), dataset.stored_filters(given)
    kept = index["idx"][select(index, "all", stored_filters(index, dataset, stored)).rows]
    skipped = [key for each in stored for key in each.settings.get("select.skip_keys", ())]
    return np.asarray(kept[~np.isin(kept, dataset.find_keys(skipped, "select.skip_keys"))] if skipped else kept)


class Selection:
    """The utterances of a view that a split and the filters leave, and the references that they may get.

    Without a `resolution`, it selects for the default batch. `count_tokens` stands for the user's tokenizer, and
    `sampling` leaves out its groups with a weight of 0. The ranks of a node share the selection of a large dataset, so
    its index may be read-only.

    Attributes:
        index: The selected records.
        report: A line on what each filter removed.
        left_out: A sentence on each column that batches cannot hold, because some selected utterances lack it.
    """

    def __init__(
        self,
        view: View,
        split: str,
        resolution: Resolution | None = None,
        count_tokens: TokenCounter | None = None,
        sampling: Sampling | None = None,
    ) -> None:
        self._mix, self.recipe = view.mix, view.recipe
        resolution = resolution or resolve(view.batch_request(split=split))
        reads = resolution.reads
        if view.needs_audio(reads):
            view.check_resampling()
        self._choice, self._cache = share_choice(view, split, resolution, count_tokens, sampling or Sampling())
        self.index, self.report, self.left_out = self._choice.index, self._choice.report, self._choice.left_out
        fetched = reads._replace(columns=reads.columns.difference(self.left_out))
        self._reads_by_length = any(member.reads_by_length(fetched) for member in view.members)

    def plan(self, options: PlanOptions) -> Plan:
        """Plan the epochs, after naming any utterance that no batch could hold."""
        index, recipe, tables = self.index, self.recipe, self._mix.tables
        choice, cache = self._choice, self._cache
        if options.pack_length:
            self._check_packs(options.pack_length, options.pack_extra)
        if options.max_frames and not (recipe.batch.length_of or all(each.has_durations for each in self._mix.members)):
            raise SettingsError(
                "max_frames counts mel frames, and rows without audio or a duration have none. Say what it should "
                'count, as in overrides={"batch.length_of": "codes"}.'
            )
        if options.max_frames:
            budget = options.max_frames, options.shapes
            cache.get("frame budget", partial(self._check_frames, *budget), budget)
        if options.sampling.by in ("corpus", "speaker") and not recipe.speakers.join_by_name:
            check_mix(self._mix, options.sampling.by)
        weights = cache.get("weights", partial(Weights.of, options.sampling, index, tables), options.sampling)
        population = Population(index, recipe, weights, choice.skips, choice.references, choice.spare_references, cache)
        # Runs of one length would bucket a plan whose user has turned that off.
        runs_by_length = self._reads_by_length and options.sampling.bucket_width is not None and not options.pack_length
        plan = Plan(population, replace(options, runs_by_length=runs_by_length))
        if weights and not options.pack_length and weights.rates.max() > max(2, plan.sweep_steps / 8):
            names = {number: name for name, number in getattr(tables, LABELS[weights.column]).items()}
            logging.getLogger("ttsstream").warning(
                f"Sampling repeats each utterance of the {weights.column} {names[int(weights.rates.argmax())]!r} "
                f"{weights.rates.max():.0f} times in {counted(plan.sweep_steps, 'step')}. Keeping those repeats in "
                "different batches takes wide buckets and so much padding, and may fail. Lower its weight or the "
                "temperature."
            )
        return plan

    def _check_frames(self, max_frames: int, shapes: Shapes) -> None:
        """Refuse an utterance that is over the budget by itself, and say which bound would leave it out."""
        index, recipe, multiple = self.index, self.recipe, shapes.frame_multiple
        if weights := recipe.batch.length_weights:
            lengths = padded_sum({name: index[LENGTH + name] for name in weights}, weights, shapes)
            self._check_lengths(lengths, max_frames, f"max_frames is {max_frames:,}")
        elif too_long := self._describe_excess(round_up(recipe.planned_frames(index), multiple), max_frames, "frames"):
            samples = recipe.mel.most_samples(max_frames // multiple * multiple) / recipe.augment.stretch
            raise SettingsError(f"max_frames is {max_frames:,}, but {too_long}. {self._advise_bound(samples)}")

    def _check_packs(self, length: int, extra: int) -> None:
        """Refuse packing without lengths, and an utterance that no pack could hold."""
        if not self.recipe.batch.length_of:
            raise SettingsError(
                "Packing needs to know each sequence's length before it is built. Name its parts, as in "
                'overrides={"batch.length_of": {"text_ids": 1, "codes": 1}}.'
            )
        setting = f"Packing.length is {length:,}" + (f", which leaves {length - extra:,} beside extra" if extra else "")
        self._check_lengths(self.index["length"], length - extra, setting)

    def _check_lengths(self, lengths: NDArray[np.integer[Any]], limit: int, setting: str) -> None:
        if too_long := self._describe_excess(lengths, limit, "frames by batch.length_of"):
            advice = "Raise it, or leave such rows out with select.exclude_keys."
            if all(member.has_durations for member in self._mix.members):
                advice = self._advise_bound(self.index["samples"][lengths > limit].min() - 1)
            if self.recipe.reference.fields:
                advice += " A reference counts as the longest that can come, which reference.max_seconds shortens."
            raise SettingsError(f"{setting}, but {too_long}. {advice}")

    def _advise_bound(self, most_samples: float) -> str:
        seconds = max(most_samples * 100 // self.recipe.audio.sample_rate / 100, 0)
        return f'Raise it, or leave such clips out with overrides={{"select.max_seconds": {seconds:g}}}.'

    def check_tokens(self, max_tokens: int) -> None:
        """Refuse a text that has more tokens than the fixed shapes allow."""
        if too_long := self._describe_excess(self.index["tokens"], max_tokens, "tokens"):
            raise SettingsError(
                f"Shapes.max_tokens is {max_tokens:,}, but {too_long}. "
                f'Raise it, or leave such texts out with overrides={{"select.max_tokens": {max_tokens}}}.'
            )

    def check_memory(self, plan: Plan, resolution: Resolution, limit: float) -> None:
        """Name the utterance that makes a batch outsized, and refuse a batch of more than `limit` bytes."""
        find = partial(self._find_largest_batch, plan, resolution)
        size, idx, rows = self._cache.get(
            "largest batch", find, plan.options, [each.axes for each in resolution.features]
        )
        if size <= min(limit, OUTSIZED):
            return
        [entry] = self._mix.names_of([idx])
        [record] = self.index[self.index["idx"] == idx]
        message = (
            f"{entry['key']} ({entry['audio']}) has {record['samples'] / self.recipe.audio.sample_rate:,.0f} s and "
            f"{record['tokens']:,} tokens, so its batch of {rows:,} would take {size / 2**30:,.1f} GiB"
            + (f", and there are {limit / 2**30:,.1f} GiB of memory" if size > limit else "")
            + f". {OUTSIZED_FIX}"
        )
        if size > limit:
            raise SettingsError(message)
        logging.getLogger("ttsstream").warning(message)

    def _find_largest_batch(self, plan: Plan, resolution: Resolution) -> tuple[float, int, int]:
        """Return the bytes of the largest batch, the idx that makes it so, and its rows."""
        largest = []  # of each chunk
        for part in chunks_of(self.index):
            samples = self.recipe.samples_of(part)
            lengths: dict[Axis, Any] = {
                "frames": self.recipe.frames(samples),
                "tokens": part["tokens"],
                "samples": samples,
            }
            batch_rows = plan.rows_in_batches[np.searchsorted(plan.buckets.edges, self.recipe.planned_frames(part))]
            sizes = batch_rows * resolution.least_bytes(lengths)
            top = sizes.argmax()
            largest.append((float(sizes[top]), int(part["idx"][top]), int(batch_rows[top])))
        return max(largest)

    def _describe_excess(self, amounts: NDArray[np.integer[Any]], limit: int, unit: str) -> str | None:
        """Name the utterance that is furthest over a limit, if any is."""
        count = int((amounts > limit).sum())
        if not count:
            return None
        [entry] = self._mix.look_up([int(self.index["idx"][amounts.argmax()])], "key", "audio")
        others = f", and {counted(count - 1, 'more utterance is', 'more utterances are')} over it" if count > 1 else ""
        return f"{entry['key']} ({entry['audio']}) has {amounts.max():,} {unit}{others}"
