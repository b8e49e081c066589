"""A dataset under a recipe. Its stored work is used where it fits, and made afresh where it does not."""

import os
import warnings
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
from ttsstream.frontend.build import check_compatible, frontend_for, inherited_settings, numbered, voices_of
from ttsstream.frontend.frontend import Frontend, has_ipa
from ttsstream.frontend.text.arpabet import build_lexicon
from ttsstream.frontend.text.symbols import PAD
from ttsstream.recipe.fit import Fit
from ttsstream.recipe.load import LEVEL_KEYS, PITCH_KEYS, TEXT_KEYS, at_load, changed, differences, flat
from ttsstream.transforms.level import level_gain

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
        self.dataset, self.stored, self._earlier = dataset, dataset.recipe, earlier
        self._config, self._overrides = None if config is None else os.fspath(config), dict(overrides or {})
        self.recipe = at_load(self.stored, self._config, self._overrides)
        if earlier:
            check_compatible(earlier, self.recipe)
            self.recipe = at_load(self.stored, self._config, inherited_settings(earlier) | self._overrides)
        if has_tokenizer and self.recipe.text.symbols == "none":
            self.recipe = changed(self.recipe, {"text.symbols": "corpus"}, "tokenizer")
        self.fit, self.rate = Fit.of(self.stored, self.recipe), self.recipe.audio.sample_rate
        self._overridden = {*self._overrides, *(differences(self.recipe, self.stored) if config else ())}
        self._afresh: list[str] = []  # for the one warning
        if self.recipe.has_tokens:
            self.require_text("The tokenizer" if has_tokenizer else "The recipe")

    def require_text(self, who: str) -> None:
        if not self.dataset.has_text:
            raise SettingsError(
                f"{who} asks for text, but {self.dataset.url} was converted with --no-text. Load it for a vocoder or "
                'a codec, as with config="hifigan" and that layout, or convert the corpus with its transcripts.'
            )

    @cached_property
    def plan_settings(self) -> dict[str, Any]:
        """What changes the plan, and is not as stored. A state must record it."""
        tokens = TOKEN_KEYS if self.recipe.has_tokens else ()
        keys = differences(self.recipe, self.stored, (*FRAME_KEYS, *tokens, "segment."))
        return {key: value for key, value in flat(self.recipe).items() if key in keys}

    @property
    def knows_tokens(self) -> bool:
        """Whether `index()` has the counts of this recipe's text path."""
        return self.fit.text or self._respelled is not None

    @property
    def has_other_symbols(self) -> bool:
        return "text.symbols" in self._overridden and self._respelled is None

    def index(self) -> Index:
        """Return the index, with the samples at the recipe's rate and its count of tokens."""
        index, text = self.dataset.index(self.rate), self.recipe.text
        symbols = self._respelled.counts_of(index) if self._respelled else self.stored.text.symbols_in(index["tokens"])
        index["tokens"] = text.tokens(symbols)
        return index

    def frontend(self, *, measures: bool = True) -> Frontend:
        """Unless it `measures` those that do not fit, its statistics are the stored ones."""
        dataset, recipe, stored = self.dataset, self.recipe, self.stored
        tables, statistics = dataset.voices(recipe.speakers.combine_emotion)
        known = self._earlier and voices_of(tables, recipe).keys() <= self._earlier.speaker_table.statistics.keys()
        if measures and self._needs_statistics() and not known:
            rows = sample_for_statistics(dataset.index(self.rate))
            statistics, stored = measured_afresh(dataset, rows, recipe, self.fit), recipe
            self._afresh.append(f"the speakers' statistics are measured at each start, on {len(rows):,} utterances")
        if recipe.speakers.numbered != self.stored.speakers.numbered:
            tables = numbered(tables, recipe.speakers.numbered)
        if not self.fit.text and recipe.has_tokens:
            symbols = self._respelled.symbols if self._respelled and recipe.text.symbols == "corpus" else (PAD,)
            tables = tables.model_copy(update={"symbols": symbols, "dropped_symbols": {}})
            self._overridden.add("text.symbols")
        changes_text = (recipe.text.cleaner, recipe.text.phonemes) != ("basic", "none")
        phonemized = self._phonemized() if changes_text and has_ipa(dataset.tables.symbols) else {}
        return frontend_for(
            tables, statistics, self._lexicon, phonemized, stored, recipe, self._overridden, self._earlier
        )

    def warn(self, *, needs_pitch: bool, needs_spelling: bool) -> None:
        """Say once what does not fit, and what that costs. Call it after `frontend`."""
        costs, rates = list(self._afresh), self.dataset.rates
        if needs_pitch and not self.fit.pitch:
            costs.append("f0 is tracked in every epoch, which takes several times as long as all else")
        if needs_spelling and not self.fit.text:
            slow = ", by espeak-ng at about 1 ms an utterance" * self.recipe.text.phonemes.startswith("ipa")
            costs.append(
                f"the text is cleaned in every epoch{' and all of it at each start' * self.knows_tokens}{slow}"
            )
        assignments = "".join(f" --set {key}={flat(self.recipe)[key]}" for key in self._overrides if self._is_work(key))
        flags = f" --config {self._config}" * bool(self._config) + assignments
        flags += " --set f0.track=true" * (needs_pitch and not self.recipe.f0.track)
        sentences = [f"What {self.dataset.url} stores does not fit this recipe, so {'; '.join(costs)}."] * bool(costs)
        sentences += [f"To store that: ttsstream-shard {self.dataset.url} --out NEW_URL{flags}"] * bool(costs)
        if min(rates) < self.rate and self.rate != self.stored.audio.sample_rate:
            sentences.insert(
                0, f"Clips at {min(rates):,} Hz are upsampled to {self.rate:,} Hz, so the top of the spectrum is empty."
            )
        if self._lost_its_level():
            sentences.insert(0, "Clips that the conversion resampled or rounded have its level, not the recorded one.")
        if sentences:
            warnings.warn(" ".join(sentences), stacklevel=6)

    def _is_work(self, key: str) -> bool:
        return key.startswith(("audio.", "mel.", "f0.", "text.")) and key in differences(self.recipe, self.stored)

    def _needs_statistics(self) -> bool:
        """An override of a mel's bands or window keeps the stored figures, with a warning of its own."""
        recipe = self.recipe
        is_other = self._config or differences(recipe, self.stored, ("audio.", "mel.epsilon", *PITCH_KEYS))
        lacks_pitch = not self.fit.pitch and (recipe.f0.scale != "none" or recipe.energy.standardize)
        lacks_energy = not self.fit.energy and recipe.energy.kind != "none" and bool(is_other)
        return (lacks_pitch or lacks_energy) and not recipe.speakers.stats

    def _lost_its_level(self) -> bool:
        audio, stored = self.recipe.audio, self.stored.audio
        if audio.peak or audio.rms_db or not differences(self.recipe, self.stored, LEVEL_KEYS):
            return False
        return any(abs(level_gain(sample.audio, stored) * 2**15 - 1) < 1e-3 for sample in self._one_of_each_list)

    @cached_property
    def _lexicon(self) -> bytes | None:
        if self.fit.text:
            return self.dataset.lexicon()
        if self.recipe.text.phonemes != "arpabet":
            return None
        return (self._earlier and self._earlier.lexicon) or build_lexicon(self.recipe.text)

    @cached_property
    def _respelled(self) -> Respelled | None:
        """All texts are spelled at the start only if the table, a filter or the prior depends on that."""
        recipe, select = self.recipe, self.recipe.select
        matters = (
            recipe.text.symbols == "corpus" or select.min_tokens or select.max_tokens or recipe.prior.kind != "none"
        )
        if self.fit.text or not (recipe.has_tokens and matters):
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
