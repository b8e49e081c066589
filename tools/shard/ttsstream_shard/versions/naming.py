"""The ids of a version's speakers and other labels, and the statistics that the user gives for them."""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from ttsstream.errors import DataError
from ttsstream.format.manifest import Tables, speaker_emotion
from ttsstream.format.records import LABELS, RECORD
from ttsstream.format.statistics import GivenStatistics
from ttsstream.writing import Recipe, Snapshot, as_numbers, differences, flat, read_given_statistics, voices_of
from ttsstream_shard.rows import distinct_rows


def numbered_tables(rows: pa.Table, recipe: Recipe, symbols: tuple[str, ...], old: Tables | None, keep: bool) -> Tables:
    """Number the names of all listed rows, so that a clip that turns out to be unreadable renumbers nobody."""
    names = {table: set(rows[column].unique().to_pylist()) for column, table in LABELS.items()}
    names["speaker_emotions"] = {speaker_emotion(*pair) for pair in distinct_rows(rows, "speaker", "emotion")}
    ids: dict[str, Any] = {}
    for table, present in names.items():
        known: dict[str, int] = getattr(old, table) if old else {}
        known = known if keep or not present.isdisjoint(known) else {}
        if table == "speakers" and recipe.speakers.numbered and (numbers := as_numbers([*known, *present])):
            known = numbers if not keep or known.items() <= numbers.items() else known
        first = max(known.values(), default=-1) + 1
        ids[table] = known | {name: number for number, name in enumerate(sorted(present - set(known)), first)}
    for column, table in LABELS.items():
        if len(ids[table]) > min(np.iinfo(RECORD[column]).max, 2**24):
            raise DataError(f"The lists name {len(ids[table]):,} {table}, more than an index holds. Check --columns.")
    if old and keep:
        return old.model_copy(
            update=ids | {"speaker_emotion_stride": old.speaker_emotion_stride or len(old.speaker_emotions)}
        )
    stride = max(ids["speakers"].values(), default=-1) + 1
    return Tables(**ids, speaker_stride=stride, symbols=symbols)


def given_statistics(
    recipe: Recipe, tables: Tables, earlier: Snapshot | None, keep: bool
) -> dict[str, GivenStatistics] | None:
    if not (path := recipe.speakers.stats):
        return None
    given = {}
    if earlier and is_stored(["speakers.stats"], recipe, earlier, keep):
        given = dict(earlier.manifest.statistics.given or {})
    voices = voices_of(tables, recipe)
    return given | (read_given_statistics(path, new) if (new := [v for v in voices if v not in given]) else {})


def is_stored(keys: Iterable[str], recipe: Recipe, earlier: Snapshot, keep: bool) -> bool:
    """Tell whether to take from a dataset what these keys' files held. Only an update prefers that to the files."""
    settings = flat(recipe)
    gone = any(settings[key] and not os.path.exists(settings[key]) for key in keys)
    return not differences(recipe, earlier.manifest.recipe, tuple(keys)) and (keep or gone)
