"""What a format has to provide."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from ttsstream.datasets.stored import StoredDataset
from ttsstream_shard.corpus.lines import list_at, sha256_of
from ttsstream_shard.corpus.spec import Labels, Listing, Spec, corpus_name

if TYPE_CHECKING:
    from ttsstream_shard.formats.unpack import Export


@dataclass(frozen=True)
class Context:
    """What a source may need to know of the run."""

    scratch: Path  # a folder that lasts as long
    paths: Sequence[str] = ()  # of all train sources, to tell namesakes apart
    part_of: Listing | None = None  # the source that a held-out one belongs to


class CorpusFormat(ABC):
    """One kind of source, and as an instance one source of that kind. Making one reads no rows yet."""

    dataset: StoredDataset | None = None  # if the source brings a recipe and ids to start from

    def __init__(self, spec: Spec) -> None:
        self.spec = spec

    @staticmethod
    @abstractmethod
    def matches(spec: Spec) -> bool:
        """Tell quickly whether `spec.path` is of this kind. The formats before it in the table have said no."""

    @abstractmethod
    def read(self, context: Context) -> Listing:
        """Open the source. Raise DataError if it is wrong as a whole; a bad row is a `Rejection` among its rows."""

    def fingerprint(self) -> str:
        """Return a hash that changes with the source's rows, for the manifest's provenance."""
        return sha256_of(list_at(self.spec.path))

    def labels(self, context: Context, corpus: str | None = None) -> Labels:
        """Return what fills in the labels that rows leave out. By default the corpus is named after the file."""
        name = corpus_name(self.spec.path, context.paths) if corpus is None else corpus
        return Labels(self.spec, name, context.part_of.labels if context.part_of else None)


class WritableFormat(CorpusFormat):
    """A format that `ttsstream-export --as` offers."""

    has_mels: ClassVar[bool] = False

    @staticmethod
    @abstractmethod
    def write(export: "Export") -> None:
        """Write every utterance under `export.out`, and add what converts them again to `export.sources`."""
