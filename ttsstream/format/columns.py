"""Column: what a manifest declares of one value that each utterance has."""

import math
from collections.abc import Iterable
from functools import cache
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, model_validator

from ttsstream.errors import counted
from ttsstream.format.files import File, Natural, Shard
from ttsstream.format.measures import ASR_CER, ASR_TEXT, MEASURED, MEASURES
from ttsstream.recipe.model import Recipe, Section

COLUMN_PATTERN = r"[a-z][a-z0-9_]{0,19}"
MAX_AXES = 8
# A cached column is named by its kind and a number. Number 0 is the conversion's own, and derivations count from 1.
F0, PHONEMES, STATISTICS = "f0-0", "phonemes-0", "statistics-0"
# In place, the text and the user's columns of the rows for which a loader cannot read them from the tar.
TRANSCRIPTS = "transcript-1"
LEAST_SPREAD = 0.1  # seconds, which is more than a frame of the coarsest codecs

Kind = Literal["audio", "transcript", "label", "f0", "phonemes", "statistics", "measures", "number", "text", "array"]


class Column(Section):
    """One declared value of each utterance.

    The kinds audio, transcript and label are the corpus itself. f0, phonemes and statistics are cached features, which
    a loader uses while their fingerprint matches its recipe. The measures are several numbers in one file. A number, a
    text or an array is the user's.
    """

    kind: Kind
    stored_in: Literal["samples", "sidecar", "index", "manifest"]
    dtype: Annotated[str, Field(pattern=r"^(str|bool|u?int(8|16|32|64)|float(16|32|64|128))$")] | None = None
    shape: Annotated[tuple[Natural | None, ...], Field(max_length=MAX_AXES)] = ()  # None for an axis that varies
    frame_rate: Annotated[float, Field(gt=0)] | None = None  # in Hz. With one, the last axis is time
    is_timeless: bool = False  # the user has said that no axis is time
    clip_seconds: tuple[float, float] = (0, 0)  # the shortest and the longest clip that `shape` was seen on
    is_tabulated: bool = False  # a packed array's shapes are also in the index, or a packed text in the catalog
    on_request: bool = False  # a batch has it only if `batch.fields` names it

    # What it was made from.
    made_by: str = ""  # the user's function
    inputs: tuple[str, ...] | None = None  # the columns that were read; None if that is not known
    fingerprint: dict[str, Any] = Field(default_factory=dict)  # the recipe keys that a cached feature depends on
    lexicon: str = ""  # for derived ARPAbet, a hash of the dictionary's entries. The fingerprint has only its path
    recipe: Recipe | None = None  # that a derivation ran under

    # A derived column's own files.
    index: File | None = None  # a row for each utterance that has a value. For statistics, the sums
    shards: tuple[Shard, ...] = ()
    is_by_length: bool = False  # some shards have their entries in `order_by_length`, and not in their samples' order
    utterances: Natural = 0  # that have a value, or were measured
    symbols: tuple[str, ...] = ()  # that phonemes have
    measures: tuple[str, ...] = ()  # the names of those that every row of the index has

    @classmethod
    def of_value(cls, value: Any, seconds: float, stored_in: Literal["samples", "sidecar", "index"]) -> "Column":
        """Return the declaration that fits one value of a user's, for a clip of that length."""
        if isinstance(value, str):
            return cls(kind="text", stored_in=stored_in, dtype="str")
        if isinstance(value, np.ndarray):
            facts: dict[str, Any] = {"shape": value.shape, "clip_seconds": (round(seconds, 3), round(seconds, 3))}
            return cls(kind="array", stored_in=stored_in, dtype=value.dtype.name, **facts)
        return cls(kind="number", stored_in=stored_in, dtype=batch_type(np.asarray(value).dtype).name)

    @classmethod
    def of_measures(cls, names: Iterable[str]) -> "Column":
        """Return the declaration of the column that holds these measures."""
        return cls(kind="measures", stored_in="index", measures=tuple(sorted(names)), inputs=("audio", "text"))

    def merge(self, other: "Column") -> "Column":
        """Return the declaration that fits the values of both. They must have the same `form`."""
        dtype = self.dtype
        if dtype and other.dtype != dtype:
            dtype = other.dtype and _common_type(dtype, other.dtype)
        shape = tuple(size if size == theirs else None for size, theirs in zip(self.shape, other.shape, strict=True))
        seconds = [*self.clip_seconds, *other.clip_seconds]
        facts: dict[str, Any] = {"dtype": dtype, "shape": shape, "clip_seconds": (min(seconds), max(seconds))}
        facts["measures"] = tuple(name for name in self.measures if name in other.measures)
        return self.model_copy(update=facts | {"is_tabulated": self.is_tabulated and other.is_tabulated})

    @property
    def form(self) -> str:
        """What values must have in common to share a batch, in words."""
        return "text" if self.kind == "text" else describe_axes(len(self.shape))

    @property
    def is_users(self) -> bool:
        return self.kind in ("number", "text", "array")

    @property
    def is_measure(self) -> bool:
        """Whether this is one of the numbers of `Manifest.measures`."""
        return self.made_by == MEASURES

    @property
    def is_derived(self) -> bool:
        return self.index is not None

    @property
    def length_axis(self) -> int | None:
        """An array's axis of time, or else the one that varies, or else the longest. None if several vary."""
        if self.frame_rate:
            return len(self.shape) - 1
        if self.shape.count(None) > 1:
            return None
        return self.shape.index(max(self.shape, key=lambda size: math.inf if size is None else size))

    @property
    def may_follow_time(self) -> bool:
        """Whether an axis may be time. An array of one shape has none, if the clips were of different lengths."""
        if self.frame_rate:
            return True
        if self.kind != "array" or not self.shape or self.is_timeless:
            return False
        shortest, longest = self.clip_seconds
        return None in self.shape or longest - shortest < LEAST_SPREAD

    @model_validator(mode="after")
    def _check_sidecars(self) -> "Column":
        if any(shard.source is not None for shard in self.shards):
            raise ValueError("a shard names a source that it cannot have")
        if unknown := set(self.measures) - MEASURED.keys():
            raise ValueError(f"the measure {min(unknown)!r} is unknown")
        return self


def is_users_name(name: str) -> bool:
    """Tell a column of the user's from a cached one, which is named by its kind and a number, such as f0-1."""
    return "-" not in name


def kind_in(name: str) -> str:
    """Return the kind that a cached column is named after."""
    return name.partition("-")[0]


def advise_deriving(name: str, column: Column) -> str:
    """Return the flags of `ttsstream-shard` that fill in the rows which lack a derived column."""
    if column.is_measure or column.kind == "measures":
        return "--derive measures"
    if name in (ASR_TEXT, ASR_CER) and column.on_request:  # and so not a column of the user's with such a name
        return "--update --derive asr"
    return f"--update --derive {name}=MODULE:FUNCTION" if column.is_users else f"--derive {name}"


@cache  # it is asked for each array of each row
def describe_axes(count: int) -> str:
    """Say what kind of value has this many axes, for a message."""
    return counted(count, "axis", "axes") if count else "a single number"


def batch_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the type that a user's numbers of this type have in a batch."""
    return np.dtype({"b": np.bool_, "f": np.float32}.get(dtype.kind, np.int64))


def _common_type(first: str, second: str) -> str:
    common = np.result_type(first, second)
    is_promoted_to_double = common == np.float64 and "float64" not in (first, second)
    return "float32" if is_promoted_to_double else common.name
