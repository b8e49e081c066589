"""Several datasets as one. Each has a range of idx and of files, and the first one's ids stay as they are."""

from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ttsstream.data.dataset import Dataset, Voices
from ttsstream.data.joining import Naming, joined_recipe, joined_statistics, joined_tables, shared_names
from ttsstream.data.needs import AUDIO, Needs
from ttsstream.data.stored import Snapshot
from ttsstream.errors import MissingFileError, SettingsError, suggest
from ttsstream.format.damage import Damage, Part
from ttsstream.format.manifest import Tables
from ttsstream.format.records import LABELS, RECORD, Index, bytes_of, sides_in, widened
from ttsstream.format.sample import Sample
from ttsstream.format.tables import COLUMNS
from ttsstream.plan.selection import StoredFilters
from ttsstream.recipe.load import corpus_filters
from ttsstream.recipe.model import Recipe
from ttsstream.storage.samples import Files

JOINER = "+"  # of the members' versions
CHUNK = 2**14  # records, which stay in the CPU's cache while their fields are changed one by one


class MixedDataset(Dataset):
    """With `names`, each member's speakers and corpora are its own."""

    def __init__(self, members: Sequence[Snapshot], names: Sequence[str]) -> None:
        self._members, self.names = members, names
        self.url = " + ".join(member.url for member in members)
        self.version, self.storage = JOINER.join(member.version for member in members), members[0].storage
        self._namings = [Naming(names[n] if names else None, each.tables) for n, each in enumerate(members)]
        self._first_idx = [0, *accumulate(member.stored.totals.rows for member in members)]
        self._first_file = [0, *accumulate(len(member.shards) for member in members)]
        self._first_row = [0, *accumulate(member.stored.utterances for member in members)]
        if self._first_idx[-1] >= 2**31:
            raise SettingsError(f"The datasets list {self._first_idx[-1]:,} rows, over the limit of 2**31. Mix fewer.")
        self.recipe = joined_recipe(members, self._namings)
        self.shared_speakers = [] if names else shared_names([member.tables.speakers for member in members])
        self.shared_corpora = [] if names else shared_names([member.tables.corpora for member in members])

    @property
    def members(self) -> Sequence[Snapshot]:
        return self._members

    @cached_property
    def files(self) -> Files:
        return [file for member in self._members for file in member.files]

    @cached_property
    def tables(self) -> Tables:
        return joined_tables([member.tables for member in self._members], self._namings)

    def at_version(self, version: str) -> "MixedDataset":
        if len(versions := version.split(JOINER)) != len(self._members):
            raise MissingFileError(f"{version} is no version of {len(self._members)} datasets.")
        return MixedDataset(
            [each.at_version(own) for each, own in zip(self._members, versions, strict=True)], self.names
        )

    def under(self, recipe: Recipe, lexicon: bytes | None = None) -> "MixedDataset":
        same = copy(self)
        same._members = [member.under(recipe, lexicon) for member in self._members]  # noqa: SLF001
        return same

    def index(self, rate: int | None = None, needs: Needs = AUDIO) -> Index:
        return self.joined_index(each.index(rate or self.recipe.audio.sample_rate, needs) for each in self._members)

    def joined_index(self, indexes: Iterable[Index]) -> Index:
        moved_clips = self.moved_clips  # first, so that finding them and the whole index do not take memory at once
        whole, number = np.empty(self._first_row[-1], RECORD), 0
        for own in indexes:  # one at a time, and without enumerate, which would hold on to the last
            whole = widened(whole, {name: own.dtype[name] for name in own.dtype.names or ()})
            ids, room = self._new_ids(number), whole[self._first_row[number] : self._first_row[number + 1]]
            for start in range(0, len(own), CHUNK):
                self._place(own[start : start + CHUNK], room[start : start + CHUNK], ids, number)
            number += 1  # noqa: SIM113
            del own
        moved_clips.apply(whole["idx"], whole["split"])
        return whole

    def joined_voices(self, voices: Sequence[Voices]) -> Voices:
        tables, statistics = zip(*voices, strict=True)
        return joined_tables(tables, self._namings), joined_statistics(statistics, self._namings)

    def name_of(self, member: int, table: str, own: str) -> str:
        return self._namings[member].of(table, own)

    def stored_filters(self, given: Mapping[str, Any] | None = None) -> list[StoredFilters]:
        filters = []
        for number, member in enumerate(self._members):
            own = corpus_filters(member.recipe, given)
            settings = {key: self._filter_in_mix(number, key, value) for key, value in own.items()}
            filters.append(StoredFilters(member.url, settings, slice(*self._first_row[number : number + 2])))
        return filters

    def members_for_column(self, name: str) -> tuple[str, dict[str, list[str]]]:
        column, numbers = self._members_named(name)
        return column, {self._members[number].url: self._members[number].numeric_columns for number in numbers}

    def numbers(self, name: str, index: Index, elsewhere: float = np.nan) -> NDArray[np.float32]:
        values = np.full(len(index), elsewhere, np.float32)
        column, numbers = self._members_named(name)
        for number in numbers:
            rows = slice(*self._first_row[number : number + 2])
            idx = index["idx"][rows] - self._first_idx[number]
            values[rows] = self._members[number].numbers(column, idx.view([("idx", idx.dtype)]), elsewhere)
        return values

    def stored_catalog(self, *columns: str) -> pa.Table:
        pieces = []
        for member, naming, first in zip(self._members, self._namings, self._first_idx, strict=False):
            table = member.stored_catalog(*columns)
            changed = {name: naming.column(name, table[name]) for name in columns}
            pieces.append(pa.table(changed | ({"idx": pc.add(table["idx"], first)} if "idx" in columns else {})))
        return pa.concat_tables(pieces)

    def find_keys(self, names: Sequence[str], setting: str, catalog: pa.Table | None = None) -> NDArray[np.int64]:
        """NAME:KEY means that of one dataset, by its name or its place in the list."""
        found, rest = [], set(names)
        for number, member in enumerate(self._members):
            if own := [name for name in names if name.startswith(self._prefix(number))]:
                keys = [name.partition(":")[2] for name in own]
                found.append(member.find_keys(keys, setting) + self._first_idx[number])
                rest -= set(own)
        return np.concatenate(
            [*found, *([super().find_keys(sorted(rest), setting, catalog)] if rest or not found else [])]
        )

    def decode(self, record: np.void, parts: Sequence[Part], rate: int | None = None) -> Sample | Damage:
        number = bisect_right(self._first_idx, record["idx"]) - 1
        first, rate = self._first_file[number], rate or self.recipe.audio.sample_rate
        own = [Part(shard - first, offset, data) for shard, offset, data in parts]
        sample = self._members[number].decode(record, own, rate, self.labels_of(record))
        if isinstance(sample, Damage):
            sample.shard += first
        return sample

    def _prefix(self, number: int) -> str:
        """Return what comes before a key or a column to mean one member's: its name, or its place in the list."""
        return f"{self.names[number] if self.names else number}:"

    def _members_named(self, name: str) -> tuple[str, list[int]]:
        """Return the column of COLUMN or NAME:COLUMN, and the members that it is for."""
        numbers = list(range(len(self._members)))
        if ":" not in name:
            return name, numbers
        for number in numbers:
            if name.startswith(self._prefix(number)):
                return name.removeprefix(self._prefix(number)), [number]
        column = name.partition(":")[2]
        choices = [self._prefix(number) + column for number in numbers]
        raise SettingsError(f"The bound on {name!r} names no dataset of the mix. {suggest(name, choices)}")

    def _filter_in_mix(self, number: int, key: str, value: Any) -> Any:
        """Return a member's filter with its names as the mix has them."""
        subject = key.removeprefix("select.").removeprefix("exclude_")
        if subject in LABELS.values():
            return [self.name_of(number, subject, name) for name in value]
        if subject in ("at_least", "at_most"):
            return {self._prefix(number) + column: bound for column, bound in value.items()}
        return [self._prefix(number) + name for name in value]

    def _new_ids(self, number: int) -> dict[str, NDArray[np.int32]]:
        """Return the mix's id for each of a member's, in the columns where any differs."""
        ids, naming = {}, self._namings[number]
        for column, table in LABELS.items():
            own, ours = naming.table(table, getattr(self._members[number].tables, table)), getattr(self.tables, table)
            if not own.items() <= ours.items():
                ids[column] = np.zeros(max(own.values()) + 1, np.int32)
                ids[column][list(own.values())] = [ours[name] for name in own]
        return ids

    def _place(self, own: Index, room: Index, ids: dict[str, NDArray[np.int32]], number: int) -> None:
        bytes_of(room)[:, : RECORD.itemsize] = bytes_of(own)[:, : RECORD.itemsize]
        for name in (own.dtype.names or ())[len(COLUMNS) :]:
            room[name] = own[name]
        room["idx"] += self._first_idx[number]
        for shards in (room["shard"], *(room[name]["shard"] for name in sides_in(own))):
            shards += self._first_file[number]
        for column, new in ids.items():
            room[column] = new[own[column]]
