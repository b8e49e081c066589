"""The Dataset seam: one version of a dataset, opened for reading."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ttsstream.errors import DataError, MissingFileError, SettingsError, some
from ttsstream.format.columns import Index
from ttsstream.format.damage import NO_SHARD, Damage
from ttsstream.format.manifest import Tables
from ttsstream.format.sample import Sample
from ttsstream.format.statistics import Statistics
from ttsstream.recipe.model import Recipe
from ttsstream.storage.samples import Fetched
from ttsstream.storage.settings import Storage
from ttsstream.utils.terminal import as_text

Item = TypeVar("Item")


class Dataset(ABC):
    """A kind of dataset gives the attributes and the abstract methods. The others follow from those."""

    url: str  # to be shown
    version: str
    storage: Storage
    recipe: Recipe  # that it was converted with
    rates: Sequence[int]  # that its clips are stored at
    has_text: bool

    @property
    @abstractmethod
    def tables(self) -> Tables:
        """The names of the index's ids, and the symbols."""

    @abstractmethod
    def voices(self, combine_emotion: bool) -> tuple[Tables, Statistics]:
        """Return the tables and the statistics. Those of speakers in each emotion may be empty unless asked for."""

    @abstractmethod
    def at_version(self, version: str) -> "Dataset":
        """Open another version, or raise MissingFileError."""

    @abstractmethod
    def index(self, rate: int | None = None) -> Index:
        """Read each utterance's labels and place, and its samples at this rate, which is by default the recipe's."""

    @abstractmethod
    def catalog(self, *columns: str) -> pa.Table:
        """Read these columns of the table for people, which has a row for each idx."""

    @abstractmethod
    def lexicon(self) -> bytes | None: ...

    @abstractmethod
    def fetch(
        self, items: Iterable[Item], records_of: Callable[[Item], Index]
    ) -> Generator[tuple[Item, Fetched], None, None]:
        """Yield each item, in order, with its records' checked bytes. Later items' are fetched meanwhile."""

    @abstractmethod
    def decode(self, record: np.void, part: memoryview | Damage, rate: int | None = None) -> Sample | Damage:
        """`rate` is the one that the record counts its samples at."""

    @abstractmethod
    def file_of(self, record: np.void) -> str:
        """Return the URL of the file that a record's bytes lie in."""

    def try_samples(self, records: Index, rate: int | None = None) -> list[Sample | Damage]:
        [(_, fetched)] = self.fetch([records], lambda records: records)
        return [self.decode(record, part, rate) for record, part in zip(records, fetched.parts, strict=True)]

    def samples(self, records: Index, rate: int | None = None) -> list[Sample]:
        """Read a few utterances outside an epoch."""
        samples = self.try_samples(records, rate)
        for i, sample in enumerate(samples):
            if isinstance(sample, Damage):
                raise DataError(f"{self.describe_damage(records[i : i + 1], [sample])[0]} Restore the shard.")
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
        return [
            f"{self.file_of(record)}: "
            + ("it does not exist, so " if cause is NO_SHARD else "")
            + f"the sample {entry['key']} (from {as_text(entry['audio'])}) at byte {record['offset']:,} "
            + ("is lost." if cause is NO_SHARD else f"is damaged: {cause}.")
            for record, cause, entry in zip(records, causes, self.names_of(records["idx"].tolist()), strict=True)
        ]


def rows_of(catalog: pa.Table, idx: Any) -> pa.Table:
    return catalog.filter(pc.is_in(catalog["idx"], pa.array(idx, pa.int64())))
