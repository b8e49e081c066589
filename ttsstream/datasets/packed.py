"""A published version of a dataset, opened for reading, and the plan for a selection of it."""

import logging
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ttsstream.errors import DataError, MissingFileError, SettingsError, some
from ttsstream.format.columns import LABELS, Index
from ttsstream.format.damage import NO_SHARD, Damage
from ttsstream.format.manifest import LATEST, VERSION_PATTERN, File, Manifest, decode_manifest, is_whole, version_path
from ttsstream.format.tables import decode_catalog, decode_index, is_intact
from ttsstream.frontend.build import frontend_for
from ttsstream.frontend.frontend import Frontend
from ttsstream.plan.buckets import Population
from ttsstream.plan.epochs import Plan
from ttsstream.plan.options import PlanOptions
from ttsstream.plan.selection import select
from ttsstream.plan.sizing import round_up
from ttsstream.plan.weights import Weights
from ttsstream.recipe.load import overridden
from ttsstream.recipe.model import Recipe
from ttsstream.storage.samples import Shards
from ttsstream.storage.store import Store

MANIFEST_BYTES = 2**22, 2**29  # enough for nearly all, and for hundreds of thousands of speakers


@dataclass(frozen=True)
class Selection:
    recipe: Recipe  # with the overrides
    index: Index
    report: list[str]


@dataclass(frozen=True)
class PackedDataset:
    store: Store
    manifest: Manifest

    @classmethod
    def open(cls, store: Store, version: str | None = None) -> "PackedDataset":
        if version is not None and not re.fullmatch(VERSION_PATTERN, str(version)):
            raise SettingsError(f"version is {version!r}. Give the 16 characters that `ttsstream info` shows.")
        name = version_path(version) if version else LATEST
        try:
            manifest = decode_manifest(_read_manifest(store, name), store.url_of(name))
        except MissingFileError:
            what = f"version {version} of a dataset" if version else "dataset"
            raise MissingFileError(
                f"There is no {what} at {store.url}: {name} is missing. "
                "Check the URL and the bucket, or make the dataset with ttsstream-shard."
            ) from None
        if version not in (None, manifest.version):
            raise DataError(f"{store.url_of(name)} holds version {manifest.version}. Restore it from a copy.")
        return cls(store, manifest)

    @cached_property
    def shards(self) -> Shards:
        return Shards(self.store, [shard.name for shard in self.manifest.shards], self.manifest.index.name)

    def index(self) -> Index:
        entry = self.manifest.index
        return decode_index(self._read_file(entry), self.manifest, self.store.url_of(entry.name))

    def catalog(self, *columns: str) -> pa.Table:
        entry = self.manifest.catalog
        return decode_catalog(self._read_file(entry), self.manifest, self.store.url_of(entry.name), columns)

    def lexicon(self) -> bytes | None:
        if not (entry := self.manifest.lexicon):
            return None
        data = self._read_file(entry)
        if not is_intact(entry, data):
            raise DataError(f"{self.store.url_of(entry.name)}: the lexicon is damaged. Restore it from a copy.")
        return data

    def frontend(self, recipe: Recipe, overridden: Collection[str] = (), earlier: Frontend | None = None) -> Frontend:
        tables, statistics = self.manifest.tables, self.manifest.statistics
        return frontend_for(tables, statistics, self.lexicon(), self.manifest.recipe, recipe, overridden, earlier)

    def look_up(self, idx: Sequence[int], *columns: str) -> list[dict[str, Any]]:
        """Return these utterances' catalog entries, in the order asked for."""
        catalog = self.catalog("idx", *columns)
        found = catalog.filter(pc.is_in(catalog["idx"], pa.array(idx, pa.int64()))).to_pylist()
        entries = {entry["idx"]: entry for entry in found}
        if unlisted := set(idx) - entries.keys():
            raise DataError(
                f"{self.store.url_of(self.manifest.catalog.name)} lacks the rows {some(unlisted)} of the index. "
                "Convert the corpus again."
            )
        return [entries[number] for number in idx]

    def names_of(self, idx: Sequence[int]) -> list[dict[str, Any]]:
        """Return the idx, key and audio path of bad samples, or what can be said of them without a catalog."""
        try:
            return self.look_up(idx, "key", "audio") if idx else []
        except (DataError, MissingFileError):
            return [{"idx": number, "key": f"row {number}", "audio": "an unknown file"} for number in idx]

    def describe_damage(self, records: Index, causes: Sequence[Damage]) -> list[str]:
        """Return a sentence about each of these bad samples."""
        return [
            f"{self.store.url_of(self.manifest.shards[record['shard']].name)}: "
            + ("it does not exist, so " if cause is NO_SHARD else "")
            + f"the sample {entry['key']} (from {entry['audio']}) at byte {record['offset']:,} "
            + ("is lost." if cause is NO_SHARD else f"is damaged: {cause}.")
            for record, cause, entry in zip(records, causes, self.names_of(records["idx"].tolist()), strict=True)
        ]

    def select(self, split: str, overrides: Mapping[str, Any]) -> Selection:
        recipe = overridden(self.manifest.recipe, overrides)
        index = self.index()
        index["tokens"] += recipe.text.end_tokens - self.manifest.recipe.text.end_tokens
        return Selection(recipe, *select(index, self.manifest.tables, recipe, split, self.find_keys))

    def plan(self, selection: Selection, options: PlanOptions) -> Plan:
        """Plan the epochs, after naming any utterance that no batch could hold."""
        index, recipe, shapes = selection.index, selection.recipe, options.shapes
        frames = recipe.planned_frames(index["samples"])
        if options.max_frames and (
            too_long := self._over(index, round_up(frames, shapes.frame_multiple), options.max_frames, "frames")
        ):
            room = options.max_frames // shapes.frame_multiple * shapes.frame_multiple
            samples = (room * recipe.mel.hop_length - 1) / recipe.augment.stretch
            seconds = samples * 100 // recipe.audio.sample_rate / 100
            raise SettingsError(
                f"max_frames is {options.max_frames:,}, but {too_long}. "
                f'Raise it, or leave such clips out with overrides={{"select.max_seconds": {max(seconds, 0):g}}}.'
            )
        weights = Weights.of(options.sampling, index, self.manifest.tables)
        plan = Plan(Population.of(index, recipe, weights), options)
        if weights and weights.rates.max() > max(2, plan.sweep_steps / 8):
            names = {number: name for name, number in getattr(self.manifest.tables, LABELS[weights.column]).items()}
            logging.getLogger("ttsstream").warning(
                f"Sampling repeats each utterance of the {weights.column} {names[int(weights.rates.argmax())]!r} "
                f"{weights.rates.max():.0f} times in {plan.sweep_steps:,} steps. Keeping those repeats in different "
                "batches takes wide buckets and so much padding, and may fail. Lower its weight or the temperature."
            )
        return plan

    def check_tokens(self, selection: Selection, max_tokens: int) -> None:
        if too_long := self._over(selection.index, selection.index["tokens"].astype(np.int64), max_tokens, "tokens"):
            raise SettingsError(
                f"Shapes.max_tokens is {max_tokens:,}, but {too_long}. "
                f'Raise it, or leave such texts out with overrides={{"select.max_tokens": {max_tokens}}}.'
            )

    def _read_file(self, entry: File) -> bytes:
        return self.store.read_checked(entry.name, 0, entry.bytes + 1, partial(is_intact, entry))

    def _over(self, index: Index, amounts: NDArray[np.int64], limit: int, unit: str) -> str | None:
        count = int((amounts > limit).sum())
        if not count:
            return None
        [entry] = self.look_up([int(index["idx"][amounts.argmax()])], "key", "audio")
        others = f", and {count - 1:,} more utterances are over it" if count > 1 else ""
        return f"{entry['key']} ({entry['audio']}) has {amounts.max():,} {unit}{others}"

    def find_keys(self, names: Sequence[str], setting: str) -> NDArray[np.int64]:
        """A name is a key or an audio path as listed."""
        catalog, wanted = self.catalog("idx", "key", "audio"), pa.array(names, pa.string())
        found = catalog.filter(pc.or_(pc.is_in(catalog["key"], wanted), pc.is_in(catalog["audio"], wanted)))
        if unknown := sorted(set(names) - set(found["key"].to_pylist()) - set(found["audio"].to_pylist())):
            raise SettingsError(
                f"{setting} names {some(unknown)}, which the dataset does not have. "
                f"Give keys, such as {catalog['key'][0].as_py()!r}, or audio paths as they were listed."
            )
        return np.asarray(found["idx"].to_numpy())


def _read_manifest(store: Store, name: str) -> bytes:
    for limit in MANIFEST_BYTES:
        data = store.read_checked(name, 0, limit, lambda data: len(data) in MANIFEST_BYTES or is_whole(data))
        if len(data) < limit:
            return data
    raise DataError(
        f"{store.url_of(name)} is far too large for a manifest. Give the --out URL of a ttsstream-shard run."
    )
