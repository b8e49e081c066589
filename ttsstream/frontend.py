"""What a model needs to know of its dataset: the recipe, the id tables and the speakers' statistics."""

import warnings
from collections.abc import Iterable, Mapping
from typing import SupportsInt

from ttsstream.errors import DataError, some
from ttsstream.format.manifest import Manifest, Tables
from ttsstream.format.statistics import SpeakerStatistics, read_given_statistics
from ttsstream.recipe.model import Recipe
from ttsstream.text.characters import PAD, clean


class Frontend:
    """The text path and the tables of a dataset. Get one from `TTSDataset.frontend`; the constructor is private."""

    def __init__(self, recipe: Recipe, tables: Tables, statistics: Mapping[str, SpeakerStatistics]) -> None:
        self.recipe = recipe
        self.symbols = tables.symbols
        self.speaker_ids = dict(tables.speakers)
        self.accent_ids = dict(tables.languages)
        self.statistics = dict(statistics)
        self._symbol_ids = {symbol: number for number, symbol in enumerate(self.symbols)}

    def encode(self, text: str, language: str | None = None) -> list[int]:
        """Return the ids that a batch would hold for this text. Characters are the same in every language."""
        return self._ids(clean(text, self.recipe.text.cleaner))

    def decode(self, ids: Iterable[SupportsInt]) -> str:
        """Return the cleaned text of these ids, without padding."""
        numbers = [int(number) for number in ids]
        if unknown := [number for number in numbers if not 0 <= number < len(self.symbols)]:
            raise DataError(
                f"The ids {some(unknown)} are outside the table of {len(self.symbols)} symbols. "
                "Decode ids with the frontend or the tokenizer that made them."
            )
        return "".join(self.symbols[number] for number in numbers if self.symbols[number] != PAD)

    def _ids(self, cleaned: str) -> list[int]:
        try:
            return [self._symbol_ids[symbol] for symbol in cleaned]
        except KeyError:
            unknown = sorted(set(cleaned) - self._symbol_ids.keys())
            raise DataError(
                f"The text {cleaned!r:.80} has characters that the corpus never had: {some(unknown)}. "
                "Spell them out, or leave them out."
            ) from None


def frontend_for(manifest: Manifest, recipe: Recipe, stats_overridden: bool) -> Frontend:
    """Return the frontend of a stored dataset that is read with `recipe`: the stored one, with any overrides."""
    stored, speakers, measured = manifest.recipe, manifest.tables.speakers, manifest.statistics
    if recipe.speakers.stats and stats_overridden:
        return Frontend(recipe, manifest.tables, read_given_statistics(recipe.speakers.stats, speakers))
    given = measured.given if recipe.speakers.stats else None
    outdated = [f"mel.{key}" for key, value in recipe.mel if key != "noise" and value != getattr(stored.mel, key)]
    if given and recipe.energy.kind != stored.energy.kind:
        outdated.append("energy.kind")
    if outdated:
        warnings.warn(
            f"Overriding {', '.join(outdated)} changes the energy, so the stored statistics (speaker_energy_mean and "
            "speaker_energy_std) no longer fit it. Convert again with these settings, or override speakers.stats too.",
            stacklevel=4,
        )
    statistics = given or {name: measured.computed(name, recipe.energy.kind) for name in speakers}
    return Frontend(recipe, manifest.tables, statistics)
