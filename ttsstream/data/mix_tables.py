"""The names, the ids and the statistics of a mix, from those of its members."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ttsstream.data.snapshot import Snapshot
from ttsstream.data.statistics import moments_of
from ttsstream.errors import SettingsError
from ttsstream.format.manifest import Tables
from ttsstream.format.records import LABELS, RECORD
from ttsstream.format.statistics import ByName, GivenStatistics, Measured, Statistics, places
from ttsstream.frontend.ids import extend_ids
from ttsstream.recipe.load import changed, corpus_filters
from ttsstream.recipe.model import MAX_ID, Recipe

Value = TypeVar("Value")


class Naming:
    """What a member's speakers and corpora are called in the mix: NAME/speaker, and NAME for an only corpus."""

    def __init__(self, name: str | None, tables: Tables) -> None:
        self._name, self._has_one_corpus = name, len(tables.corpora) == 1

    def of(self, table: str, own: str) -> str:
        """Return the mix's name for one of the member's speakers, corpora, emotions or languages."""
        if self._name is None or table in ("emotions", "languages"):
            return own
        return self._name if table == "corpora" and self._has_one_corpus else f"{self._name}/{own}"

    def table(self, table: str, own: Mapping[str, Value]) -> Mapping[str, Value]:
        return own if self._name is None else {self.of(table, name): value for name, value in own.items()}

    def column(self, column: str, own: pa.ChunkedArray) -> Any:
        if self._name is None or column not in LABELS:
            return own
        names = own.unique()
        return pa.array([self.of(LABELS[column], name) for name in names.to_pylist()]).take(pc.index_in(own, names))


def shared_names(tables: Sequence[Mapping[str, int]]) -> list[str]:
    """Return the names that several of these tables have."""
    return [name for name, count in Counter(name for each in tables for name in each).items() if count > 1]


def join_tables(members: Sequence[Tables], namings: Sequence[Naming]) -> Tables:
    """Return the ids and the symbols of a mix. The first member's stay as they are."""
    ids: dict[str, Any] = {}
    for table in (*LABELS.values(), "speaker_emotions"):
        ids[table] = _join_ids(
            [naming.table(table, getattr(own, table)) for own, naming in zip(members, namings, strict=True)]
        )
    for column, table in LABELS.items():
        if max(ids[table].values()) > min(np.iinfo(RECORD[column]).max, MAX_ID):
            raise SettingsError(f"The datasets have {len(ids[table]):,} {table}, more than an index holds. Mix fewer.")
    symbols = dict.fromkeys([*members[0].symbols, *(symbol for own in members[1:] for symbol in own.symbols[1:])])
    dropped = sum((Counter(own.dropped_symbols) for own in members), Counter[str]())
    stride = max(ids["speakers"].values()) + 1
    return Tables.model_construct(**ids, speaker_stride=stride, symbols=tuple(symbols), dropped_symbols=dict(dropped))


def join_statistics(members: Sequence[Statistics], namings: Sequence[Naming]) -> Statistics:
    """Return the statistics of a mix. A speaker who is in several members gets the figures of all their frames."""
    pairs = list(zip(members, namings, strict=True))
    given = ByName.of(GivenStatistics, {})
    for own, naming in reversed(pairs):
        if own.given:
            given = given | _rename_speakers(own.given, naming)
    return Statistics(
        dataset=_pool_moments([ByName.of(Measured, {"": own.dataset}) for own in members])[""],
        speakers=_pool_moments([_rename_speakers(own.speakers, naming) for own, naming in pairs]),
        speaker_emotions=_pool_moments([_rename_speakers(own.speaker_emotions, naming) for own, naming in pairs]),
        given=given or None,
    )


def join_recipes(members: Sequence[Snapshot], namings: Sequence[Naming]) -> Recipe:
    """Return the first one's recipe, with its names as the mix has them. Any tables of ids go on for the others.

    Its filters on the corpus are not the mix's: `stored_filters` has them, for that dataset alone.
    """
    recipe, rename = members[0].recipe, namings[0].of
    settings, changes = recipe.speakers, dict[str, Any].fromkeys(corpus_filters(recipe))
    if settings.map:
        changes["speakers.map"] = {
            rename("speakers", old): rename("speakers", new) for old, new in settings.map.items()
        }
    voices = "speaker_emotions" if settings.combine_emotion else "speakers"
    for key, table in ("ids", voices), ("accent_ids", "languages"):
        if given := getattr(settings, key):
            own = [given, *(getattr(each.voices(settings.combine_emotion)[0], table) for each in members[1:])]
            renamed = [naming.table(table, ids) for naming, ids in zip(namings, own, strict=True)]
            changes[f"speakers.{key}"] = _join_ids(renamed)
    return changed(recipe, changes, "The mix") if changes else recipe


def _join_ids(tables: Sequence[Mapping[str, int]]) -> dict[str, int]:
    """Keep the first table's ids, and number the others' new names after them."""
    return reduce(extend_ids, tables[1:], dict(tables[0]))


def _rename_speakers(figures: ByName[Any], naming: Naming) -> ByName[Any]:
    return ByName(figures.kind, dict(naming.table("speakers", figures.rows)), figures.array)


def _pool_moments(members: Sequence[ByName[Measured]]) -> ByName[Measured]:
    """Return each name's moments over its frames in all the members."""
    rows = places(list(dict.fromkeys(name for own in members for name in own)))
    sums = np.zeros((len(rows), len(Measured.model_fields), 3))
    for own in members:
        count, mean, std = own.array[list(own.rows.values())].reshape(-1, *sums.shape[1:]).transpose(2, 0, 1)
        sums[[rows[name] for name in own]] += np.stack([count, count * mean, count * (std**2 + mean**2)], axis=2)
    return moments_of(rows, sums)
