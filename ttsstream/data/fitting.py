"""One dataset's stored work under a recipe: what of it fits, and what is made afresh instead."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ttsstream.data.dataset import Voices
from ttsstream.data.measuring import measured_afresh, sample_for_statistics
from ttsstream.data.needs import Needs
from ttsstream.data.respelling import Respelled, garbled_by_table, respelled
from ttsstream.data.stored import Snapshot
from ttsstream.data.tally import Tally
from ttsstream.format.records import Index
from ttsstream.format.sample import Sample
from ttsstream.frontend.text.symbols import PAD, named_table
from ttsstream.recipe.model import Recipe


class Fitting:
    """Which of a dataset's stored work is valid for a recipe, and what is made in place of the rest.

    `dataset` is `under` the recipe. `follows` says that it is a later member of a mix.
    """

    def __init__(self, dataset: Snapshot, recipe: Recipe, lexicon: bytes | None, *, follows: bool) -> None:
        self.dataset, self._recipe, self._lexicon = dataset, recipe, lexicon
        self._takes_symbols = follows and recipe.text.symbols != dataset.recipe.text.symbols
        self.fit = dataset.fit
        self.measured = 0  # the utterances that `voices` has measured statistics on
        self.has_other_statistics = False  # than those of its conversion
        self.has_f0 = (self.fit.pitch and dataset.keeps_f0) or self.whole_side("f0") is not None
        self.has_phonemes = self.fit.text or self.whole_side("phonemes") is not None

    def index(self, needs: Needs) -> Index:
        """Return the index, with the samples at the recipe's rate and its count of tokens."""
        index, stored = self.dataset.index(self._recipe.audio.sample_rate, needs), self.dataset.recipe.text
        if self.respelled or stored != self._recipe.text:
            symbols = self.respelled.counts_of(index) if self.respelled else stored.symbols_in(index["tokens"])
            index["tokens"] = self._recipe.text.tokens(symbols)
        return index

    def voices(self, *, measures: bool, demanded: bool) -> Voices:
        """Statistics that do not fit are replaced if the recipe has f0 or energy, or if they are `demanded`."""
        dataset, recipe = self.dataset, self._recipe
        tables, statistics = dataset.voices(recipe.speakers.combine_emotion)
        if self.respelled:
            symbols = self.respelled.symbols if recipe.text.symbols == "corpus" else (PAD,)
            tables = tables.model_copy(update={"symbols": symbols, "dropped_symbols": {}})
        wants_energy = demanded or recipe.energy.kind != "none"
        if not (measures and self._lacks_statistics(demanded, wants_energy)):
            return tables, statistics
        self.has_other_statistics = True
        if name := self.whole_side("statistics"):
            return tables, Tally.of(dataset.sums_in(name)).statistics(None)
        rows = sample_for_statistics(dataset.index(recipe.audio.sample_rate, Needs(f0=True)))
        self.measured = len(rows)
        return tables, measured_afresh(dataset, rows, recipe)

    @cached_property
    def respelled(self) -> Respelled | None:
        text = self._recipe.text
        if (self.fit.text and not self._takes_symbols) or not self._recipe.has_tokens:
            return None
        name = self.whole_side("phonemes")
        if name and (side := self.dataset.sides[name]).recipe and side.recipe.text.symbols == text.symbols:
            columns = self.dataset.side_index(name)
            order = np.argsort(columns["idx"])
            return Respelled(side.symbols, columns["idx"][order], columns["axis_0"][order])
        return respelled(self.dataset, text, self._lexicon, self._lists_of_phonemes())

    def garbled_texts(self) -> NDArray[np.bool_]:
        """Mark the records of the index whose texts lose most of their symbols to another table than the stored one."""
        text, tables, garbled = self._recipe.text, self.dataset.tables, list[int]()
        if self.respelled:
            garbled = list(self.respelled.garbled)
        elif text.symbols != self.dataset.recipe.text.symbols:
            table = named_table(text.symbols)
            if table and (lacking := {*tables.symbols[1:], *tables.dropped_symbols} - set(table)):
                garbled = garbled_by_table(self.dataset, text, lacking, self._lists_of_phonemes())
        if not garbled:
            return np.zeros(self.dataset.stored.utterances, bool)
        return np.isin(self.dataset.index_columns("idx")["idx"], garbled)

    def _lists_of_phonemes(self) -> set[tuple[str, str]]:
        return {key for key, is_phonemes in self.phonemized.items() if is_phonemes}

    @cached_property
    def phonemized(self) -> dict[tuple[str, str], bool]:
        """Whether each corpus and language was listed as phonemes, which only samples say."""
        index = self.dataset.index()
        _, firsts = np.unique(index["corpus"].astype(np.int32) << 16 | index["language"], return_index=True)
        found = (sample.details for sample in self.dataset.try_samples(index[firsts]) if isinstance(sample, Sample))
        return {(each.get("corpus", ""), each["language"]): bool(each.get("phonemized")) for each in found}

    def _lacks_statistics(self, demanded: bool, wants_energy: bool) -> bool:
        recipe = self._recipe
        has_energy = self.dataset.stored.statistics.dataset.energy_mean.count and self.fit.energy
        wants_pitch = demanded or recipe.f0.scale != "none" or recipe.energy.standardize
        return (wants_pitch and not self.fit.pitch) or (wants_energy and not has_energy)

    def whole_side(self, kind: str) -> str | None:
        name = self.dataset.side_for(kind)
        return name if name and self.dataset.sides[name].utterances == self.dataset.stored.utterances else None
