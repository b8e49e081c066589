"""The manifest: one JSON file that describes a version of a dataset, and is named after its own content."""

import hashlib
import json
from typing import Annotated, Any

from pydantic import Field, ValidationError

from ttsstream.errors import DataError
from ttsstream.format.statistics import Statistics
from ttsstream.recipe.load import explain
from ttsstream.recipe.model import MAX_RATE, MIN_RATE, Extended, Id, Recipe, Section

FORMAT_VERSION = 2  # the latest. A dataset has the earliest that can say what it holds
LATEST = "manifest.json"
REJECTED = "rejected.jsonl"
FILE_FIELDS = ("index", "catalog", "lexicon", "speakers", "speaker_emotions", "given")  # beside the shards
VERSION_PATTERN = r"[0-9a-f]{16}"

Natural = Annotated[int, Field(ge=0)]
Ids = dict[str, Id]


class File(Section):
    name: str = Field(pattern=r"^(shards/)?[0-9a-z-]+\.(tar|parquet|gz)$")
    bytes: Natural
    sha256: str


class Shard(File):
    samples: Natural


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


class Amount(Section):
    utterances: Natural
    seconds: float


class Totals(Section):
    rows: Natural
    splits: dict[str, Amount]
    rejected: dict[str, Natural]


class Manifest(Extended):
    later_keys = ("speakers", "speaker_emotions", "given", "rates", "has_text")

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
    rates: tuple[Annotated[int, Field(ge=MIN_RATE, le=MAX_RATE)], ...] = ()  # the clips', under `audio.own_rates`
    has_text: bool = True
    tables: Tables
    statistics: Statistics
    totals: Totals
    provenance: dict[str, Any]


def speaker_emotion(speaker: str, emotion: str) -> str:
    return f"{speaker}-{emotion}"


def version_path(version: str) -> str:
    return f"versions/{version}.json"


def encode_manifest(manifest: Manifest) -> bytes:
    """Return the file's bytes, with `version` and `format_version` filled in."""
    document = manifest.model_dump(mode="json")
    if document.keys() & set(Manifest.later_keys) or not manifest.recipe.f0.track:
        document["format_version"] = 2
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
