"""Frontend: the text path, the id tables and the scalings, which travel with a model."""

import base64
import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, SupportsInt

import numpy as np
from pydantic import ValidationError

from ttsstream.errors import DataError, SettingsError, StateError, some, suggest
from ttsstream.format.manifest import Ids, Natural, speaker_emotion
from ttsstream.format.statistics import SpeakerStatistics
from ttsstream.frontend.text.spelling import PHONEMES, spell
from ttsstream.frontend.text.symbols import BOS, EOS, end_symbols, fitted, join_symbols, split_symbols
from ttsstream.recipe.load import explain
from ttsstream.recipe.model import Recipe, Section

FORMAT_VERSION = 1


class Saved(Section):
    """All that a frontend holds."""

    format_version: int = FORMAT_VERSION
    recipe: Recipe
    symbols: tuple[str, ...]
    speaker_ids: Ids
    accent_ids: Ids
    speaker_stride: Natural  # between the ids of a speaker's augmented copies
    num_speakers: Natural
    statistics: dict[str, SpeakerStatistics]
    overall: SpeakerStatistics
    lexicon: str | None  # in base64


class Frontend:
    """Get one from `TTSDataset.frontend` or `Frontend.from_state_dict`; the constructor is private."""

    def __init__(self, saved: Saved) -> None:
        self._saved = saved
        self.recipe = saved.recipe
        self.symbols = saved.symbols
        self.speaker_ids = dict(saved.speaker_ids)
        self.accent_ids = dict(saved.accent_ids)
        self.num_speakers = saved.num_speakers
        self.statistics = dict(saved.statistics)
        self._symbol_ids = {symbol: number for number, symbol in enumerate(self.symbols)}
        self._reported: set[str] = set()

    def state_dict(self) -> dict[str, Any]:
        """Return plain JSON data for a checkpoint. It needs neither the dataset nor the recipe's files."""
        return self._saved.model_dump(mode="json")

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Any]) -> "Frontend":
        version = state.get("format_version") if isinstance(state, Mapping) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise StateError(
                f"The frontend has format version {version}, and this ttsstream reads up to {FORMAT_VERSION}. "
                "Upgrade ttsstream."
            )
        try:
            return cls(Saved.model_validate(state))
        except ValidationError as error:
            raise StateError(
                f"The frontend's state is damaged: {explain(error)}. Pass what Frontend.state_dict() returned."
            ) from None

    def encode(self, text: str, language: str | None = None) -> list[int]:
        """Return the ids that a batch would hold for this text. Only IPA depends on the language."""
        settings = self.recipe.text
        if settings.phonemes == "ipa" and language is None and len(self.accent_ids) > 1:
            raise SettingsError(f"IPA depends on the language. Give one: {some(self.accent_ids)}.")
        lexicon = self._lexicon if settings.phoneme_share else None
        language = language or next(iter(self.accent_ids), "en_US")
        phonemized = bool(PHONEMES.search(re.sub(r"\{[^{}]+\}", "{_}", text)))
        cleaned = spell(text, settings, language, lexicon, phonemized=phonemized).cleaned
        return self._ids(self._known(split_symbols(cleaned, "{" not in self._symbol_ids), cleaned))

    def decode(self, ids: Iterable[SupportsInt]) -> str:
        """Return the cleaned text of these ids, without padding, BOS and EOS."""
        numbers = [int(number) for number in ids]
        if unknown := [number for number in numbers if not 0 <= number < len(self.symbols)]:
            raise DataError(
                f"The ids {some(unknown)} are outside the table of {len(self.symbols)} symbols. "
                "Decode ids with the frontend or the tokenizer that made them."
            )
        return join_symbols(self.symbols[n] for n in numbers if n and self.symbols[n] not in (BOS, EOS))

    def f0_scaling(self, speaker: str | int | None = None) -> tuple[float, float]:
        """Return the mean and the deviation, in Hz, that `f0.scale: standard` uses for a speaker's name or id."""
        settings = self.recipe.f0
        if settings.statistics == "fixed":
            return settings.mean or 0.0, settings.std or 1.0
        figures = self._saved.overall if settings.statistics == "dataset" else self._figures(speaker)
        return figures.f0_mean, figures.f0_std or 1.0

    def unscale_f0(self, f0: Any, speaker: Any = None, voiced: Any = None) -> Any:
        """Return Hz, with 0 where unvoiced, for a tensor or an array. `speaker` may be an id for each row."""
        values, settings = _as_array(f0), self.recipe.f0
        if settings.scale == "standard":
            if settings.distance_transform and voiced is None:
                raise SettingsError("After the distance transform, f0 does not show what is voiced. Give voiced=.")
            mean, std = _by_row([self.f0_scaling(each) for each in _speakers(speaker)], values)
            hertz, sounds = values * std + mean, values != 0
        else:
            hertz, sounds = np.exp(values) if settings.scale == "log" else values, values > 0
        return _like(f0, np.where(sounds if voiced is None else _as_array(voiced).reshape(values.shape), hertz, 0))

    def unscale_energy(self, energy: Any, speaker: Any = None) -> Any:
        """Return the mean or the norm of the log-mel. A standardized 0, as on unvoiced frames, gives the mean."""
        values, settings = _as_array(energy), self.recipe.energy
        if settings.standardize:
            figures = [self._figures(each) for each in _speakers(speaker)]
            mean, std = _by_row([(each.energy_mean, each.energy_std or 1.0) for each in figures], values)
            values = values * std + mean
        return _like(energy, values * 20 - 20 if settings.kind == "scaled_mean" else values)

    @cached_property
    def _lexicon(self) -> bytes | None:
        return base64.b64decode(self._saved.lexicon) if self._saved.lexicon else None

    def _known(self, symbols: Sequence[str], text: str) -> list[str]:
        kept, unknown = fitted(symbols, self._symbol_ids)
        if unknown and self.recipe.text.symbols == "corpus":
            raise DataError(
                f"The text {text!r:.80} has characters that the corpus never had: {some(sorted(set(unknown)))}. "
                "Spell them out, or leave them out."
            )
        for symbol in sorted(set(unknown) - self._reported):
            self._reported.add(symbol)
            logging.getLogger("ttsstream").warning(
                f"Dropping {symbol!r}, which the symbol table lacks: {unknown.count(symbol)} in {text!r:.80}"
            )
        return kept

    def _ids(self, symbols: Sequence[str]) -> list[int]:
        before, after = end_symbols(self.recipe.text)
        return list(map(self._symbol_ids.__getitem__, (*before, *symbols, *after)))

    def _voice(self, speaker: str, emotion: str) -> str:
        return speaker_emotion(speaker, emotion) if self.recipe.speakers.combine_emotion else speaker

    def _speaker_id(self, voice: str) -> int:
        return _look_up("speaker", voice, self.speaker_ids, self.recipe.speakers.map)

    def _accent_id(self, language: str) -> int:
        return _look_up("language", language, self.accent_ids, self.recipe.speakers.accent_map)

    def _figures(self, speaker: str | int | None) -> SpeakerStatistics:
        if speaker is None:
            if len(self.statistics) > 1:
                raise SettingsError(f"The scaling is each speaker's own. Give speaker=, from {some(self.speaker_ids)}.")
            return next(iter(self.statistics.values()), self._saved.overall)
        if not isinstance(speaker, str):
            if speaker not in self._names:
                raise SettingsError(f"No speaker has the id {speaker}. Give one from frontend.speaker_ids.")
            speaker = self._names[speaker]
        if speaker not in self.statistics and self.speaker_ids:
            self._speaker_id(speaker)  # refuses an unknown name
        return self.statistics.get(speaker, self._saved.overall)

    @cached_property
    def _names(self) -> dict[int, str]:
        copies = range(len(self.recipe.augment.changes) or 1)
        return {n + k * self._saved.speaker_stride: name for name, n in self.speaker_ids.items() for k in copies}


def _look_up(kind: str, name: str, table: Mapping[str, int], renames: Mapping[str, str] | None) -> int:
    name = (renames or {}).get(name, name)
    if name not in table:
        raise DataError(f"The {kind} {name!r} is unknown. {suggest(name, table)}")
    return table[name]


def _as_array(values: Any) -> np.ndarray:
    return np.asarray(values.detach().cpu().float() if hasattr(values, "detach") else values, np.float32)


def _like(original: Any, values: np.ndarray) -> Any:
    return original.float().new_tensor(values) if hasattr(original, "new_tensor") else values.astype(np.float32)


def _speakers(speaker: Any) -> list[Any]:
    speaker = speaker.tolist() if hasattr(speaker, "tolist") else speaker
    return list(speaker) if isinstance(speaker, list | tuple) else [speaker]


def _by_row(pairs: list[tuple[float, float]], values: np.ndarray) -> np.ndarray:
    return np.array(pairs).T.reshape(2, -1, *[1] * (values.ndim - 1))
