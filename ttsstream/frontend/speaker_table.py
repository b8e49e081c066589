"""The speakers and languages that a model knows: their ids, and each speaker's statistics."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from ttsstream.errors import DataError, SettingsError, some, suggest
from ttsstream.format.manifest import speaker_emotion
from ttsstream.format.statistics import ByName, SpeakerStatistics
from ttsstream.recipe.model import Recipe


@dataclass(frozen=True)
class SpeakerTable:
    """The ids and statistics of voices and languages.

    A voice is what has an id: a speaker, or under `speakers.combine_emotion` a speaker in one emotion.
    """

    recipe: Recipe
    ids: dict[str, int]
    accent_ids: dict[str, int]
    stride: int  # between the ids of a voice's augmented copies
    size: int  # the rows of an embedding
    statistics: ByName[SpeakerStatistics]
    overall: SpeakerStatistics

    def __repr__(self) -> str:
        return f"SpeakerTable({some(self.ids)})"

    def voice(self, speaker: str, emotion: str) -> str:
        return speaker_emotion(speaker, emotion) if self.recipe.speakers.combine_emotion else speaker

    def id_of(self, voice: str) -> int:
        return _look_up("speaker", voice, self.ids, self.recipe.speakers.map)

    def number_in(self, voice: str) -> int | None:
        """Return the id that a name stands for under `speakers.numbered`, where there is no table to look it up in."""
        is_plain_number = re.fullmatch(r"0|[1-9][0-9]{0,6}", voice)  # 7 and 007 would share an id
        takes_numbers = self.recipe.speakers.numbered and not self.recipe.augment.changes  # whose ids need a stride
        return int(voice) if takes_numbers and is_plain_number else None

    def accent_id_of(self, language: str) -> int:
        return _look_up("language", language, self.accent_ids, self.recipe.speakers.accent_map)

    @cached_property
    def names(self) -> dict[int, str]:
        """Each id's voice, for the augmented copies too."""
        copies = range(len(self.recipe.augment.changes) or 1)
        return {number + copy * self.stride: name for name, number in self.ids.items() for copy in copies}

    def statistics_of(self, voice: str | int | None) -> SpeakerStatistics:
        """Return a voice's statistics, by its name or its id, or by None where there is only one voice."""
        if voice is None:
            if len(self.statistics) > 1:
                raise SettingsError(f"The scaling is each speaker's own. Give speaker=, from {some(self.ids)}.")
            return next(iter(self.statistics.values()), self.overall)
        if not isinstance(voice, str):
            if voice not in self.names:
                raise SettingsError(f"No speaker has the id {voice}. Give one from frontend.speaker_ids.")
            voice = self.names[voice]
        elif renames := self.recipe.speakers.map:
            voice = renames[voice] if renames.get(voice) in self.statistics else voice
        if voice in self.statistics:
            return self.statistics[voice]
        if self.ids:
            self.id_of(voice)  # refuses an unknown name
        return self.overall


def _look_up(kind: str, name: str, table: Mapping[str, int], renames: Mapping[str, str] | None) -> int:
    name = renames.get(name, name) if renames else name
    if name not in table:
        raise DataError(f"The {kind} {name!r} is unknown. {suggest(name, table)}")
    return table[name]
