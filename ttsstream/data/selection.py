"""Selection: the utterances of a view that a split and the filters leave, and the plan of their epochs."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ttsstream.data.mix import Mix
from ttsstream.data.partial_columns import find_partial_columns
from ttsstream.data.snapshot import Snapshot, audio_identities
from ttsstream.data.view import View
from ttsstream.data.voices import check_mix
from ttsstream.errors import SettingsError
from ttsstream.features.resolve import Resolution, resolve
from ttsstream.features.text import TOKENS
from ttsstream.format.records import LABELS, SIDECAR, SKIPS_SAMPLE, TRAIN, Index, sidecar_fields
from ttsstream.plan.buckets import Population
from ttsstream.plan.epochs import Plan
from ttsstream.plan.options import PlanOptions
from ttsstream.plan.references import References, speakers_without_choice
from ttsstream.plan.selection import Filter, Mask, Skips, select, stored_filters
from ttsstream.plan.sizing import round_up
from ttsstream.plan.weights import Weights

TokenCounter = Callable[[dict[str, Any], bool], int]  # of a catalog's entry, and whether its text is phonemes
CHUNK = 2**18  # rows, so that looking through a large index takes little memory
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

    Without a `resolution`, it selects for the default batch. `count_tokens` stands for the user's tokenizer.

    Attributes:
        index: The selected records.
        report: A line on what each filter removed.
        left_out: A sentence on each column that batches cannot hold, because some selected utterances lack it.
    """

    def __init__(
        self, view: View, split: str, resolution: Resolution | None = None, count_tokens: TokenCounter | None = None
    ) -> None:
        self._mix, self._split, self.recipe = view.mix, split, view.recipe
        resolution = resolution or resolve(view.batch_request(split=split))
        reads = resolution.reads
        tracks_f0 = "f0" in reads.cached and not all(member.has_cached("f0") for member in view.members)
        if reads.audio or tracks_f0:
            view.check_resampling()
        index = view.index(reads)
        for_batch = _filters_for_batch(view, index, resolution, count_tokens)
        filters = chain(view.filters(index), (each for each in for_batch if not each.passes.all()))
        rows, allowed, self.report = select(index, split, filters, self.recipe.select.limit)
        self.index = index if rows.all() else index[rows]
        self._skipped = view.skipped_idx()

        self._references: References | None = None
        self._spare_references: References | None = None
        fetched = self.index
        if self.recipe.reference.fields:
            borrowed = self._prepare_references(index, allowed & ~rows)
            if borrowed.any():
                fetched = index[rows | borrowed]

        self.left_out = find_partial_columns(view.mix, fetched, resolution)
        if not resolution.request.users_features:  # which may read such a column where a row has it
            self._stop_fetching(self.left_out)
        self._check_planned_lengths()

    def plan(self, options: PlanOptions) -> Plan:
        """Plan the epochs, after naming any utterance that no batch could hold."""
        index, recipe, multiple, tables = self.index, self.recipe, options.shapes.frame_multiple, self._mix.tables
        if recipe.batch.length_of and (options.shapes.max_shapes or multiple > 1):
            raise SettingsError(
                "Shapes pad mel frames, and batch.length_of plans by a column. Leave one of them out, and pad the "
                "column in a layout of your own."
            )
        if options.max_frames:
            self._check_frames(options.max_frames, multiple)
        if options.sampling.by in ("corpus", "speaker") and not recipe.speakers.join_by_name:
            check_mix(self._mix, options.sampling.by)
        weights = Weights.of(options.sampling, index, tables)
        population = Population(index, recipe, weights, self._skips(), self._references, self._spare_references)
        plan = Plan(population, options)
        if weights and weights.rates.max() > max(2, plan.sweep_steps / 8):
            names = {number: name for name, number in getattr(tables, LABELS[weights.column]).items()}
            logging.getLogger("ttsstream").warning(
                f"Sampling repeats each utterance of the {weights.column} {names[int(weights.rates.argmax())]!r} "
                f"{weights.rates.max():.0f} times in {plan.sweep_steps:,} steps. Keeping those repeats in different "
                "batches takes wide buckets and so much padding, and may fail. Lower its weight or the temperature."
            )
        return plan

    def _check_frames(self, max_frames: int, multiple: int) -> None:
        """Refuse an utterance that is over the budget by itself, and say which bound would leave it out."""
        index, recipe = self.index, self.recipe
        too_long = self._describe_excess(round_up(recipe.planned_frames(index), multiple), max_frames, "frames")
        if not too_long:
            return
        if recipe.batch.length_of:
            samples = index["samples"][index["length"] > max_frames].min() - 1
        else:
            samples = recipe.mel.most_samples(max_frames // multiple * multiple) / recipe.augment.stretch
        seconds = samples * 100 // recipe.audio.sample_rate / 100
        raise SettingsError(
            f"max_frames is {max_frames:,}, but {too_long}. "
            f'Raise it, or leave such clips out with overrides={{"select.max_seconds": {max(seconds, 0):g}}}.'
        )

    def check_tokens(self, max_tokens: int) -> None:
        """Refuse a text that has more tokens than the fixed shapes allow."""
        if too_long := self._describe_excess(self.index["tokens"], max_tokens, "tokens"):
            raise SettingsError(
                f"Shapes.max_tokens is {max_tokens:,}, but {too_long}. "
                f'Raise it, or leave such texts out with overrides={{"select.max_tokens": {max_tokens}}}.'
            )

    def check_memory(self, plan: Plan, bytes_of: Callable[[Mapping[Any, Any]], Any], limit: float) -> None:
        """Name the utterance that makes a batch outsized. `bytes_of` gives a row's size from its lengths, by axis."""
        worst = []  # of each chunk: the bytes of its largest batch, the idx that makes it so, and its rows
        for start in range(0, len(self.index), CHUNK):
            part = self.index[start : start + CHUNK]
            samples = self.recipe.samples_of(part)
            row_bytes = bytes_of({"frames": self.recipe.frames(samples), "tokens": part["tokens"], "samples": samples})
            batch_rows = plan.rows_in_batches[np.searchsorted(plan.buckets.edges, self.recipe.planned_frames(part))]
            sizes = batch_rows * row_bytes
            top = sizes.argmax()
            worst.append((sizes[top], int(part["idx"][top]), batch_rows[top]))
        size, idx, rows = max(worst)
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

    def _stop_fetching(self, columns: Iterable[str]) -> None:
        for name in columns:
            if SIDECAR + name in sidecar_fields(self.index):
                self.index[SIDECAR + name]["size"] = 0
                self.index[SKIPS_SAMPLE] = False  # that entry may have been the one to stand in

    def _check_planned_lengths(self) -> None:
        column = self.recipe.batch.length_of
        if column and not ("length" in (self.index.dtype.names or ()) and self.index["length"].all()):
            raise SettingsError(
                f"batch.length_of names {column!r}, which is no derived array, and only those have their lengths in "
                "an index. Derive it, if only by a function that returns a packed column."
            )

    def _prepare_references(self, index: Index, unselected: Mask) -> Mask:
        """Choose the records that references are drawn from. Return a mask of those that are not selected themselves.

        They are the selected ones, with two exceptions for held-out clips. Copies of one recording count once. And a
        speaker who is then left without a choice borrows their clips of the train split.
        """
        candidates, originals, borrowed = self.index, dict[int, int](), np.zeros(len(index), bool)
        held_out = self.index[self.index["split"] != TRAIN]
        if len(held_out):
            originals = self._originals_of_copies(held_out)
            usable = held_out[~np.isin(held_out["idx"], [*originals, *self._skipped])]
            borrowers = speakers_without_choice(usable, held_out)
            borrowed = unselected & (index["split"] == TRAIN) & np.isin(index["speaker"], borrowers)
            without_copies = candidates[~np.isin(candidates["idx"], list(originals))]
            candidates = np.concatenate([without_copies, index[borrowed]])
        self._references = References(candidates, originals)
        if len(self._skipped):  # whoever draws a skipped clip draws again from the others
            self._spare_references = References(candidates[~np.isin(candidates["idx"], self._skipped)], originals)
        return borrowed

    def _originals_of_copies(self, held_out: Index) -> dict[int, int]:
        """Map the idx of each of these records that repeats an earlier one's audio and speaker to that one's."""
        idx, _, audio = audio_identities(self._mix.members)
        audio = audio[np.isin(idx, held_out["idx"])]  # both are in the index's order
        firsts: dict[tuple[int, int], int] = {}
        originals = {}
        for (own, speaker), recording in zip(held_out[["idx", "speaker"]].tolist(), audio.tolist(), strict=True):
            if (first := firsts.setdefault((speaker, recording), own)) != own:
                originals[own] = first
        return originals

    def _skips(self) -> Skips | None:
        """Return what `select.skip_*` leaves out. The steps are a training run's, so held-out splits ignore them."""
        steps = () if self._split in ("val", "test") else self.recipe.select.skipped_steps
        count = np.isin(self._skipped, self.index["idx"]).sum()
        if count or steps:
            self.report.append(f"select.skip_* leaves out {count:,} utterances and {sum(map(len, steps)):,} steps")
            logging.getLogger("ttsstream").warning(f"{self.report[-1]} (split {self._split})")
        if count or steps or self._spare_references:  # a clip that is not selected may still be drawn as a reference
            return Skips(self._skipped, steps)
        return None

    def _describe_excess(self, amounts: NDArray[np.integer[Any]], limit: int, unit: str) -> str | None:
        """Name the utterance that is furthest over a limit, if any is."""
        count = int((amounts > limit).sum())
        if not count:
            return None
        [entry] = self._mix.look_up([int(self.index["idx"][amounts.argmax()])], "key", "audio")
        others = f", and {count - 1:,} more utterances are over it" if count > 1 else ""
        return f"{entry['key']} ({entry['audio']}) has {amounts.max():,} {unit}{others}"


def _filters_for_batch(
    view: View, index: Index, resolution: Resolution, count_tokens: TokenCounter | None
) -> Iterator[Filter]:
    """Yield filters for what this batch cannot hold: utterances without a frame or a token, or too short to align."""
    recipe = view.recipe
    frames = recipe.frames(recipe.samples_of(index))
    yield Filter("having no frame", frames > 0, "Use a shorter mel.hop_length.")
    if resolution.needs(TOKENS) and count_tokens is None:
        is_garbled = np.concatenate([member.garbled_texts() for member in view.members])
        has_text = (recipe.text.symbols_in(index["tokens"]) > 0) & ~is_garbled
        yield Filter("losing most symbols to text.symbols", has_text, "Choose a table that fits the texts.")
    if resolution.aligns:
        fits = frames >= index["tokens"]
        if count_tokens and not fits.all():  # the index has our own counts, and a tokenizer's may be far lower
            fits[~fits] = frames[~fits] >= _count_users_tokens(view, index[~fits], count_tokens)
        fix = "Use a shorter mel.hop_length or fewer tokens, or ask for no alignment: set prior.kind to none."
        yield Filter("having too few frames to align the tokens with", fits, fix)


def _count_users_tokens(view: View, records: Index, count_tokens: TokenCounter) -> NDArray[np.int64]:
    entries = view.mix.look_up(records["idx"].tolist(), "key", "text", "corpus", "language")
    phonemized = {
        (view.mix.name_of(number, "corpora", corpus), language)
        for number, snapshot in enumerate(view.mix.members)
        for corpus, language in snapshot.phonemized
    }
    return np.array([count_tokens(entry, (entry["corpus"], entry["language"]) in phonemized) for entry in entries])
