"""A dataset under a recipe. Its stored work is used where it fits, and made afresh where it does not."""

import os
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from ttsstream.datasets.dataset import Dataset
from ttsstream.datasets.fitting import Fitting
from ttsstream.datasets.needs import AUDIO, Needs
from ttsstream.errors import SettingsError
from ttsstream.format.columns import Index
from ttsstream.format.manifest import Tables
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
from ttsstream.recipe.fit import Fit
from ttsstream.recipe.load import TEXT_KEYS, at_load, changed, differences
from ttsstream.recipe.model import Recipe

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
        self.stored, self._earlier = dataset.recipe, earlier
        self.config, self.overrides = None if config is None else os.fspath(config), dict(overrides or {})
        self.recipe = at_load(self.stored, self.config, self.overrides)
        if earlier:
            check_compatible(earlier, self.recipe)
            self.recipe = at_load(self.stored, self.config, inherited_settings(earlier) | self.overrides)
        if has_tokenizer and self.recipe.text.symbols == "none":
            self.recipe = changed(self.recipe, {"text.symbols": "corpus"}, "tokenizer")
        self.dataset, self.rate = dataset.under(self.recipe), self.recipe.audio.sample_rate
        self.resamples = not all(Fit.of(member.recipe, self.recipe).rate for member in dataset.members)
        self._overridden = {*self.overrides, *(differences(self.recipe, self.stored) if config else ())}
        if self.recipe.has_tokens:
            self.require_text("The tokenizer" if has_tokenizer else "The recipe")

    def require_text(self, who: str) -> None:
        for url in [member.url for member in self.dataset.members if not member.has_text]:
            raise SettingsError(
                f"{who} asks for text, but {url} was converted with --no-text. Load it for a vocoder or "
                'a codec, as with config="hifigan" and that layout, or convert the corpus with its transcripts.'
            )

    @property
    def lengths(self) -> list[str]:
        """What gives another plan than the stored recipe does, in few words. A state must record it."""
        column = self.recipe.batch.length_of
        is_other = column != self.stored.batch.length_of
        return [*_other_lengths(self.recipe, self.stored), *[f"by {column}"] * is_other, *self.dataset.names]

    @property
    def changes_lengths(self) -> bool:
        return any(_other_lengths(self.recipe, member.recipe) for member in self.dataset.members)

    @property
    def has_other_symbols(self) -> bool:
        return "text.symbols" in self._overridden and not all(each.respelled for each in self.fittings)

    def index(self, needs: Needs = AUDIO) -> Index:
        """Return the index, with the samples at the recipe's rate and its count of tokens."""
        return self.dataset.joined_index(each.index(needs) for each in self.fittings)

    def frontend(self, *, measures: bool | None = None) -> Frontend:
        """`measures` statistics that do not fit: always, never, or by default if the recipe has f0 or energy."""
        dataset, recipe, first = self.dataset, self.recipe, self.fittings[0]
        earlier = self._earlier if keeps_statistics(self._earlier, recipe, self._overridden) else None
        known = earlier and voices_of(self._tables(), recipe).keys() <= earlier.speaker_table.statistics.keys()
        voices = []
        for each in self.fittings:
            is_given = recipe.speakers.stats and (each is first or "speakers.stats" in self._overridden)
            voices.append(each.voices(measures=not (measures is False or known or is_given), demanded=bool(measures)))
        tables, statistics = dataset.joined_voices(voices)
        if recipe.speakers.numbered and not self.stored.speakers.numbered:
            tables = numbered(tables)
        overridden = self._overridden | ({"text.symbols"} if first.respelled else set())
        changes_text = (recipe.text.cleaner, recipe.text.phonemes) != ("basic", "none")
        phonemized = self._phonemized() if changes_text and has_ipa(dataset.tables.symbols) else {}
        measured_under = recipe if first.has_other_statistics or measures is False else self.stored
        return frontend_for(
            tables, statistics, self.lexicon, phonemized, measured_under, recipe, overridden, self._earlier
        )

    def _tables(self) -> Tables:
        voices = [each.voices(self.recipe.speakers.combine_emotion) for each in self.dataset.members]
        return self.dataset.joined_voices(voices)[0]

    @cached_property
    def fittings(self) -> list[Fitting]:
        return [
            Fitting(member, self.recipe, self.lexicon, by_config=self.config is not None, follows=number > 0)
            for number, member in enumerate(self.dataset.members)
        ]

    @cached_property
    def lexicon(self) -> bytes | None:
        if Fit.of(self.stored, self.recipe).text:
            return self.dataset.members[0].lexicon()
        if self.recipe.text.phonemes != "arpabet":
            return None
        return (self._earlier and self._earlier.lexicon) or build_lexicon(self.recipe.text)

    def _phonemized(self) -> dict[str, bool]:
        found = defaultdict(set)
        for (_, language), flag in (item for each in self.fittings for item in each.phonemized.items()):
            found[language].add(flag)
        return {language: all(kinds) for language, kinds in sorted(found.items()) if len(kinds) == 1}


def _other_lengths(recipe: Recipe, stored: Recipe) -> list[str]:
    """Describe what gives other frames or tokens."""
    text, segment, lengths = recipe.text, recipe.segment, []
    if differences(recipe, stored, FRAME_KEYS):
        lengths.append(
            f"{recipe.audio.sample_rate}/{recipe.mel.hop_length}" + "u" * (not recipe.mel.center)
        )  # uncentred
    if segment != stored.segment:
        lengths += map(str, ({"samples": None} | segment.model_dump(exclude_defaults=True)).values())
    if recipe.has_tokens and (lengths or not stored.has_tokens or differences(recipe, stored, TOKEN_KEYS)):
        path = text.cleaner, text.phonemes, text.symbols, text.dictionary, text.heteronyms
        lengths += [*filter(None, path), f"{text.tokens(0)}+{1 + text.blanks}n"]
    return lengths
