"""What the user says of a source, by flags or in a YAML file, and the labels that follow from it."""

import os
import re
import shlex
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from ttsstream.format.columns import COLUMN_PATTERN, Column
from ttsstream.format.manifest import Lineage
from ttsstream.writing import Section, key_of, without_secrets
from ttsstream_shard.corpus.frame_rates import FrameRates, parse_frame_rates
from ttsstream_shard.corpus.lines import list_at
from ttsstream_shard.corpus.rejections import Rejection
from ttsstream_shard.corpus.rows import Identity, Notes, Row, storable

LOCALE = re.compile(r"[a-z]{2}_[A-Z]{2}")
USUAL_NAMES = ("metadata", "manifest", "validated")  # every corpus of its kind calls its list so
NO_TEXT = "For a corpus without transcripts, pass --no-text."
NO_AUDIO = "For rows that have only tokens, pass --no-audio."
NAMED = "names:"  # begins the id of a corpus that the user has named
PLACEHOLDERS = ("folder", "top", "corpus", "speaker")  # in the name of a speaker
PATH_KEYS = ("path", "audio_root", "features", "audio_cache")


def _check_template(speaker: str | None) -> str | None:
    """Refuse a placeholder that we do not know, which would become every row's speaker as it is written."""
    for name in re.findall(r"\{(.*?)\}", speaker or ""):
        if name not in PLACEHOLDERS:
            raise ValueError(
                f"{{{name}}} is none of {', '.join(f'{{{each}}}' for each in PLACEHOLDERS)}. "
                f"To take the speakers from a field, give --columns {shlex.quote(f'speaker={name}')}"
            )
    return speaker


class Spec(Section):
    """The settings of one source. `ttsstream-shard --help` describes them."""

    path: str = ""
    split: Literal["train", "val", "test"] = "train"
    corpus: str | None = None
    speaker: Annotated[str | None, AfterValidator(_check_template)] = None
    language: str | None = None
    audio_root: str | None = None
    columns: Annotated[str | None, BeforeValidator(lambda v: ",".join(v) if isinstance(v, list) else v)] = None
    encoding: str | None = None
    decimal_mark: Literal["point", "comma"] | None = None
    phonemized: bool | None = None
    text_field: str | None = None
    no_text: bool = False
    is_no_text_inferred: bool = Field(default=False, exclude=True)  # from the first rows, and not given by the user
    no_audio: bool = False
    cut: Annotated[float, Field(ge=1, le=600)] | None = None  # seconds
    one_per_file: bool = False
    features: str | None = None
    audio_cache: str | None = None
    frame_rates: Annotated[FrameRates, BeforeValidator(parse_frame_rates)] = Field(default_factory=dict)
    # Of the dataset that the source is, or that it was exported from.
    lineage: Lineage | None = None
    stored_columns: dict[Annotated[str, Field(pattern=f"^{COLUMN_PATTERN}$")], Column] = Field(default_factory=dict)

    def list_frame_rates(self) -> FrameRates:
        """Return the frame rates that the source's columns are given, or else have stored."""
        stored = self.stored_columns.items()
        declared = {name: column.frame_rate for name, column in stored if column.frame_rate or column.is_timeless}
        return declared | self.frame_rates


def named_corpus_id(names: Iterable[str]) -> str:
    """Return the identity of corpora that the user has named."""
    return f"{NAMED}{key_of(*sorted(names)):016x}"


class Labels:
    """Gives each row the labels that its source leaves out. A held-out list is `part_of` another source."""

    def __init__(self, spec: Spec, name: str, part_of: "Labels | None" = None) -> None:
        self.spec, stem = spec, Path(list_at(spec.path)).stem
        self.corpus: str = storable(spec.corpus or (part_of.corpus if part_of else name))
        self.used: set[str] = set()  # keys of `spec` that only some rows or lists need, once one has
        self.identity: Identity
        if spec.lineage:
            self.identity = Identity(spec.lineage.corpus_ids, False, made_up_before=spec.lineage.made_up_speakers)
        elif spec.corpus:
            self.identity = Identity((named_corpus_id([self.corpus]),), is_named=True)
        elif part_of:
            self.identity = Identity(part_of.identity.corpus_ids, part_of.identity.is_named)
        else:
            self.identity = Identity((f"source:{key_of(storable(without_secrets(spec.path))):016x}",), is_named=False)
        usual_language = part_of.language if part_of else "en_US"
        self.language: str = spec.language or (stem if LOCALE.fullmatch(stem) else usual_language)
        self.given = frozenset(name for name in ("speaker", "language", "corpus") if getattr(spec, name))
        # A name such as de_DE states the language of new rows. If it is the corpus's name too, it is no news: that
        # corpus may have been converted with another --language.
        self.names_language = bool(LOCALE.fullmatch(stem)) and stem != self.corpus

    def of(self, audio: str, listed: Mapping[str, str]) -> dict[str, Any]:
        """Return the fields of a `Row` that has `listed` some of its labels: all labels, and `unlisted`."""
        speaker = listed.get("speaker") or self.spec.speaker or self.corpus
        if self.spec.speaker and "{" in self.spec.speaker:
            speaker = self._fill_template(self.spec.speaker, audio, listed.get("speaker"))
        if speaker != listed.get("speaker"):
            self.used.add("speaker")
        if not listed.get("speaker") and not self.spec.speaker:
            self.identity.made_up.add(speaker)
        if not listed.get("language"):
            self.used.add("language")
        labels = {"speaker": speaker, "emotion": listed.get("emotion") or "neutral", "corpus": self.corpus}
        labels["language"] = listed.get("language") or self.language
        unlisted = tuple(name for name in labels if name == "corpus" or not listed.get(name))
        return {name: sys.intern(storable(value)) for name, value in labels.items()} | {"unlisted": unlisted}

    def _fill_template(self, template: str, audio: str, speaker: str | None) -> str:
        folders = audio.replace("\\", "/").strip("/").split("/")[:-1] or [self.corpus]
        parts = {"top": folders[0], "folder": folders[-1], "corpus": self.corpus, "speaker": speaker or self.corpus}
        return re.sub(r"\{(\w+)\}", lambda part: parts.get(part[1], part[0]), template)

    def describe(self, sample: Iterable[Mapping[str, str]] = ()) -> str:
        """Return words on the speaker and the language that the rows get, where a sample of them lists none."""
        listed = {label for values in sample for label in values}
        defaults = {"speaker": self.spec.speaker or self.corpus, "language": self.language}
        return "".join(f", {name} {value}" for name, value in defaults.items() if name not in listed)


@dataclass(frozen=True, kw_only=True)
class Listing:
    """An opened source."""

    labels: Labels
    reading: str  # how it is read, for the user to check
    rows: Callable[[Notes], Iterable[Row | Rejection]]
    reader: object = None  # what its format has found out, for the held-out lists that belong to it


def corpus_name(path: str, other_lists: Collection[str] = ()) -> str:
    """Name a corpus after its list, or after its folder where the list's name says too little."""
    place = Path(os.path.abspath(list_at(path)))
    if place.stem in USUAL_NAMES:
        return place.parent.name
    if any(Path(other).name == place.name and os.path.abspath(other) != str(place) for other in other_lists):
        return f"{place.parent.name}-{place.stem}"  # or two speakers would become one
    return place.stem
