"""The manifest: one JSON file that describes a version of a dataset, and is named after its own content."""

import hashlib
import json
import re
from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError, model_validator

from ttsstream.errors import DataError
from ttsstream.format.statistics import Statistics
from ttsstream.recipe.load import explain
from ttsstream.recipe.model import MAX_RATE, MIN_RATE, Extended, Id, Recipe, Section

FORMAT_VERSION = 2
LATEST = "manifest.json"
REJECTED = "rejected.jsonl"
FILE_FIELDS = ("index", "catalog", "lexicon", "speakers", "speaker_emotions", "given")  # beside the shards
VERSION_PATTERN = r"[0-9a-f]{16}"

OWN_NAME = r"^(shards/|sides/)?[0-9a-z_-]+\.(tar|parquet|gz)$"
COLUMN_PATTERN = r"[a-z][a-z0-9_]{0,19}"
MAX_AXES = 8

Natural = Annotated[int, Field(ge=0)]
Ids = dict[str, Id]


class File(Section):
    name: str = Field(pattern=OWN_NAME)
    bytes: Natural
    sha256: str


class Shard(File, Extended):
    later_keys = ("source",)

    name: str
    samples: Natural
    source: Natural | None = None  # of somebody else's tar, whose name is its path under that root

    @model_validator(mode="after")
    def _check_name(self) -> "Shard":
        leaves_its_root = re.search(r"^/|(^|/)\.\.(/|$)|::|://|[\\\0]", self.name)
        if leaves_its_root or (self.source is None and not re.search(OWN_NAME, self.name)):
            raise ValueError("that is no shard's name")
        return self


class Source(Section):
    """A folder of somebody's tars, and how their samples are read."""

    root: str  # an absolute path, or a URL without credentials
    text_field: str | None = None
    columns: tuple[str, ...] = ()  # fields of the JSON, as NAME:text or NAME:number
    phonemized: bool = False


class Side(Extended):
    """Work that was added to a dataset: a column, or the f0, the phonemes or the statistics of a recipe."""

    later_keys = ("axes", "made_by", "recipe", "symbols")

    kind: Literal["array", "text", "f0", "phonemes", "statistics"]
    utterances: Natural  # that have an entry, or were measured
    shards: tuple[Shard, ...]
    index: File  # of its entries. Statistics have none, and this holds their sums
    axes: Annotated[int, Field(ge=0, le=MAX_AXES)] = 0
    made_by: str = ""  # the user's function
    recipe: Recipe | None = None  # that it was made under
    symbols: tuple[str, ...] = ()  # that the phonemes have

    @property
    def is_column(self) -> bool:
        return self.kind in ("array", "text")


class Tables(Section):
    """Names and their ids. An id is stored, never derived, so that a later version can keep it."""

    speakers: Ids
    emotions: Ids
    languages: Ids
    corpora: Ids
    speaker_emotions: Ids
    speaker_stride: Natural
    speaker_emotion_stride: Natural | None = None  # None is the size of that table
    symbols: tuple[str, ...]
    dropped_symbols: dict[str, Natural] = Field(default_factory=dict)  # how often the texts have what `symbols` lacks


class Resampling(Section):
    """How a conversion brought some of its clips from their own rate to another."""

    sample_rate: int
    resampler: str


class Lineage(Section):
    """What a dataset passes on to one that is made from it, by an update, a conversion or an export."""

    corpus_ids: tuple[str, ...] = ()  # see LocalSpeakers
    made_up_speakers: tuple[str, ...] = ()
    resampled: tuple[Resampling, ...] | None = None  # None where that is not known


class Amount(Section):
    utterances: Natural
    seconds: float


class Totals(Section):
    rows: Natural
    splits: dict[str, Amount]
    rejected: dict[str, Natural]


class Manifest(Extended):
    later_keys = (
        "speakers",
        "speaker_emotions",
        "given",
        "rates",
        "has_text",
        "numbers",
        "sources",
        "has_namesakes",
        "sides",
        "resampled",
    )

    format_version: int = 1
    version: str = ""
    recipe: Recipe
    shards: tuple[Shard, ...]
    index: File
    catalog: File
    lexicon: File | None = None
    speakers: File | None = None  # these three hold their parts of `tables` and `statistics`: see speakers.py
    speaker_emotions: File | None = None
    given: File | None = None
    rates: tuple[Annotated[int, Field(ge=MIN_RATE, le=MAX_RATE)], ...] = ()  # the clips', where they have their own
    has_text: bool = True
    numbers: tuple[Annotated[str, Field(pattern=f"^{COLUMN_PATTERN}$")], ...] = ()  # the columns that the index has too
    sources: tuple[Source, ...] = ()  # of a dataset that was indexed in place
    has_namesakes: bool = False  # among their samples
    sides: dict[Annotated[str, Field(pattern=rf"^{COLUMN_PATTERN}(-\d+)?$")], Side] = Field(default_factory=dict)
    resampled: tuple[Resampling, ...] | None = None  # None where the conversion did not record it
    has_audio_hashes: bool = False  # in the index. Clips with the same audio then share a split already
    corpus_ids: tuple[str, ...] = ()  # see LocalSpeakers
    made_up_speakers: tuple[str, ...] | None = None  # None where the conversion did not record them
    tables: Tables
    statistics: Statistics
    totals: Totals
    provenance: dict[str, Any]

    @property
    def utterances(self) -> int:
        return sum(amount.utterances for amount in self.totals.splits.values())

    def files(self) -> list[File]:
        """Return every file of ours that the version needs beside its manifest. Others' tars are not among them."""
        found: list[File] = []
        self.with_files(lambda file: found.append(file) or file)  # type: ignore[func-returns-value]
        return found

    def with_files(self, change: Callable[[Any], Any]) -> "Manifest":
        """Return the manifest with each of those files' entries changed."""

        def changed(holder: Any, fields: tuple[str, ...]) -> Any:
            shards = tuple(change(shard) if shard.source is None else shard for shard in holder.shards)
            others = {field: change(file) for field in fields if (file := getattr(holder, field))}
            return holder.model_copy(update={"shards": shards, **others})

        manifest: Manifest = changed(self, FILE_FIELDS)
        return manifest.model_copy(
            update={"sides": {name: changed(side, ("index",)) for name, side in self.sides.items()}}
        )

    @model_validator(mode="after")
    def _check_sources(self) -> "Manifest":
        allowed = range(len(self.sources)) if self.sources else [None]
        of_sides = (shard for side in self.sides.values() for shard in side.shards)
        if any(shard.source not in allowed for shard in self.shards) or any(s.source is not None for s in of_sides):
            raise ValueError("a shard names a source that it cannot have")
        return self


def speaker_emotion(speaker: str, emotion: str) -> str:
    return f"{speaker}-{emotion}"


def version_path(version: str) -> str:
    return f"versions/{version}.json"


def encode_manifest(manifest: Manifest) -> bytes:
    """Return the file's bytes, with `version` and `format_version` filled in."""
    document = manifest.model_dump(mode="json")
    document["format_version"] = FORMAT_VERSION
    document["version"] = _version_of(document)
    return json.dumps(document, indent=1, ensure_ascii=False).encode() + b"\n"


def is_whole(data: bytes) -> bool:
    """Tell whether these are the bytes that were written, in whichever format."""
    try:
        document = json.loads(data)
        return isinstance(document, dict) and document.get("version") == _version_of(document)
    except (ValueError, RecursionError):
        return False


def decode_manifest(data: bytes, url: str) -> Manifest:
    def damaged(cause: str) -> DataError:
        return DataError(
            f"{url}: the manifest is damaged or was edited: {cause}. "
            "Copy the same file from versions/ over it, or convert the corpus again."
        )

    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise damaged(f"it is not JSON ({error})") from None
    if not isinstance(document, dict) or not isinstance(document.get("format_version"), int):
        raise DataError(f"{url}: this is not a ttsstream manifest. Give the --out URL of a ttsstream-shard run.")
    if document["format_version"] > FORMAT_VERSION:
        raise DataError(
            f"{url}: the dataset has format version {document['format_version']}, and this ttsstream reads up to "
            f"{FORMAT_VERSION}. Upgrade ttsstream."
        )
    if document.get("version") != _version_of(document):
        raise damaged("its content does not match its version hash")
    try:
        return Manifest.model_validate(document)
    except ValidationError as error:
        raise DataError(
            f"{url}: the manifest is intact, but this ttsstream cannot use it: {explain(error)}. "
            "If a later release wrote it, upgrade ttsstream."
        ) from None


def _version_of(document: dict[str, Any]) -> str:
    content = {key: value for key, value in document.items() if key != "version"}
    return hashlib.sha256(json.dumps(content, sort_keys=True, separators=(",", ":")).encode()).hexdigest()[:16]
