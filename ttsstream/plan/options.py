"""The options that shape an epoch."""

import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Literal, NamedTuple

from ttsstream.errors import SettingsError, suggest
from ttsstream.format.records import LABELS

MAX_BUCKETS = 64
MAX_RUN = 64
LARGEST = 10**9


def whole_number(name: str, value: Any, least: int = 1, most: int = LARGEST) -> int:
    """Return the option as a plain int, or say what it should have been."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or not least <= value <= most:
        raise SettingsError(f"{name} is {value!r}. It must be a whole number from {least:,} to {most:,}.")
    return operator.index(value)


def round_up(value: Any, multiple: int) -> Any:
    return -(-value // multiple) * multiple


def is_shuffled(split: str, shuffle: bool | None) -> bool:
    """Tell whether to shuffle: as the user says, or else only the train split."""
    return split == "train" if shuffle is None else bool(shuffle)


def _check_whole_numbers(options: object, *required: str, **optional_up_to: int) -> None:
    """Make the named fields of a frozen dataclass plain ints. An optional one may be None."""
    given = {name: most for name, most in optional_up_to.items() if getattr(options, name) is not None}
    for name, most in (dict.fromkeys(required, LARGEST) | given).items():
        object.__setattr__(options, name, whole_number(name, getattr(options, name), most=most))


def _number(name: str, value: Any, passes: Callable[[float], bool], advice: str) -> float:
    if not isinstance(value, Real) or not passes(float(value)):
        raise SettingsError(f"Sampling.{name} is {value!r}. {advice}")
    return float(value)


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """How often utterances come, and with which others. The default gives each exactly once an epoch.

    Whole weights alone are exact. Fractions are drawn anew in each epoch, without bias; to keep `len()` fixed, each
    bucket's largest group may get one extra utterance. A temperature keeps the epoch's size, and weights multiply its
    result.

    An utterance's repeats are spread over the epoch, and its bucket widens to two batches for each repeat, so that no
    batch holds it twice. A high rate therefore costs padding, and a warning is logged once it is over an eighth of the
    steps. Repeats can meet if it is over half of the steps, or in the rest of an epoch that resumes with a larger
    global batch.

    Args:
        by: "speaker", "language", "corpus" or "emotion": the groups that the next two apply to.
        weights: How often each utterance of a named group comes in an epoch, from 0 to 10,000; else once. A weight
            of 0 leaves the group out as a filter would, so its clips are no references either.
        temperature: A group's share grows as its size ** (1 / temperature). Infinity makes all shares equal.
        steps_per_epoch: Makes an epoch a window of this many optimizer steps, which walks on through the data.
        bucket_width: The least span of a length bucket, as a share of its lengths. None turns bucketing off.
        run_length: How many neighbours on disk stay together, up to 64. By default 1 to 8, by the dataset's size.

    Raises:
        SettingsError: A value is out of its range, or there are weights but no groups.

    Example:
        >>> sampling = Sampling(by="language", weights={"de_DE": 3}, steps_per_epoch=100)
        >>> len(TTSDataset("data/multi", batch_size=8, sampling=sampling))
        100
    """

    by: Literal["speaker", "language", "corpus", "emotion"] | None = None
    weights: Mapping[str, float] = field(default_factory=dict)
    temperature: float = 1.0
    steps_per_epoch: int | None = None
    bucket_width: float | None = 0.045
    run_length: int | None = None

    def __post_init__(self) -> None:
        _check_whole_numbers(self, steps_per_epoch=LARGEST, run_length=MAX_RUN)
        if self.by is not None and self.by not in LABELS:
            raise SettingsError(f"Sampling.by is {self.by!r}. {suggest(str(self.by), LABELS)}")
        if self.by is None and (self.weights or self.temperature != 1):
            raise SettingsError('Sampling has weights or a temperature but no groups. Add one, such as by="speaker".')
        if not isinstance(self.weights, Mapping):
            raise SettingsError(f"Sampling.weights is {self.weights!r:.80}. Give a dict from names to weights.")
        # As plain floats, and sorted, so that equal settings look equal in a saved state.
        advice = "A weight is from 0 to 10,000."
        weights = {
            str(name): _number(f"weights[{name!r}]", weight, lambda weight: 0 <= weight <= 10_000, advice)
            for name, weight in self.weights.items()
        }
        object.__setattr__(self, "weights", dict(sorted(weights.items())))
        temperature = _number("temperature", self.temperature, lambda t: t > 0, "It is above 0; above 1 balances.")
        object.__setattr__(self, "temperature", temperature)
        if self.bucket_width is not None:
            width = _number("bucket_width", self.bucket_width, lambda w: 0 <= w < math.inf, "Give a share, or None.")
            object.__setattr__(self, "bucket_width", width)

    @property
    def left_out(self) -> list[str]:
        """Internal: the groups with a weight of 0."""
        return [name for name, weight in self.weights.items() if weight == 0]


@dataclass(frozen=True, kw_only=True)
class Shapes:
    """Extra padding, for accelerators and compilers that pay for each new tensor shape.

    Args:
        frame_multiple: Pad the mel frames to a multiple of this, and under `batch.length_of` your arrays too.
        token_multiple: Pad the tokens to a multiple of this.
        max_shapes: Pad every batch to one of at most this many shapes, up to 64, which are chosen for the least
            padding. `TTSDataset.batch_shapes` lists them. A short batch is filled up with fillers.
        max_tokens: The text's length in those shapes. By default the longest that can come; a tokenizer needs it,
            and a longer text is then an error.

    Raises:
        SettingsError: A value is no positive whole number, or `max_tokens` comes without `max_shapes`.

    Example:
        >>> data = TTSDataset("data/multi", batch_size=8, shapes=Shapes(max_shapes=3, frame_multiple=8))
        >>> next(iter(data))["attn_prior"].shape in data.batch_shapes
        True
    """

    frame_multiple: int = 1
    token_multiple: int = 1
    max_shapes: int | None = None
    max_tokens: int | None = None

    def __post_init__(self) -> None:
        _check_whole_numbers(self, "frame_multiple", "token_multiple", max_shapes=MAX_BUCKETS, max_tokens=LARGEST)
        if self.max_tokens and not self.max_shapes:
            raise SettingsError(
                "Shapes.max_tokens sets the text's length in fixed shapes, so it needs max_shapes. "
                'To leave out long texts, use overrides={"select.max_tokens": N}.'
            )


class Shape(NamedTuple):
    utterances: int
    frames: int
    tokens: int


class FixedShape(NamedTuple):
    """One of the shapes of `Shapes.max_shapes`."""

    longest: int  # the greatest planned length that it takes
    shape: Shape  # with the frames of the mel
    widths: Mapping[str, int]  # of each term of `batch.length_of`


@dataclass(frozen=True, kw_only=True)
class PlanOptions:
    """All that an epoch depends on, apart from the selection."""

    batch_size: int | None
    max_frames: int | None
    accumulation: int = 1
    world_size: int = 1
    seed: int = 0
    shuffle: bool = True
    drop_last: bool = False
    sampling: Sampling = Sampling()
    shapes: Shapes = Shapes()
    pack_length: int | None = None  # with one, batches are made of packs, and `batch_size` counts those
    pack_extra: int = 0  # what each sequence may have beyond its planned length
    splits_buckets: bool = True  # false only for a run whose state began without split buckets
    runs_by_length: bool = False  # runs are neighbours in sidecars that are sorted by length, and not among the samples

    def __post_init__(self) -> None:
        if self.pack_length and (self.batch_size is None or self.max_frames is not None or self.shapes != Shapes()):
            raise SettingsError(
                "Under packing, every batch has one shape: batch_size packs of Packing.length tokens. Give batch_size, "
                "and neither max_frames nor shapes."
            )
        if self.batch_size is None and self.max_frames is None:
            raise SettingsError("Give the size of a batch: batch_size (utterances), max_frames (mel frames) or both.")
        _check_whole_numbers(self, "accumulation", "world_size", batch_size=LARGEST, max_frames=LARGEST)
        object.__setattr__(self, "seed", whole_number("seed", self.seed, least=-(2**64), most=2**64))

    @property
    def slots(self) -> int:
        """The number of micro-batches in an optimizer step, over all ranks."""
        return self.world_size * self.accumulation
