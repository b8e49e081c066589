"""Choice: the records that a split and the filters leave, as plain data that the ranks of a node can share."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ttsstream.data.mix import Mix
from ttsstream.data.partial_columns import find_partial_columns
from ttsstream.data.planned_lengths import fill_in_lengths
from ttsstream.data.reference_columns import read_chosen, read_groups
from ttsstream.data.snapshot import audio_identities
from ttsstream.data.view import View
from ttsstream.errors import SettingsError, counted
from ttsstream.features.length_terms import check_length_terms
from ttsstream.features.resolve import Resolution
from ttsstream.features.text import TOKENS
from ttsstream.format.records import SIDECAR, SKIPS_SAMPLE, TRAIN, Index, sidecar_fields
from ttsstream.plan.options import Sampling
from ttsstream.plan.references import (
    AnyReferences,
    ByIdx,
    ChosenReferences,
    References,
    groups_of,
    groups_without_choice,
)
from ttsstream.plan.selection import Filter, Mask, Skips, select, zero_weight_filters
from ttsstream.recipe.load import SYMBOL_PRESETS
from ttsstream.utils.node_cache import NodeCache
from ttsstream.utils.notes import hold_notes, log_note, log_notes

TokenCounter = Callable[[dict[str, Any], bool], int]  # of a catalog's entry, and whether its text is phonemes


class CountedText(NamedTuple):
    """What the user's tokenizer was asked, and what it answered."""

    entry: dict[str, Any]
    is_phonemes: bool
    tokens: int


class Choice:
    """The selected records, and the references that they may get. It refers to no store, and so to no credentials.

    `_describe_inputs` must cover all that it depends on, and its log messages must go through `log_note`.

    Attributes:
        index: The selected records.
        report: A line on what each filter removed.
        left_out: A sentence on each column that batches cannot hold, because some selected utterances lack it.
        skips: What `select.skip_*` leaves out.
        counted: The texts whose fate the user's tokenizer has decided.
    """

    def __init__(
        self, view: View, split: str, resolution: Resolution, count_tokens: TokenCounter | None, sampling: Sampling
    ) -> None:
        recipe, mix = view.recipe, view.mix
        self.counted: list[CountedText] = []
        check_length_terms(recipe, mix.user_columns)
        index = view.index(resolution.reads)
        for_batch = self._filters_for_batch(view, index, resolution, count_tokens)
        chosen = read_chosen(mix, recipe.reference.from_) if recipe.reference.from_ else None
        if chosen is not None:
            for_batch = chain(for_batch, _filters_for_chosen(view, index, chosen, sampling))
        filters = chain(
            view.filters(index),
            zero_weight_filters(index, mix.tables, sampling),
            (each for each in for_batch if not each.passes.all()),
        )
        rows, allowed, self.report = select(index, split, filters, recipe.select.limit)
        groups = read_groups(mix, index, recipe.reference.by) if recipe.reference.by else None
        if groups is not None:
            rows &= ~self._find_alone(index, rows, allowed, groups_of(index, groups))
        self.index = index if rows.all() else index[rows]
        self._skipped = view.skipped_idx()

        self.references: AnyReferences | None = None
        self.spare_references: References | None = None
        fetched = self.index
        if recipe.reference.fields:
            if chosen is not None:
                borrowed = self._take_chosen_references(mix, index, chosen, str(recipe.reference.from_)) & ~rows
            else:
                borrowed = self._prepare_references(mix, index, allowed & ~rows, groups)
            if borrowed.any():
                fetched = index[rows | borrowed]

        self.left_out = find_partial_columns(view.mix, fetched, resolution)
        if not resolution.request.users_features:  # which may read such a column where a row has it
            self._stop_fetching(self.left_out)
        if terms := resolution.request.length_terms:
            fill_in_lengths(self.index, terms, self.references, view)
        # The steps are a training run's, so held-out splits ignore them.
        self.skips = self._find_skips(split, () if split in ("val", "test") else recipe.select.skipped_steps)

    def _filters_for_batch(
        self, view: View, index: Index, resolution: Resolution, count_tokens: TokenCounter | None
    ) -> Iterator[Filter]:
        """Yield filters for what this batch cannot hold: utterances without a frame or a token, or too few frames."""
        recipe = view.recipe
        frames = recipe.frames(recipe.samples_of(index))
        yield Filter("having no frame", frames > 0, "Use a shorter mel.hop_length.")
        if resolution.needs(TOKENS) and count_tokens is None:
            is_garbled = np.concatenate([member.garbled_texts() for member in view.members])
            has_text = (recipe.text.symbols_in(index["tokens"]) > 0) & ~is_garbled
            yield Filter("losing most symbols to text.symbols", has_text, "Choose a table that suits the texts.")
        if resolution.aligns:
            fits = frames >= index["tokens"]
            if count_tokens and not fits.all():  # the index has our own counts, and a tokenizer's may be far lower
                self.counted = _count_users_tokens(view.mix, index[~fits], count_tokens)
                fits[~fits] = frames[~fits] >= np.array([text.tokens for text in self.counted])
            fix = "Use a shorter mel.hop_length or fewer tokens, or ask for no alignment: set prior.kind to none."
            yield Filter("having too few frames to align the tokens with", fits, fix)

    def _stop_fetching(self, columns: Iterable[str]) -> None:
        for name in columns:
            if SIDECAR + name in sidecar_fields(self.index):
                self.index[SIDECAR + name]["size"] = 0
                self.index[SKIPS_SAMPLE] = False  # that entry may have been the one to stand in

    def _find_alone(self, index: Index, selected: Mask, allowed: Mask, groups: ByIdx) -> Mask:
        """Mark the selected records whose group has no other clip. As their own references, they would teach copying.

        Raises:
            SettingsError: Most are alone, so the column is probably the wrong one.
        """
        is_train = index["split"] == TRAIN
        in_train = np.bincount(groups[allowed & is_train], minlength=groups.max() + 1)[groups]
        among_selected = np.bincount(groups[selected], minlength=groups.max() + 1)[groups]
        is_alone = selected & (among_selected == 1) & (is_train | (in_train == 0))  # a held-out clip may borrow
        alone, count = int(is_alone.sum()), int(selected.sum())
        if alone > count / 2:
            raise SettingsError(
                f"reference.by leaves {alone:,} of {counted(count, 'selected utterance')} alone in a group, and so "
                "without a reference. Choose a column whose values several clips share."
            )
        if alone:
            self.report.append(
                f"being alone in its reference.by group removed {alone:,} of {counted(count, 'utterance')}"
            )
            log_note(logging.WARNING, self.report[-1])
        return np.asarray(is_alone)

    def _take_chosen_references(self, mix: Mix, index: Index, chosen: ByIdx, column: str) -> Mask:
        """Give each selected record the reference that it names in a column. Return a mask of those references."""
        own = chosen[self.index["idx"]]
        if len(unknown := self.index["idx"][own < 0]):
            [entry] = mix.names_of([int(unknown[0])])
            others = f", and likewise {counted(len(unknown) - 1, 'more utterance')}" if len(unknown) > 1 else ""
            raise SettingsError(
                f"reference.from: the {column} of {entry['key']} ({entry['audio']}) names no single utterance of its "
                f"dataset{others}. Store a key there, or an audio path as listed, or leave such rows out with "
                "select.exclude_keys."
            )
        self.references = ChosenReferences(index, chosen)
        self._skipped = np.union1d(self._skipped, self.index["idx"][np.isin(own, self._skipped)])
        return np.isin(index["idx"], own)

    def _prepare_references(self, mix: Mix, index: Index, unselected: Mask, groups: ByIdx | None) -> Mask:
        """Choose the records that references are drawn from. Return a mask of those that are not selected themselves.

        They are the selected ones, with two exceptions for held-out clips. Copies of one recording count once. And a
        speaker or a group that is then left without a choice borrows its clips of the train split.
        """
        candidates, originals, borrowed = self.index, dict[int, int](), np.zeros(len(index), bool)
        held_out = self.index[self.index["split"] != TRAIN]
        if len(held_out):
            originals = self._originals_of_copies(mix, held_out, groups)
            usable = held_out[~np.isin(held_out["idx"], [*originals, *self._skipped])]
            borrowers = groups_without_choice(usable, held_out, groups)
            borrowed = unselected & (index["split"] == TRAIN) & np.isin(groups_of(index, groups), borrowers)
            without_copies = candidates[~np.isin(candidates["idx"], list(originals))]
            candidates = np.concatenate([without_copies, index[borrowed]])
        self.references = References(candidates, originals, groups)
        if len(self._skipped):  # whoever draws a skipped clip draws again from the others
            others = candidates[~np.isin(candidates["idx"], self._skipped)]
            self.spare_references = References(others, originals, groups)
        return borrowed

    def _originals_of_copies(self, mix: Mix, held_out: Index, groups: ByIdx | None) -> dict[int, int]:
        """Map the idx of each of these records that repeats an earlier one's audio and group to that one's."""
        idx, _, audio = audio_identities(mix.members)
        audio = audio[np.isin(idx, held_out["idx"])]  # both are in the index's order
        firsts: dict[tuple[int, int], int] = {}
        originals = {}
        identities = zip(groups_of(held_out, groups).tolist(), audio.tolist(), strict=True)
        for own, identity in zip(held_out["idx"].tolist(), identities, strict=True):
            if (first := firsts.setdefault(identity, own)) != own:
                originals[own] = first
        return originals

    def _find_skips(self, split: str, steps: tuple[range, ...]) -> Skips | None:
        count = np.isin(self._skipped, self.index["idx"]).sum()
        if count or steps:
            self.report.append(
                f"select.skip_* leaves out {counted(count, 'utterance')} and {counted(sum(map(len, steps)), 'step')}"
            )
            log_note(logging.WARNING, f"{self.report[-1]} (split {split})")
        if count or steps or self.spare_references:  # a clip that is not selected may still be drawn as a reference
            return Skips(self._skipped, steps)
        return None


def _filters_for_chosen(view: View, index: Index, chosen: ByIdx, sampling: Sampling) -> Iterator[Filter]:
    """Yield filters for the utterances that name a reference which they may not get."""
    own, is_excluded = chosen[index["idx"]], view.find_excluded(index)
    for each in zero_weight_filters(index, view.mix.tables, sampling):
        is_excluded |= ~each.passes
    is_allowed = ~np.isin(own, index["idx"][is_excluded])
    yield Filter("having an excluded reference", is_allowed, "Exclude fewer, or choose other references.")
    splits = np.full(len(chosen) + 1, TRAIN, np.int8)  # by idx. The last stands for a reference that is unknown
    splits[index["idx"]] = index["split"]
    is_allowed = (splits[own] == TRAIN) | (splits[own] == index["split"])
    yield Filter("having a reference in another held-out split", is_allowed, "Choose references in the train split.")


def share_choice(
    view: View, split: str, resolution: Resolution, count_tokens: TokenCounter | None, sampling: Sampling
) -> tuple[Choice, NodeCache]:
    """Return the choice, from another rank of the node if one has made it, and the cache for what follows from it."""
    choose = partial(Choice, view, split, resolution, count_tokens, sampling)
    if view.mix.node_cache.shares:
        inputs = _describe_inputs(view, split, resolution, has_tokenizer=count_tokens is not None)
        cache = view.mix.node_cache.narrow([inputs, sampling.left_out and (sampling.by, sampling.left_out)])
        choice, notes = cache.get("index", partial(hold_notes, choose))
        # Nothing identifies a user's tokenizer, so this rank's is asked the same questions.
        if not count_tokens or all(
            count_tokens(each.entry, each.is_phonemes) == each.tokens for each in choice.counted
        ):
            log_notes(notes)
            # Two tokenizers may each have built a choice under one key.
            return choice, cache.narrow([each.tokens for each in choice.counted])
    return choose(), NodeCache()


def _describe_inputs(view: View, split: str, resolution: Resolution, has_tokenizer: bool) -> list[object]:
    """Return all that a choice and its messages depend on, apart from the datasets and a tokenizer's answers."""
    symbols = None
    if view.recipe.text.symbols not in SYMBOL_PRESETS:
        with suppress(OSError):  # the conversion's own file is not needed any more
            symbols = Path(view.recipe.text.symbols).read_bytes()
    # Texts that were spelled at load depend on other programs, such as espeak-ng, so the result stands for those.
    spellings = [member.token_counts and member.token_counts.fingerprint() for member in view.members]
    reads = [sorted(each) if isinstance(each, frozenset) else each for each in resolution.reads]
    batch = [resolution.request, reads, resolution.aligns, resolution.needs(TOKENS), has_tokenizer]
    return [view.mix.stored_filters(view.given), split, view.recipe, symbols, view.lexicon, spellings, batch]


def _count_users_tokens(mix: Mix, records: Index, count_tokens: TokenCounter) -> list[CountedText]:
    phonemized = {
        (mix.name_of(number, "corpora", corpus), language)
        for number, snapshot in enumerate(mix.members)
        for corpus, language in snapshot.phonemized
    }
    counted = []
    for entry in mix.look_up(records["idx"].tolist(), "key", "text", "corpus", "language"):
        is_phonemes = (entry["corpus"], entry["language"]) in phonemized
        counted.append(CountedText(entry, is_phonemes, count_tokens(entry, is_phonemes)))
    return counted
