"""A corpus as rows: what a list says of each clip, and what became of the rows that cannot be used."""

import json
from dataclasses import dataclass, field


@dataclass(slots=True, kw_only=True)
class Row:
    list_path: str
    line: int  # from 1
    audio: str  # as listed
    path: str  # where that is on this machine
    text: str
    speaker: str
    emotion: str
    language: str
    corpus: str
    # Given once all lists are read.
    idx: int = -1
    key: str = ""
    split: str = "train"

    def rejected(self, reason: str, detail: str) -> "Rejection":
        return Rejection(self.list_path, self.line, self.audio, reason, detail)

    def noted(self, topic: str) -> "Note":
        return Note(topic, f"{self.list_path}:{self.line}")


@dataclass(frozen=True, slots=True)
class Rejection:
    list_path: str
    line: int
    audio: str
    reason: str  # a few words, the same for every row with this fault
    detail: str  # the cause and the cure

    def __str__(self) -> str:
        return f"{self.list_path}:{self.line}: {self.reason}: {self.detail}"


def encode_rejections(rejections: list[Rejection]) -> bytes:
    """Return JSON Lines in ASCII, in which no character of a path or a transcript can end a line early."""
    names = ("line", "audio", "reason", "detail")
    entries = ({"list": each.list_path} | {name: getattr(each, name) for name in names} for each in rejections)
    return "".join(json.dumps(entry) + "\n" for entry in entries).encode()


@dataclass(frozen=True, slots=True)
class Note:
    """Something that the user should know about a row that was kept."""

    topic: str
    place: str


class Unusable(Exception):
    """Raised with a `Rejection`'s reason and detail, by code that does not know the row."""


@dataclass
class Corpus:
    rows: list[Row] = field(default_factory=list)
    rejections: list[Rejection] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    sources: list[dict[str, str]] = field(default_factory=list)  # for the manifest's provenance
    listed: int = 0  # rows, with the rejected ones
