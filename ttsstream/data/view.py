"""A dataset under a recipe. Its stored work is used where it fits, and made afresh where it does not."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ttsstream.data.dataset import Dataset
from ttsstream.data.fitting import Fitting
from ttsstream.data.needs import AUDIO, Needs
from ttsstream.data.resampling import check_resampling
from ttsstream.data.voices import check_frontend, check_mix, merge_local_speakers
from ttsstream.errors import SettingsError
from ttsstream.format.manifest import Tables
from ttsstream.format.records import Index
from ttsstream.frontend.build import (
    NamesInUse,
    check_compatible,
    frontend_for,
    id_tables,
    inherited_settings,
    keeps_statistics,
    names_in_use,
    numbered,
    voices_of,
)
from ttsstream.frontend.frontend import Frontend, has_ipa
from ttsstream.frontend.text.arpabet import build_lexicon
from ttsstream.plan.selection import Filter, StoredFilters, recipe_filters, stored_filters
from ttsstream.recipe.fit import Fit
from ttsstream.recipe.load import (
    CORPUS_FILTERS,
    TEXT_KEYS,
    at_load,
    changed,
    corpus_filters,
    differences,
    flat,
    given_settings,
)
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
        self.given = given_settings(self.config, self.overrides)
        self.recipe = at_load(self.stored, self.config, self.overrides)
        if earlier:
            check_compatible(earlier, self.recipe)
            self.recipe = at_load(self.stored, self.config, inherited_settings(earlier) | self.overrides)
        self._has_tokenizer = has_tokenizer
        if has_tokenizer and self.recipe.text.symbols == "none":
            self.recipe = changed(self.recipe, {"text.symbols": "corpus"}, "tokenizer")
        self.dataset = dataset.under(self.recipe, earlier.lexicon if earlier else None)
        self.rate = self.recipe.audio.sample_rate
        self.resamples = any(member.needs_resampling for member in self.dataset.members)
        self._overridden = {*self.overrides, *(differences(self.recipe, self.stored) if config else ())}
        if self.recipe.has_tokens:
            self.require_text("The tokenizer" if has_tokenizer else "The recipe")

    def require_text(self, who: str) -> None:
        for url in [member.url for member in self.dataset.members if not member.has_text]:
            raise SettingsError(
                f"{who} asks for text, but {url} was converted with --no-text. Load it for a vocoder or "
                'a codec, as with config="hifigan" and that layout, or convert the corpus with its transcripts.'
            )

    def check_resampling(self) -> None:
        """Refuse audio that its conversion resampled in a way that has changed this recipe's features."""
        for member in self.dataset.members:
            check_resampling(member.url, member.resampled, self.recipe.audio)

    def filters(self, index: Index) -> Iterator[Filter]:
        """Yield the filters that the members were converted with, and then the recipe's, for the whole index."""
        yield from stored_filters(index, self.dataset, self._stored_filters)
        yield from recipe_filters(index, self.dataset, self.recipe.select, self.rate)

    def skipped_idx(self) -> NDArray[np.int64]:
        """Return the utterances that the recipe's `select.skip_keys` names, or a member's."""
        keys = list(self.recipe.select.skip_keys or ())
        for stored in self._stored_filters:
            keys += stored.settings.get("select.skip_keys", ())
        return self.dataset.find_keys(keys, "select.skip_keys") if keys else np.empty(0, np.int64)

    @cached_property
    def _stored_filters(self) -> list[StoredFilters]:
        """The members' stored filters, without any that the user has lifted or that the recipe applies anyway."""
        own, filters = flat(self.recipe), []
        for stored in self.dataset.stored_filters(self.given):
            settings = {key: value for key, value in stored.settings.items() if value != own[key]}
            filters.append(stored._replace(settings=settings))
        return filters

    def garbled_texts(self) -> NDArray[np.bool_]:
        """Mark the records of the whole index whose texts lose most of their symbols to the recipe's table."""
        return np.concatenate([each.garbled_texts() for each in self.fittings])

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

    def frontend(self, *, measures: bool | None = None, tells_speakers_apart: bool = False) -> Frontend:
        """Return the tables and the scalings of this view, which go on from the earlier frontend's if there is one.

        Args:
            measures: Whether to measure statistics that do not fit. By default, if the recipe has f0 or energy.
            tells_speakers_apart: Whether it matters who speaks. If so, two voices with one local name are refused.
        """
        local_speakers = self._earlier.local_speakers if self._earlier else ()
        if tells_speakers_apart and not self.recipe.speakers.join_by_name:
            self._check_voices(measures)
        if tells_speakers_apart or not self._earlier:
            local_speakers = merge_local_speakers(local_speakers, self.dataset.local_speakers())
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
        converted_with = recipe if measures is False else self.stored
        return frontend_for(
            tables,
            statistics,
            id_tables(tables, recipe, self._names_in_use()),
            lexicon=self.lexicon,
            phonemized=phonemized,
            stored=converted_with,
            recipe=recipe,
            overridden=overridden,
            earlier=self._earlier,
            local_speakers=local_speakers,
        )

    def _check_voices(self, measures: bool | None) -> None:
        check_mix(self.dataset)
        if earlier := self._earlier:

            def own_frontend() -> Frontend:
                overrides = inherited_settings(earlier) | self.overrides
                alone = View(self.dataset, overrides, self.config, has_tokenizer=self._has_tokenizer)
                return alone.frontend(measures=measures)

            check_frontend(self.dataset, earlier, self.recipe, own_frontend)

    def _names_in_use(self) -> NamesInUse | None:
        """Return the voices and the languages that the stored filters leave, if a given table must have them."""
        settings = self.recipe.speakers
        if not settings.has_tables:
            return None
        voices, languages = set[str](), set[str]()
        for number, member in enumerate(self.dataset.members):
            stored = dict.fromkeys(CORPUS_FILTERS) | corpus_filters(member.recipe, self.given)
            tables = member.voices(settings.combine_emotion)[0]
            own = names_in_use(tables, changed(self.recipe, stored, member.url))
            voices |= {self.dataset.name_of(number, "speakers", name) for name in own.voices}
            languages |= own.languages
        return NamesInUse(voices, languages)

    def _tables(self) -> Tables:
        voices = [each.voices(self.recipe.speakers.combine_emotion) for each in self.dataset.members]
        return self.dataset.joined_voices(voices)[0]

    @cached_property
    def fittings(self) -> list[Fitting]:
        return [
            Fitting(member, self.recipe, self.lexicon, follows=number > 0)
            for number, member in enumerate(self.dataset.members)
        ]

    @cached_property
    def lexicon(self) -> bytes | None:
        if self._earlier and self._earlier.lexicon:
            return self._earlier.lexicon
        if Fit.of(self.stored, self.recipe).text:
            return self.dataset.members[0].lexicon()
        if self.recipe.text.phonemes != "arpabet":
            return None
        return build_lexicon(self.recipe.text)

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
