"""The Dataset seam: one version of a dataset, opened for reading."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from functools import cached_property
from itertools import accumulate
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ttsstream.data.duplicates import Hashes, MovedClips, identify_audio
from ttsstream.data.needs import AUDIO, Needs
from ttsstream.errors import DataError, MissingFileError, SettingsError, some
from ttsstream.format.damage import NO_SHARD, Damage, Part
from ttsstream.format.local_speakers import LocalSpeakers
from ttsstream.format.manifest import Tables
from ttsstream.format.records import LABELS, SPLITS, Index, places_of
from ttsstream.format.sample import Sample
from ttsstream.format.statistics import Statistics
from ttsstream.format.tables import AUDIO_HASH
from ttsstream.plan.selection import StoredFilters
from ttsstream.recipe.load import corpus_filters
from ttsstream.recipe.model import Recipe
from ttsstream.storage.read_ahead import read_ahead
from ttsstream.storage.samples import Files
from ttsstream.storage.settings import Storage
from ttsstream.utils.terminal import as_text

if TYPE_CHECKING:
    from ttsstream.data.stored import Snapshot

Item = TypeVar("Item")
Voices = tuple[Tables, Statistics]


class Arrived(NamedTuple):
    parts: list[list[Part]]  # for each record
    counts: Counter[str]  # of what fetching them took


class Dataset(ABC):
    """A kind of dataset gives the attributes and the abstract methods. The others follow from those."""

    url: str  # to be shown
    version: str
    storage: Storage
    recipe: Recipe  # that it was converted with
    names: Sequence[str] = ()  # that the user gave its members
    shared_speakers: Sequence[str] = ()  # that several members have
    shared_corpora: Sequence[str] = ()

    @property
    @abstractmethod
    def members(self) -> Sequence["Snapshot"]:
        """Itself, or the datasets that it joins. Each has stored work of its own, and its files come in this order."""

    @property
    @abstractmethod
    def files(self) -> Files: ...

    @property
    @abstractmethod
    def tables(self) -> Tables:
        """The names of the index's ids, and the symbols."""

    @abstractmethod
    def at_version(self, version: str) -> "Dataset":
        """Open another version, or raise MissingFileError."""

    @abstractmethod
    def under(self, recipe: Recipe, lexicon: bytes | None = None) -> "Dataset":
        """Return the same, with samples that bring only the stored f0 and phonemes that fit this recipe.

        `lexicon` is a model's. Phonemes that were spelled with another one do not fit either.
        """

    @abstractmethod
    def index(self, rate: int | None = None, needs: Needs = AUDIO) -> Index:
        """Read each utterance's labels and places, and its samples at this rate, which is by default the recipe's."""

    @abstractmethod
    def numbers(self, name: str, index: Index, elsewhere: float = np.nan) -> NDArray[np.float32]:
        """Read a value or NaN for each record of the whole index.

        A member that lacks the column, or that the name is not for, gives `elsewhere`.
        """

    @abstractmethod
    def stored_catalog(self, *columns: str) -> pa.Table:
        """Read these columns of the catalog as it is stored, before any clip is moved to its duplicate's split."""

    @abstractmethod
    def decode(self, record: np.void, parts: Sequence[Part], rate: int | None = None) -> Sample | Damage:
        """`rate` is the one that the record counts its samples at."""

    def catalog(self, *columns: str) -> pa.Table:
        """Read these columns of the table for people, which has a row for each idx."""
        if "split" not in columns or not len(self.moved_clips):
            return self.stored_catalog(*columns)
        return self.moved_clips.applied_to(self.stored_catalog(*dict.fromkeys(["idx", *columns]))).select(columns)

    @cached_property
    def moved_clips(self) -> MovedClips:
        """The clips that are read in another split than the stored one, because a held-out clip has their audio."""
        splits = {split for member in self.members for split in member.stored.totals.splits}
        is_settled = len(self.members) == 1 and self.members[0].stored.has_audio_hashes
        if len(splits) == 1 or is_settled:
            return MovedClips.none()
        return MovedClips.to_held_out(*self.audio_identities())

    def audio_identities(self) -> tuple[NDArray[np.int32], NDArray[np.int8], Hashes]:
        """Read three arrays in the index's order: `idx`, the stored split, and a number that equal audio shares."""
        own = [member.audio_hashes() for member in self.members]
        firsts = accumulate((member.stored.totals.rows for member in self.members), initial=0)
        idx = np.concatenate([columns["idx"] + first for columns, first in zip(own, firsts, strict=False)])
        splits = np.concatenate([columns["split"] for columns in own])
        audio = np.concatenate([columns[AUDIO_HASH] for columns in own])
        if not audio.all():
            by_idx = np.argsort(idx)  # as the catalog is
            audio[by_idx] = identify_audio(audio[by_idx], [self.stored_catalog("source_checksum")[0]])
        return idx, splits, audio

    def name_of(self, member: int, table: str, own: str) -> str:
        """Return what a member's speaker, corpus, emotion or language is called here. `table` says which it is."""
        return own

    def stored_filters(self, given: Mapping[str, Any] | None = None) -> list[StoredFilters]:
        """Return the filters that each member was converted with, without those that the `given` settings lift."""
        return [StoredFilters(self.url, corpus_filters(self.recipe, given), slice(None))]

    def local_speakers(self) -> list[LocalSpeakers]:
        """Return each member's speakers whose names mean nothing outside its corpus, as they are called here."""
        own = [member.own_local_speakers for member in self.members]
        if not self.names:
            return own
        renamed = [
            tuple(self.name_of(number, "speakers", name) for name in each.names) for number, each in enumerate(own)
        ]
        return [each.model_copy(update={"names": names}) for each, names in zip(own, renamed, strict=True)]

    def joined_index(self, indexes: Iterable[Index]) -> Index:
        """Make one of the members' indexes."""
        [index] = indexes
        return index

    def joined_voices(self, voices: Sequence[Voices]) -> Voices:
        """Make one of the members' tables and statistics."""
        return voices[0]

    def members_for_column(self, name: str) -> tuple[str, dict[str, list[str]]]:
        """Return the numeric column that a bound names, and by URL the numeric columns of the members meant."""
        return name, {member.url: member.numeric_columns for member in self.members}

    @property
    def numeric_columns(self) -> list[str]:
        return sorted({name for member in self.members for name in member.numeric_columns})

    def fetch(
        self, items: Iterable[Item], records_of: Callable[[Item], Index]
    ) -> Generator[tuple[Item, Arrived], None, None]:
        """Yield each item, in order, with its records' checked bytes. Later items' are fetched meanwhile."""
        placed = ((item, places_of(records_of(item))) for item in items)
        with closing(read_ahead(self.files, placed, lambda pair: pair[1][pair[1]["size"] > 0])) as arrivals:
            for (item, places), (data, counts) in arrivals:
                each = iter(data)
                parts = [[Part(shard, at, next(each)) for shard, at, size, _ in row if size] for row in places.tolist()]
                yield item, Arrived(parts, counts)

    def try_samples(self, records: Index, rate: int | None = None) -> list[Sample | Damage]:
        [(_, fetched)] = self.fetch([records], lambda records: records)
        return [self.decode(record, parts, rate) for record, parts in zip(records, fetched.parts, strict=True)]

    def samples(self, records: Index, rate: int | None = None) -> list[Sample]:
        """Read a few utterances outside an epoch."""
        samples = self.try_samples(records, rate)
        for i, sample in enumerate(samples):
            if isinstance(sample, Damage):
                raise DataError(f"{self.describe_damage(records[i : i + 1], [sample])[0]} {self.cure_for(sample)}.")
        return [sample for sample in samples if isinstance(sample, Sample)]

    def look_up(self, idx: Sequence[int], *columns: str) -> list[dict[str, Any]]:
        """Return these utterances' catalog entries, in the order asked for."""
        entries = {entry["idx"]: entry for entry in rows_of(self.catalog("idx", *columns), idx).to_pylist()}
        if unlisted := set(idx) - entries.keys():
            raise DataError(
                f"{self.url}: the catalog lacks the rows {some(unlisted)} of the index. Convert the corpus again."
            )
        return [entries[number] for number in idx]

    def find_keys(self, names: Sequence[str], setting: str, catalog: pa.Table | None = None) -> NDArray[np.int64]:
        """Return the idx of each utterance with one of these keys, or audio paths as listed."""
        catalog = self.catalog("idx", "key", "audio") if catalog is None else catalog
        wanted = pa.array(names, pa.string())
        found = catalog.filter(pc.or_(pc.is_in(catalog["key"], wanted), pc.is_in(catalog["audio"], wanted)))
        if unknown := sorted(set(names) - set(found["key"].to_pylist()) - set(found["audio"].to_pylist())):
            raise SettingsError(
                f"{setting} names {some(unknown)}, which the dataset does not have. "
                f"Give keys, such as {catalog['key'][0].as_py()!r}, or audio paths as they were listed."
            )
        return np.asarray(found["idx"].to_numpy())

    def names_of(self, idx: Sequence[int]) -> list[dict[str, Any]]:
        """Return the idx, key and audio path of bad samples, or what can be said of them without a catalog."""
        try:
            return self.look_up(idx, "key", "audio") if idx else []
        except (DataError, MissingFileError):
            return [{"idx": number, "key": f"row {number}", "audio": "an unknown file"} for number in idx]

    def describe_damage(self, records: Index, causes: Sequence[Damage]) -> list[str]:
        """Return a sentence about each of these bad samples."""
        sentences = []
        for cause, entry in zip(causes, self.names_of(records["idx"].tolist()), strict=True):
            file = self.files[cause.shard]
            sample = f"the sample {entry['key']} (from {as_text(entry['audio'])}) at byte {cause.offset:,}"
            if cause == NO_SHARD:
                fate = "it does not exist" if file.canary else "the tar has vanished since it was indexed"
                sentences.append(f"{file.url}: {fate}, so {sample} is lost.")
            else:
                fate = "" if file.canary else "the tar has changed since it was indexed, so "
                sentences.append(f"{file.url}: {fate}{sample} is damaged: {cause}.")
        return sentences

    def cure_for(self, damage: Damage) -> str:
        if self.files[damage.shard].canary:
            return "Restore the shard"
        return "Restore the tar or name its new place in Storage.mirrors"

    def labels_of(self, record: np.void) -> dict[str, str]:
        """Return the names of a record's split, corpus, speaker, emotion and language."""
        return {column: names[int(record[column])] for column, names in self._names.items()}

    @cached_property
    def _names(self) -> dict[str, dict[int, str]]:
        tables = {column: getattr(self.tables, table).items() for column, table in LABELS.items()}
        names = {column: {number: name for name, number in table} for column, table in tables.items()}
        return names | {"split": dict(enumerate(SPLITS))}


def rows_of(catalog: pa.Table, idx: Any) -> pa.Table:
    return catalog.filter(pc.is_in(catalog["idx"], pa.array(idx, pa.int64())))
