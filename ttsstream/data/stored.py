"""What the datasets that have a manifest share: their tables, and their sides."""

import gzip
import re
from abc import abstractmethod
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ttsstream.data.dataset import Dataset, Voices
from ttsstream.data.needs import AUDIO, Needs
from ttsstream.errors import DataError, MissingFileError
from ttsstream.format.damage import Damage, Part
from ttsstream.format.local_speakers import LocalSpeakers, is_bare_number
from ttsstream.format.manifest import VERSION_PATTERN, File, Lineage, Manifest, Resampling, Shard, Tables
from ttsstream.format.records import PLACE, PLACE_FIELDS, SIDE, SPARED, SPLITS, Index, samples_at, widened
from ttsstream.format.sample import NO_PITCH, Sample, decode_sample
from ttsstream.format.sidecars import (
    F0,
    PHONEMES,
    decode_side,
    decode_sums,
    kind_of,
    lengths_in,
    with_entry,
    without_spelling,
)
from ttsstream.format.speakers import joined
from ttsstream.format.tables import AUDIO_HASH, NUMBER, decode_catalog, decode_columns, decode_index, is_intact
from ttsstream.plan.hashing import key_of
from ttsstream.recipe.fit import Fit
from ttsstream.recipe.model import Recipe
from ttsstream.storage.samples import Files, Location
from ttsstream.storage.store import Store

UNDECODABLE = (ValueError, LookupError, TypeError, RuntimeError)


class Snapshot(Dataset):
    """A record's `shard` counts the manifest's shards, and then those of each side."""

    keeps_f0 = True  # in its samples, if it was tracked

    def __init__(self, store: Store, manifest: Manifest) -> None:
        self.store, self.stored = store, manifest  # without what it leaves to other files
        self.url, self.version, self.storage = store.url, manifest.version, store.storage
        self.recipe, self.has_text, self.sides = manifest.recipe, manifest.has_text, manifest.sides
        self.rates = manifest.rates or (manifest.recipe.audio.sample_rate,)
        self.shards: list[Shard] = [*manifest.shards, *(each for side in self.sides.values() for each in side.shards)]
        self._side_of = [""] * len(manifest.shards) + [name for name, side in self.sides.items() for _ in side.shards]
        self._wanted, self.fit = self.recipe, Fit()
        self.has_other_lexicon = False  # than the model's, although the recipe names the dataset's own dictionary

    @abstractmethod
    def decode_whole(self, record: np.void, part: Part, data: memoryview, rate: int) -> Sample | Damage:
        """Decode a whole sample, whose checksum is right. It may raise one of UNDECODABLE."""

    def known_columns(self) -> dict[str, str] | None:
        """Return the forms of the columns that lie in its samples, unless only a sample can tell."""
        return None

    def location_of(self, shard: Shard) -> Location:
        return Location(self.store, shard.name, self.stored.index.name)

    def labelled(self, sample: Sample, record: np.void, labels: dict[str, str] | None) -> Sample:
        """Return the sample under these labels, or under its own."""
        labels = labels or {"split": SPLITS[record["split"]]}  # the index knows of a move to a duplicate's split
        if labels.items() <= sample.details.items():
            return sample
        return replace(sample, details=sample.details | labels)

    def reads_own_rates(self, rate: int) -> bool:
        """Tell whether clips come at their own rates when the recipe wants `rate`, and not at the conversion's."""
        return self.recipe.audio.own_rates

    @property
    def resampled(self) -> Sequence[Resampling]:
        """The resampling that the conversion is known to have done, and that no reading can undo."""
        return self.stored.resampled or ()

    @property
    def needs_resampling(self) -> bool:
        """Whether any clip comes at another rate than that of the recipe that the dataset is `under`."""
        rate = self._wanted.audio.sample_rate
        rates = self.rates if self.reads_own_rates(rate) else [self.recipe.audio.sample_rate]
        return set(rates) != {rate}

    @property
    def corpus_ids(self) -> tuple[str, ...]:
        """What identifies the corpus. Its first statistics do too: updates keep them, and every release stores them."""
        return (*self.stored.corpus_ids, f"statistics:{key_of(str(self.stored.statistics.dataset.row())):016x}")

    @property
    def made_up_speakers(self) -> Sequence[str]:
        """The speakers that nobody named. Where that is not recorded, they are those named after a corpus."""
        if self.stored.made_up_speakers is None:
            return [name for name in self.tables.corpora if name in self.tables.speakers]
        return self.stored.made_up_speakers

    @property
    def lineage(self) -> Lineage:
        made_up = tuple(self.made_up_speakers)
        return Lineage(corpus_ids=self.corpus_ids, made_up_speakers=made_up, resampled=self.stored.resampled)

    @cached_property
    def own_local_speakers(self) -> LocalSpeakers:
        names = dict.fromkeys([*self.made_up_speakers, *filter(is_bare_number, self.tables.speakers)])
        return LocalSpeakers.model_construct(corpus_ids=self.corpus_ids, names=tuple(names))

    @property
    def members(self) -> Sequence["Snapshot"]:
        return [self]

    @cached_property
    def files(self) -> Files:
        return list(map(self.location_of, self.shards))

    @cached_property
    def manifest(self) -> Manifest:
        """The whole of it, which a loader does not need."""
        return joined(self._with_speakers, ["speaker_emotions"], self.read_table)

    @property
    def tables(self) -> Tables:
        return self._with_speakers.tables

    @property
    def numeric_columns(self) -> list[str]:
        derived = [name for name, side in self.sides.items() if side.kind == "array" and not side.axes]
        return [*self.stored.numbers, *derived]

    def voices(self, combine_emotion: bool) -> Voices:
        """Return the tables and the statistics. Those of speakers in each emotion may be empty unless asked for."""
        manifest = self.manifest if combine_emotion else self._with_speakers
        return manifest.tables, manifest.statistics

    def at_version(self, version: str) -> "Snapshot":
        from ttsstream.data.table import open_snapshot  # late, since the table lists this class's kinds

        if not re.fullmatch(VERSION_PATTERN, version):
            raise MissingFileError(f"{version} is no version of one dataset.")
        return open_snapshot(self.store, version)

    def under(self, recipe: Recipe, lexicon: bytes | None = None) -> "Snapshot":
        same, fit = copy(self), Fit.of(self.recipe, recipe)
        same.has_other_lexicon = False
        if fit.text and lexicon and (own := self.lexicon()):
            same.has_other_lexicon = gzip.decompress(own) != gzip.decompress(lexicon)
        same._wanted = recipe  # noqa: SLF001
        same.fit = fit._replace(text=False) if same.has_other_lexicon else fit
        return same

    def side_for(self, kind: str) -> str | None:
        """Return the side that has the "f0", the "phonemes" or the "statistics" of the recipe that it is `under`."""
        if kind == "phonemes" and self.has_other_lexicon:
            return None
        sides = ((name, side.recipe) for name, side in self.sides.items() if side.kind == kind)
        return next((name for name, recipe in sides if recipe and Fit.of(recipe, self._wanted).has(kind)), None)

    def index(self, rate: int | None = None, needs: Needs = AUDIO) -> Index:
        index = self._records(rate or self.recipe.audio.sample_rate)
        self.moved_clips.apply(index["idx"], index["split"])
        sides = {name: name for name, side in self.sides.items() if side.is_column and needs.wants(name)}
        for role, is_needed in (F0, needs.f0), (PHONEMES, needs.phonemes):
            sides |= {role: name} if is_needed and (name := self.side_for(kind_of(role))) else {}
        return self._with_sides(index, sides, needs) if sides else index

    def index_columns(self, *names: str) -> dict[str, np.ndarray]:
        """Read columns of the index that its records leave out."""
        data, url = self.read_table(self.stored.index)
        return decode_columns(data, self.stored, url, names)

    def audio_hashes(self) -> dict[str, np.ndarray]:
        """Read the index's `idx`, `split` and AUDIO_HASH."""
        if self.stored.has_audio_hashes:
            return self.index_columns("idx", "split", AUDIO_HASH)
        return self.index_columns("idx", "split") | {AUDIO_HASH: np.zeros(self.stored.utterances, np.uint64)}

    def side_index(self, name: str) -> dict[str, np.ndarray]:
        """Read a side's columns. Its `shard` counts that side's own."""
        data, url = self.read_table(self.sides[name].index)
        return decode_side(data, self.stored, self.sides[name], url)

    def side_records(self, name: str) -> Index:
        """Return the idx and the place of each of a side's entries."""
        columns = self.side_index(name)
        records = np.empty(len(columns["idx"]), [("idx", "<i4"), *PLACE.descr])
        for field in ("idx", *PLACE_FIELDS):
            records[field] = columns[field]
        records["shard"] += self._side_of.index(name)
        return records

    def sums_in(self, name: str) -> dict[str, np.ndarray]:
        data, url = self.read_table(self.sides[name].index)
        return decode_sums(data, self.sides[name], url)

    def by_row(self, index: Index, idx: np.ndarray, values: np.ndarray, absent: float = 0) -> np.ndarray:
        """Return the value for each record's idx."""
        spread = np.full(self.stored.totals.rows + 1, absent, values.dtype)
        spread[idx] = values
        return np.asarray(spread.take(index["idx"], mode="clip"))

    def numbers(self, name: str, index: Index, elsewhere: float = np.nan) -> NDArray[np.float32]:
        if name not in self.numeric_columns:
            return np.full(len(index), elsewhere, np.float32)
        if name not in self.sides:
            return self.index_columns(NUMBER + name)[NUMBER + name]
        columns = self.side_index(name)
        return self.by_row(index, columns["idx"], columns["value"], np.nan)

    def stored_catalog(self, *columns: str) -> pa.Table:
        data, url = self.read_table(self.stored.catalog)
        return decode_catalog(data, self.stored, url, columns)

    def lexicon(self) -> bytes | None:
        if not (entry := self.stored.lexicon):
            return None
        data, url = self.read_table(entry)
        if not is_intact(entry, data):
            raise DataError(f"{url}: the lexicon is damaged. Restore it from a copy.")
        return data

    def read_table(self, entry: File) -> tuple[bytes, str]:
        """Return a file's bytes and its URL."""
        data = self.store.read_checked(entry.name, 0, entry.bytes + 1, partial(is_intact, entry))
        return data, self.store.url_of(entry.name)

    def decode(
        self, record: np.void, parts: Sequence[Part], rate: int | None = None, labels: dict[str, str] | None = None
    ) -> Sample | Damage:
        """The first part is the whole sample, or an entry that stands in for it. The others add their values."""
        rate, sample = rate or self.recipe.audio.sample_rate, None
        for part in parts:
            name, decoded = self._side_of[part.shard], self.decode_part(record, part, rate)
            if isinstance(decoded, Damage):
                return decoded
            if sample is None:
                sample = self._fitting(_unheard(decoded, int(record["samples"]), rate) if name else decoded)
            if name:
                sample = with_entry(sample, decoded, name, self.sides[name].kind)
        assert sample
        return self.labelled(sample, record, labels)

    def decode_part(self, record: np.void, part: Part, rate: int | None = None) -> Sample | Damage:
        if isinstance(part.data, Damage):
            return part.data.at(part)
        try:
            if name := self._side_of[part.shard]:
                entry = decode_sample(part.data)
                return with_entry(entry, entry, name, self.sides[name].kind)  # so that it is known to hold its value
            rate = rate or self.recipe.audio.sample_rate
            sample = self.decode_whole(record, part, part.data, rate)
        except UNDECODABLE as error:  # it has the right checksum, so it was written like that
            return Damage(f"it cannot be decoded ({error!r:.200})").at(part)
        if isinstance(sample, Damage):
            return sample.at(part)
        samples = samples_at(len(sample.audio), sample.details["sample_rate"], rate)
        if sample.audio.ndim != 1 or samples != record["samples"]:
            return Damage("its length is not the one in the index").at(part)
        return sample

    def _fitting(self, sample: Sample) -> Sample:
        sample = sample if self.fit.pitch else replace(sample, pitch=NO_PITCH)
        return sample if self.fit.text else replace(sample, details=without_spelling(sample.details))

    def _records(self, rate: int) -> Index:
        data, url = self.read_table(self.stored.index)
        from_own = bool(self.stored.sources) and self.reads_own_rates(rate) and not self.recipe.audio.own_rates
        return decode_index(data, self._with_speakers, url, rate, from_own)

    def _with_sides(self, index: Index, sides: dict[str, str], needs: Needs) -> Index:
        """`sides` has their names by what they are wanted as: a column's name, F0 or PHONEMES."""
        measured = self._wanted.batch.length_of
        fields = {SPARED: np.bool_} | {SIDE + role: PLACE for role in sides}
        index = widened(index, fields | ({"length": np.int32} if measured in sides else {}))
        for role, name in sides.items():
            columns = self.side_index(name)
            columns["shard"] = columns["shard"] + np.int32(self._side_of.index(name))
            for field in PLACE_FIELDS:
                index[SIDE + role][field] = self.by_row(index, columns["idx"], columns[field])
            if role == measured and self.sides[name].axes:
                index["length"] = self.by_row(index, columns["idx"], lengths_in(columns).clip(min=1))
        # A sample is spared where its entries hold all that is needed. For the text alone, the phonemes' entry will do.
        required = {*needs.columns, *[F0] * needs.f0} or sides.keys()
        if not (needs.audio or needs.all_columns) and required <= sides.keys():
            index[SPARED] = np.logical_and.reduce([index[SIDE + role]["size"] > 0 for role in required])
        return index

    @cached_property
    def _with_speakers(self) -> Manifest:
        return joined(self.stored, ["speakers", "given"], self.read_table)


def _unheard(entry: Sample, samples: int, rate: int) -> Sample:
    """Stand in for a sample whose audio nothing needs. Only its length is real."""
    audio = np.broadcast_to(np.int16(0), samples)
    return Sample(entry.key, audio, NO_PITCH, entry.text, entry.details | {"sample_rate": rate})
