"""A dataset under a recipe. Its stored work is used where it fits, and made afresh where it does not."""

import os
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from ttsstream.datasets.dataset import Dataset
from ttsstream.datasets.measuring import measured_afresh, sample_for_statistics
from ttsstream.datasets.respelling import Respelled, respelled
from ttsstream.errors import SettingsError
from ttsstream.format.columns import Index
from ttsstream.format.sample import Sample
from ttsstream.frontend.build import (
    check_compatible,
    frontend_for,
    inherited_settings,
    keeps_statistics,
    numbered,
    voices_of,
)
from ttsstream.frontend.frontend import Frontend, has_ipa
from ttsstream.frontend.text.arpabet import build_lexicon
from ttsstream.frontend.text.symbols import PAD
from ttsstream.recipe.fit import Fit
from ttsstream.recipe.load import PITCH_KEYS, TEXT_KEYS, at_load, changed, differences

FRAME_KEYS = ("audio.sample_rate", "mel.hop_length", "mel.center")
TOKEN_KEYS = (*TEXT_KEYS, "text.blanks")


class View:
    """`config` replaces the stored recipe. Then come what `earlier`'s model depends on, and the overrides."""

    def __init__(
        self,
        dataset: Dataset,
        overrides: Mapping[str, Any] | None = None,
        config: str | os.PathLike[str] | None = None,
        earlier: Frontend | None = None,
        *,
        has_tokenizer: bool = False,
    ) -> None:
        if not isinstance(config, str | os.PathLike | None):
            raise SettingsError(
                f"config is {config!r:.80}. Give a preset's name or a YAML file, and keys in overrides."
            )
        self.dataset, self.stored, self._earlier = dataset, dataset.recipe, earlier
        self.config, self.overrides = None if config is None else os.fspath(config), dict(overrides or {})
        self.recipe = at_load(self.stored, self.config, self.overrides)
        if earlier:
            check_compatible(earlier, self.recipe)
            self.recipe = at_load(self.stored, self.config, inherited_settings(earlier) | self.overrides)
        if has_tokenizer and self.recipe.text.symbols == "none":
            self.recipe = changed(self.recipe, {"text.symbols": "corpus"}, "tokenizer")
        self.fit, self.rate = Fit.of(self.stored, self.recipe), self.recipe.audio.sample_rate
        self._overridden = {*self.overrides, *(differences(self.recipe, self.stored) if config else ())}
        self.measured = 0  # the utterances that `frontend` has measured statistics on
        if self.recipe.has_tokens:
            self.require_text("The tokenizer" if has_tokenizer else "The recipe")

    def require_text(self, who: str) -> None:
        if not self.dataset.has_text:
            raise SettingsError(
                f"{who} asks for text, but {self.dataset.url} was converted with --no-text. Load it for a vocoder or "
                'a codec, as with config="hifigan" and that layout, or convert the corpus with its transcripts.'
            )

    @cached_property
    def lengths(self) -> list[str]:
        """What gives other frames or tokens than the stored recipe, in few words. A state must record it."""
        recipe, stored, text, segment = self.recipe, self.stored, self.recipe.text, self.recipe.segment
        lengths = []
        if differences(recipe, stored, FRAME_KEYS):
            lengths.append(f"{self.rate}/{recipe.mel.hop_length}" + "u" * (not recipe.mel.center))  # uncentred
        if segment != stored.segment:
            lengths += map(str, ({"samples": None} | segment.model_dump(exclude_defaults=True)).values())
        if recipe.has_tokens and (lengths or not stored.has_tokens or differences(recipe, stored, TOKEN_KEYS)):
            path = text.cleaner, text.phonemes, text.symbols, text.dictionary, text.heteronyms
            lengths += [*filter(None, path), f"{text.tokens(0)}+{1 + text.blanks}n"]
        return lengths

    @property
    def has_other_symbols(self) -> bool:
        return "text.symbols" in self._overridden and self._respelled is None

    def index(self) -> Index:
        """Return the index, with the samples at the recipe's rate and its count of tokens."""
        index, text = self.dataset.index(self.rate), self.recipe.text
        symbols = self._respelled.counts_of(index) if self._respelled else self.stored.text.symbols_in(index["tokens"])
        index["tokens"] = text.tokens(symbols)
        return index

    def frontend(self, *, measures: bool | None = None) -> Frontend:
        """`measures` statistics that do not fit: always, never, or by default if the recipe has f0 or energy."""
        dataset, recipe, stored = self.dataset, self.recipe, self.stored
        tables, statistics = dataset.voices(recipe.speakers.combine_emotion)
        earlier = self._earlier if keeps_statistics(self._earlier, recipe, self._overridden) else None
        known = earlier and voices_of(tables, recipe).keys() <= earlier.speaker_table.statistics.keys()
        if measures is not False and self._needs_statistics(bool(measures)) and not known:
            rows = sample_for_statistics(dataset.index(self.rate))
            statistics, stored = measured_afresh(dataset, rows, recipe, self.fit), recipe
            self.measured = len(rows)
        if recipe.speakers.numbered and not self.stored.speakers.numbered:
            tables = numbered(tables)
        if self._respelled:
            symbols = self._respelled.symbols if recipe.text.symbols == "corpus" else (PAD,)
            tables = tables.model_copy(update={"symbols": symbols, "dropped_symbols": {}})
            self._overridden.add("text.symbols")
        changes_text = (recipe.text.cleaner, recipe.text.phonemes) != ("basic", "none")
        phonemized = self._phonemized() if changes_text and has_ipa(dataset.tables.symbols) else {}
        return frontend_for(
            tables, statistics, self._lexicon, phonemized, stored, recipe, self._overridden, self._earlier
        )

    def _needs_statistics(self, demanded: bool) -> bool:
        """An override of a mel's bands or window keeps the stored figures, with a warning of its own."""
        recipe = self.recipe
        is_other = self.config or differences(recipe, self.stored, ("audio.", "mel.epsilon", *PITCH_KEYS))
        lacks_pitch = not self.fit.pitch and (demanded or recipe.f0.scale != "none" or recipe.energy.standardize)
        lacks_energy = not self.fit.energy and (demanded or recipe.energy.kind != "none") and bool(is_other)
        return (lacks_pitch or lacks_energy) and not recipe.speakers.stats

    @cached_property
    def _lexicon(self) -> bytes | None:
        if self.fit.text:
            return self.dataset.lexicon()
        if self.recipe.text.phonemes != "arpabet":
            return None
        return (self._earlier and self._earlier.lexicon) or build_lexicon(self.recipe.text)

    @cached_property
    def _respelled(self) -> Respelled | None:
        recipe = self.recipe
        if self.fit.text or not recipe.has_tokens:
            return None
        lists = {
            (s.details.get("corpus"), s.details["language"]): s.details.get("phonemized")
            for s in self._one_of_each_list
        }
        return respelled(self.dataset, recipe.text, self._lexicon, {key for key, flag in lists.items() if flag})

    @cached_property
    def _one_of_each_list(self) -> list[Sample]:
        """Only samples say whether a list was phonemes."""
        index = self.dataset.index()
        _, firsts = np.unique(index["corpus"].astype(np.int32) << 16 | index["language"], return_index=True)
        return [sample for sample in self.dataset.try_samples(index[firsts]) if isinstance(sample, Sample)]

    def _phonemized(self) -> dict[str, bool]:
        found = defaultdict(set)
        for sample in self._one_of_each_list:
            found[sample.details["language"]].add(bool(sample.details.get("phonemized")))
        return {language: all(kinds) for language, kinds in sorted(found.items()) if len(kinds) == 1}
