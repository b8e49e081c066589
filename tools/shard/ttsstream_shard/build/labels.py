"""The ids of a version's speakers and other labels, and the statistics that the user gives for them."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ttsstream.errors import DataError
from ttsstream.format.manifest import Tables, speaker_emotion
from ttsstream.format.records import LABELS, RECORD
from ttsstream.format.statistics import GivenStatistics
from ttsstream.writing import Recipe, Snapshot, as_numbers, differences, flat, read_given_statistics, voices_of
from ttsstream_shard.corpus.speakers import Voice, check_voices
from ttsstream_shard.rows import distinct_rows


def check_speakers(voices: Sequence[Voice], recipe: Recipe, base: Snapshot | None) -> tuple[str, ...]:
    """Refuse one speaker's name for two voices, and return the speakers that nobody has named."""
    if not recipe.speakers.join_by_name:
        check_voices(voices, distinct_rows(base.catalog("corpus", "speaker"), "corpus", "speaker") if base else ())
    made_up = {voice.speaker for voice in voices if voice.is_made_up}
    return tuple(sorted(made_up.union(base.stored.made_up_speakers if base else ())))


def number_labels(
    rows: pa.Table, recipe: Recipe, symbols: tuple[str, ...], earlier: Snapshot | None, *, is_update: bool
) -> Tables:
    """Number the labels of all listed rows, so that a clip that turns out to be unreadable renumbers nobody.

    An update keeps every id of the `earlier` dataset. A conversion of it keeps each table of which it uses a name.
    """
    old = earlier.manifest.tables if earlier else None
    names = {table: set(rows[column].unique().to_pylist()) for column, table in LABELS.items()}
    names["speaker_emotions"] = {speaker_emotion(*pair) for pair in distinct_rows(rows, "speaker", "emotion")}
    ids: dict[str, Any] = {}
    for table, present in names.items():
        known: dict[str, int] = getattr(old, table) if old else {}
        if not is_update and present.isdisjoint(known):
            known = {}
        if table == "speakers" and recipe.speakers.numbered:
            numbers = as_numbers([*known, *present])
            if numbers and (not is_update or known.items() <= numbers.items()):
                known = numbers
        first = max(known.values(), default=-1) + 1
        ids[table] = known | {name: number for number, name in enumerate(sorted(present - set(known)), first)}
    for column, table in LABELS.items():
        if len(ids[table]) > min(np.iinfo(RECORD[column]).max, 2**24):
            raise DataError(f"The lists name {len(ids[table]):,} {table}, more than an index holds. Check --columns.")
    if old and is_update:
        stride = old.speaker_emotion_stride or len(old.speaker_emotions)
        return old.model_copy(update=ids | {"speaker_emotion_stride": stride})
    return Tables(**ids, speaker_stride=max(ids["speakers"].values(), default=-1) + 1, symbols=symbols)


def read_statistics_for(
    tables: Tables, recipe: Recipe, earlier: Snapshot | None, *, is_update: bool
) -> dict[str, GivenStatistics] | None:
    """Return the figures that `speakers.stats` gives for each speaker, or None if the recipe names no file."""
    if not recipe.speakers.stats:
        return None
    given = {}
    if earlier and takes_stored_copy(["speakers.stats"], recipe, earlier, is_update=is_update):
        given = dict(earlier.manifest.statistics.given or {})
    if new := [voice for voice in voices_of(tables, recipe) if voice not in given]:
        given |= read_given_statistics(recipe.speakers.stats, new)
    return given


def takes_stored_copy(keys: Iterable[str], recipe: Recipe, earlier: Snapshot, *, is_update: bool) -> bool:
    """Tell whether to take from a dataset what these keys' files held. Only an update prefers that to the files."""
    settings = flat(recipe)
    is_gone = any(settings[key] and not os.path.exists(settings[key]) for key in keys)
    return not differences(recipe, earlier.manifest.recipe, tuple(keys)) and (is_update or is_gone)
