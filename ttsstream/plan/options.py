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
    """Controls how often each utterance comes in an epoch, and which utterances share a batch.

    Pass a Sampling object to `TTSDataset(sampling=...)`. By default, each utterance comes exactly once in an epoch. To
    balance speakers or languages, choose the groups with `by`, and give `weights`, a `temperature` or both. With both,
    the temperature is applied first, and the weights multiply its result.

    Whole-number weights without a temperature are exact: a weight of 3 gives each utterance of the group three times.
    With a weight of 1.5, about half of the group's utterances come twice, and the others come once. Each epoch draws
    that half again, without bias. To keep `len()` the same in every epoch, the largest group in each bucket may get one
    extra utterance.

    The repeats of an utterance are spread over the epoch, so that no batch holds the utterance twice. To make room for
    that, the utterance's bucket is widened to hold two batches for each repeat. Many repeats therefore cause more
    padding, and the loader logs a warning if an utterance comes in more than an eighth of the steps. Two repeats can
    share a batch in only two cases. Either the utterance comes in more than half of the steps, or you resume in the
    middle of an epoch with a larger global batch.

    Args:
        by: The label that divides the utterances into groups for `weights` and `temperature`: "speaker", "language",
            "corpus" or "emotion".
        weights: A dict from a group's name to the number of times that each of its utterances comes in an epoch. A
            weight is from 0 to 10,000, and may be a fraction. A group that you do not name has the weight 1. A weight
            of 0 removes the group as a filter would, so its clips are not used as reference clips either.
        temperature: Evens out the groups' shares of an epoch, without changing the epoch's size. A group's share is
            proportional to `size ** (1 / temperature)`. The default of 1 keeps the natural shares, and infinity gives
            all groups the same share.
        steps_per_epoch: A fixed number of optimizer steps for each epoch. Each epoch then continues through the data
            from where the previous epoch ended. By default, an epoch is one pass over the data.
        bucket_width: The smallest width of a length bucket, as a fraction of the lengths in that bucket. The default is
            4.5%. Wider buckets mix the utterances more, and cause more padding. None turns bucketing off.
        run_length: The number of utterances in a contiguous read, from 1 to 64. The utterances of a contiguous read are
            neighbours on disk, and are fetched in one request. Longer reads need fewer requests, but shuffle less. The
            default is from 1 to 8, and grows with the size of the dataset.

    Raises:
        SettingsError: A value is out of range, or `weights` or `temperature` is given without `by`.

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
    """Pads the batches so that they have fewer distinct shapes.

    Pass a Shapes object to `TTSDataset(shapes=...)`. It helps when each new tensor shape costs time, as it does with
    `torch.compile` or on a TPU.

    Args:
        frame_multiple: The number of mel frames is padded to a multiple of this number. If the recipe sets
            `batch.length_of`, your own arrays are padded in the same way.
        token_multiple: The number of tokens is padded to a multiple of this number.
        max_shapes: The most distinct shapes that the batches may have, from 1 to 64. The dataset chooses the shapes
            that need the least padding, and `TTSDataset.batch_shapes` lists them. A batch with too few utterances is
            completed with fillers. By default there is no limit.
        max_tokens: The number of tokens that the text is padded to in the shapes of `max_shapes`. The default is the
            length of the longest text that can come. You must set `max_tokens` if the dataset cannot count the tokens
            in advance, as with your own tokenizer or with `text.phoneme_share` below 1. A text with more tokens is an
            error.

    Raises:
        SettingsError: A value is not a positive whole number, or `max_tokens` is given without `max_shapes`.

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
