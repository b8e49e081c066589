"""A corpus as rows: what a source says of each clip, and where its audio is."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from ttsstream.errors import SettingsError, some
from ttsstream.format.columns import Column
from ttsstream.format.records import LABELS
from ttsstream.format.sample import EncodedFile, Sample
from ttsstream.format.tables import AUDIO_HASH
from ttsstream.writing import Recipe, to_int16, without_secrets
from ttsstream_shard.corpus.embedded import Place, Spool
from ttsstream_shard.corpus.rejections import Rejection


class Recording(NamedTuple):
    """A row's decoded audio, which is empty under --no-audio."""

    audio: NDArray[np.float32]  # mono
    sample_rate: int
    source_bytes: int  # these two tell whether the source has changed since
    source_checksum: str
    notes: tuple[str, ...] = ()
    stored: tuple[Sample, Recipe] | None = None  # if it comes from one of our datasets
    file: EncodedFile | None = None  # if it is all of a file that holds nothing else
    has_inverted_channel: bool = False  # which only the whole recording shows
    known_hash: str | None = None  # its `audio_hash`, if that has been worked out

    def audio_hash(self) -> str:
        """Return what is equal for recordings with the same 16-bit samples, whatever their files' names or formats."""
        if self.stored:  # whose samples may be resampled or trimmed, so only its first conversion could tell
            return str(self.stored[0].details.get(AUDIO_HASH, "0"))
        return self.known_hash or xxhash.xxh3_64_hexdigest(to_int16(self.audio).data, seed=self.sample_rate)


class Clips(ABC):
    """Where a source's audio is. It is pickled for the workers, and its methods raise `InvalidRow`."""

    has_local_paths: ClassVar[bool] = False  # a path is unique only within one file of the corpus, such as a tar

    @abstractmethod
    def read(self, row: "Row") -> Recording: ...

    @abstractmethod
    def identity(self, row: "Row") -> str:
        """Return what is equal for rows of one clip, without asking the disk. Their `stamp` settles it."""

    def seconds(self, row: "Row") -> float:
        recording = self.read(row)
        return len(recording.audio) / recording.sample_rate

    def sample_rate(self, row: "Row") -> int:
        return self.read(row).sample_rate

    def folder_of(self, row: "Row") -> str:
        """Return the folder that a row's clip lies in, which may stand for its speaker."""
        return os.path.dirname(row.audio.replace("\\", "/"))

    def file_seconds(self, row: "Row") -> float:
        """Return the length of the whole recording that a row is a segment of."""
        return self.seconds(row)

    def pieces(self, row: "Row", seconds: float, frame_rates: Mapping[str, float]) -> list["Row"]:
        """Return the row as segments of at most this length, which start on frames of columns with these rates."""
        raise SettingsError(f"--cut works on audio files, and not on {row.origin.name}. Unpack it first.")

    def checksum(self, row: "Row") -> str:
        return self.read(row).source_checksum

    def stamp(self, row: "Row") -> str:
        """Return something cheap that changes when the clip does."""
        return self.identity(row)


class Tracks(ABC):
    """Where a source's f0 is, if another program has tracked it."""

    @abstractmethod
    def read(self, row: "Row", recipe: Recipe, frames: int) -> tuple[str, NDArray[Any]] | None:
        """Return a name for messages, and [2, about `frames`]: Hz and voicing. None if the row has no track."""

    @abstractmethod
    def stamp(self, row: "Row", recipe: Recipe) -> str: ...


@dataclass(frozen=True, kw_only=True, eq=False)
class Origin:
    """What the rows of one source share."""

    name: str  # the list's path, or a URL
    clips: Clips
    tracks: Tracks | None = None
    phonemized: bool = False
    extras: tuple[str, ...] = ()  # the user's own columns, as NAME:text, NAME:number or NAME:npy
    stored_extras: frozenset[str] = frozenset()  # those that the clips bring along
    stored_columns: Mapping[str, Column] = field(default_factory=dict)  # as a dataset or its export declares them
    array_folders: tuple[str, ...] = ()
    spool: Spool | None = None  # for the audio and the arrays that its records bring along
    given: frozenset[str] = frozenset(LABELS)  # the labels that the user gives to the rows that list none
    names_language: bool = False  # the source is named after its language, as de_DE.txt is
    is_embedded: bool = False  # its records bring their audio along, under names that may repeat

    def own_columns(self) -> frozenset[str]:
        """Return the user's columns that each row's sample will have."""
        return frozenset(self.extras) | self.stored_extras


@dataclass(slots=True, kw_only=True)
class Row:
    """What a source says of one utterance. A conversion keeps its rows in a table, and rebuilds these as needed."""

    origin: Origin
    line: int  # from 1
    audio: str  # as listed
    text: str
    speaker: str
    emotion: str
    language: str
    corpus: str
    unlisted: tuple[str, ...] = ()  # the labels that its source does not state for it
    split: str = "train"
    seconds: float | None = None  # as listed: only a hint, unless the row is a segment
    offset: float | None = None  # the start of a segment
    file: str | None = None  # if `audio` does not lead to it
    has_id: bool = False  # `audio` names this very utterance, so that its key needs no offset
    channel: int | None = None  # by default all are mixed
    place: Any = None  # for the origin's `clips` or `tracks`
    extras: tuple[str | Place, ...] = ()  # a cell for each of the origin's, or where an array is in its spool
    stands_for_recording: bool = False  # with any other pieces of it, so that an update leaves none of the old
    # Given once all sources are read.
    idx: int = -1
    is_drawn: bool = False  # it is held out by a fraction, and not by a list
    has_requested_split: bool = False  # the user has listed it for its split, as with --val LIST
    key: str = ""

    @property
    def where(self) -> str:
        return f"{self.origin.name}:{self.line}"

    @property
    def assumed(self) -> set[str]:
        """The labels that nobody gave, so that an update keeps the old ones."""
        return set(self.unlisted) - self.origin.given

    def rejected(self, reason: str, detail: str) -> Rejection:
        return Rejection(self.origin.name, self.line, without_secrets(self.audio), reason, without_secrets(detail))


Notes = dict[str, tuple[int, str]]  # what the user should know of rows that were kept: how many, and the first


def note(notes: Notes, topic: str, place: str, count: int = 1) -> None:
    """Record a warning about a row, for the converter's summary.

    A warning tells you about something unusual in a row that the converter has kept. The summary shows how often each
    warning occurred, with one example. The converter does not warn about the quality of the recordings. To find bad
    recordings, run `ttsstream check`.

    Warnings:
        scaled down: The clip exceeded full scale, because of float samples or of resampling. It is stored at a lower
            gain.
        upsampled: The clip's sample rate is below the recipe's sample rate, so the top of its spectrum is empty.
        the edge of the f0 range: More than a quarter of the clip's voiced frames are within two semitones of `f0.fmin`
            or `f0.fmax`. The range may be too narrow for this voice.
        a listed duration that is far off: The duration in the source differs from the audio's duration by more than 10%
            and by more than 0.25 seconds.
        a text that looks quoted as CSV: In a file list with `|` as the separator, this text has CSV's doubled quote
            marks, while other rows have plain quote marks. The doubled marks stay in the text. To have them read as
            CSV, save the file list with commas or tabs.
        a dropped symbol: A symbol was removed from the text because `text.symbols` lacks it. Each symbol has its own
            count.
        a column or a flag that was not used: The source has a named field that the converter did not use, or you passed
            a flag that applies to none of the sources.
        clips found by their names: The clips were not at their listed paths, and the converter found files with the
            same names elsewhere. Check that the example is the right file.
        more tokens than frames: The text cannot be aligned with the clip. The loader leaves the utterance out of
            batches that align tokens with frames, such as batches with a prior.
        a language in two spellings: Two spellings, such as `en` and `en_US`, get two different language ids. To give
            them one id, set `speakers.accent_map`.
        a clip that is listed again: The same clip appears in another row with another text or label. Or it is also
            listed for the val or test split, in which case it goes to that split.
        the same audio as a clip of another split: Clips with identical audio were in different splits. The converter
            has put them into the same split.
    """

    earlier, first = notes.get(topic, (0, place))
    notes[topic] = (earlier + count, first)


def note_each(notes: Notes, topic: str, places: pa.ChunkedArray) -> None:
    """Count something odd about each of these rows, if there are any."""
    if len(places):
        note(notes, topic, places[0].as_py(), len(places))


def note_unused(notes: Notes, columns: Sequence[str], source: str) -> None:
    if columns:
        topic = "named columns were not used (--columns keeps one as NAME:text or NAME:number)"
        note(notes, topic, f"{some(map(storable, columns))} in {source}", len(columns))


@dataclass
class Identity:
    """Which corpus a source belongs to, and which of its speakers have names that the converter made up."""

    corpus_ids: tuple[str, ...]  # sources that share one are of the same corpus
    is_named: bool  # by the user. A corpus's name that comes from a file's says nothing
    made_up: set[str] = field(default_factory=set)  # the speakers that nobody has named, as their rows come
    made_up_before: Sequence[str] = ()  # by the conversion of a source that is one of our datasets


def storable(text: str) -> str:
    """Replace what cannot be stored: bytes that were no UTF-8, and NUL."""
    return text if text.isascii() and "\0" not in text else text.encode(errors="replace").decode().replace("\0", "?")
