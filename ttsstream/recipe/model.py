"""The recipe's sections. The defaults are the `default` preset; docs/recipes.md explains each key.

A stored recipe that lacks a key gets the default here, so a new key's default must keep the old behaviour.
"""

import math
import re
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_serializer, model_validator

Count = Annotated[int, Field(gt=0)]
Positive = Annotated[float, Field(gt=0)]
NotNegative = Annotated[float, Field(ge=0)]
EnergyKind = Literal["scaled_mean", "mean", "norm", "none"]
Decibels = Annotated[float, Field(ge=-100, le=0)]
Samples = Annotated[int, Field(gt=0, le=2**27)]
MIN_RATE, MAX_RATE = 4000, 192_000
MAX_ID = 2**24 - 1
Id = Annotated[int, Field(ge=0, le=MAX_ID)]
Scale = Annotated[float, Field(ge=0.25, le=3)]  # Praat stretches no further
FileName = Annotated[str, BeforeValidator(str)]
NoneByName = BeforeValidator(lambda kind: "none" if kind is None else kind)


def _as_names(value: Any) -> Any:
    """Take one name for a list of one, and numbers for names: LibriTTS calls a speaker 2004."""
    if isinstance(value, str | int):
        return (str(value),)
    return tuple(sorted(map(str, value))) if isinstance(value, list | tuple | set | frozenset | range) else value


Names = Annotated[tuple[str, ...], BeforeValidator(_as_names)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Extended(Section):
    """A released section with later keys. They are written only where set, so that earlier releases can read it."""

    later_keys: ClassVar[tuple[str, ...]]

    @model_serializer(mode="wrap")
    def _without_later_defaults(self, dump: Callable[[Any], dict[str, Any]]) -> dict[str, Any]:
        fields = type(self).model_fields
        unset = [
            key for key in self.later_keys if getattr(self, key) == fields[key].get_default(call_default_factory=True)
        ]
        return {key: value for key, value in dump(self).items() if key not in unset}


class Audio(Extended):
    later_keys = ("own_rates", "resampler", "random_peak_db")

    sample_rate: int = Field(default=22050, ge=MIN_RATE, le=MAX_RATE)
    codec: Literal["wav", "flac"] = "wav"
    trim_db: Positive | None = None
    trim_margin: NotNegative = 0.05
    peak: Annotated[float, Field(gt=0, le=1)] | None = None
    rms_db: Annotated[float, Field(lt=0)] | None = None
    own_rates: bool = False  # each clip is stored at its own, and `sample_rate` is what it loads at
    resampler: Literal["soxr", "sinc"] = "soxr"
    random_peak_db: tuple[Decibels, Decibels] | None = None


class Mel(Extended):
    later_keys = ("center", "epsilon", "mean", "std", "loss_fmax")

    n_fft: int = Field(default=1024, ge=64, le=16384, multiple_of=2)
    hop_length: Count = 256
    win_length: Count = 1024
    n_mels: int = Field(default=80, gt=0, le=1024)
    fmin: NotNegative = 0.0
    fmax: Positive | None = 8000.0  # None is half the sample rate
    window: Literal["periodic", "symmetric"] = "periodic"
    padding: Literal["reflect", "zeros"] = "reflect"
    scale: Literal["slaney", "htk"] = "slaney"
    norm: Annotated[Literal["slaney", "none"], NoneByName] = "slaney"
    power: int = Field(default=1, ge=1, le=2)
    compression: Annotated[Literal["log", "log1p", "none"], NoneByName] = "log"
    floor: float = Field(default=1e-5, ge=1e-30)
    noise: NotNegative = 0.0
    center: bool = True
    epsilon: NotNegative = 0.0
    mean: float = 0.0
    std: Positive = 1.0
    loss_fmax: Positive | None = None

    @property
    def margin(self) -> int:
        """The samples of padding at each end of a clip."""
        return (self.n_fft - (0 if self.center else self.hop_length)) // 2

    def frames(self, samples: Any) -> Any:
        """Return the frames of a clip, or of an array of clips, of that many samples. This is their one definition."""
        return 1 + (samples + (2 * self.margin - self.n_fft)) // self.hop_length

    def for_loss(self) -> "Mel":
        return self.model_copy(update={"fmax": self.loss_fmax})

    def most_samples(self, frames: int) -> int:
        return frames * self.hop_length - 1 + self.n_fft - 2 * self.margin


class F0(Extended):
    later_keys = ("track",)

    flavor: Annotated[Literal["0.8", "0.9", "0.11"], BeforeValidator(str)] = "0.11"
    fmin: float = Field(default=80.0, ge=10)
    fmax: Positive = 640.0
    min_rate: Count | None = None
    scale: Annotated[Literal["log", "hz", "standard", "none"], NoneByName] = "log"
    statistics: Literal["speaker", "dataset", "fixed"] = "speaker"
    mean: Positive | None = None
    std: Positive | None = None
    distance_transform: bool = False
    track: bool = True  # at conversion

    def longest_lag(self, sample_rate: int, frame_length: int) -> int:
        room = frame_length if self.flavor == "0.11" else frame_length // 2
        return min(math.ceil(sample_rate / self.fmin), room - 1)


class Energy(Section):
    kind: Annotated[EnergyKind, NoneByName] = "scaled_mean"
    standardize: bool = False


class Prior(Section):
    kind: Annotated[Literal["exact", "radmmm", "fastpitch", "none"], NoneByName] = "exact"
    scaling: float = Field(default=0.05, ge=1e-6, le=1e6)


class Text(Extended):
    later_keys = ("blanks",)

    cleaner: Literal["basic", "lowercase", "english", "ascii"] = "basic"
    phonemes: Annotated[Literal["none", "arpabet", "ipa", "ipa_characters"], NoneByName] = "none"
    dictionary: FileName | None = None
    heteronyms: FileName | None = None
    symbols: Annotated[FileName, NoneByName] = "corpus"
    phoneme_share: float = Field(default=1.0, ge=0, le=1)
    prepend_space: bool = False
    append_space: bool = False
    bos_eos: bool = False
    blanks: bool = False

    @property
    def end_tokens(self) -> int:
        return self.prepend_space + self.append_space + 2 * self.bos_eos

    def tokens(self, symbols: Any) -> Any:
        """Return the tokens of a text, or of an array of texts, of that many symbols."""
        return (symbols + self.end_tokens) * (1 + self.blanks) + self.blanks

    def symbols_in(self, tokens: Any) -> Any:
        return tokens // (1 + self.blanks) - self.end_tokens

    @property
    def reads_braces(self) -> bool:
        """Whether {...} in any text means phonemes, as it does in a list that is phonemized already."""
        return self.cleaner == "english" or self.phonemes in ("arpabet", "ipa")


class Speakers(Section):
    stats: FileName | None = None
    f0_stats: Literal["log", "hz"] = "log"
    numbered: bool = False
    combine_emotion: bool = False
    ids: dict[str, Id] | None = None
    accent_ids: dict[str, Id] | None = None
    map: dict[str, str] | None = None
    accent_map: dict[str, str] | None = None


class Augment(Section):
    changes: tuple[tuple[Literal["none", "formant", "pitch", "duration"], Scale, NotNegative], ...] = ()
    random_scale: bool = False

    @property
    def stretch(self) -> float:
        """The most that a clip can be lengthened by."""
        return max([1.0, *(scale for kind, scale, chance in self.changes if kind == "duration" and chance)])

    @field_validator("changes")
    @classmethod
    def _check_changes(cls, changes: Any) -> Any:
        if changes and (changes[0][0] != "none" or not any(chance for _, _, chance in changes)):
            raise ValueError("give [kind, scale, probability] lists, such as [[none, 1, 0.8], [pitch, 1.2, 0.2]]")
        return changes


class Segment(Section):
    samples: Samples | None = None
    short: Literal["zeros", "repeat", "keep"] = "zeros"
    level: Literal["clip", "segment"] = "clip"
    held_out: Literal["random", "whole"] | Samples = "random"
    whole_frames: bool = False

    def length(self, trains: bool) -> int | None:
        """The samples that a clip of the train split, or of another, is cut to."""
        if trains or not self.samples or self.held_out == "random":
            return self.samples
        return None if self.held_out == "whole" else self.held_out


class Reference(Section):
    fields: Names | None = None
    max_seconds: Annotated[float, Field(gt=0, le=600)] | None = None


class Batch(Extended):
    later_keys = ("fields", "pad", "length_of")

    audio: bool = False
    fields: Names | None = None
    pad: dict[str, Annotated[float, Field(ge=-(2**53), le=2**53)]] | None = None
    length_of: str | None = None  # a derived column, whose length the plan counts in place of frames


class Select(Extended):
    later_keys = ("at_least", "at_most", "skip_keys", "skip_steps")

    speakers: Names | None = None
    emotions: Names | None = None
    languages: Names | None = None
    corpora: Names | None = None
    keys: Names | None = None
    exclude_speakers: Names | None = None
    exclude_emotions: Names | None = None
    exclude_languages: Names | None = None
    exclude_corpora: Names | None = None
    exclude_keys: Names | None = None
    min_seconds: NotNegative | None = None
    max_seconds: Positive | None = None
    min_tokens: Annotated[int, Field(ge=0)] | None = None
    max_tokens: Count | None = None
    at_least: dict[str, float] | None = None
    at_most: dict[str, float] | None = None
    limit: Count | None = None
    skip_keys: Names | None = None
    skip_steps: Names | None = None

    @property
    def skipped_steps(self) -> tuple[range, ...]:
        ends = (steps.split("-") for steps in self.skip_steps or ())
        return tuple(range(int(both[0]), int(both[-1]) + 1) for both in ends)

    @field_validator("skip_steps")
    @classmethod
    def _check_steps(cls, listed: tuple[str, ...] | None) -> tuple[str, ...] | None:
        for steps in listed or ():
            if not (ends := re.fullmatch(r"(\d{1,15})(?:-(\d{1,15}))?", steps)) or int(ends[2] or ends[1]) < int(
                ends[1]
            ):
                raise ValueError("give steps, counted from 0, and ranges with both ends, such as [7, 1200-1210]")
        return listed


class Recipe(Extended):
    later_keys = ("segment", "reference")

    audio: Audio = Audio()
    mel: Mel = Mel()
    f0: F0 = F0()
    energy: Energy = Energy()
    prior: Prior = Prior()
    text: Text = Text()
    speakers: Speakers = Speakers()
    select: Select = Select()
    augment: Augment = Augment()
    batch: Batch = Batch()
    segment: Segment = Segment()
    reference: Reference = Reference()

    @property
    def has_tokens(self) -> bool:
        return self.text.symbols != "none" and not self.segment.samples

    def frames(self, samples: Any) -> Any:
        return self.mel.frames(samples)

    def kept_samples(self, samples: Any, trains: bool) -> Any:
        """Return what a segment leaves, or makes, of a clip or an array of clips of that many samples."""
        if (length := self.segment.length(trains)) is None:
            return samples - samples % self.mel.hop_length if self.segment.whole_frames else samples
        return np.minimum(samples, length) if self.segment.short == "keep" else samples * 0 + length

    def samples_of(self, records: Any) -> Any:
        """Return the samples that these records of an index have in a batch, before any augmentation."""
        if self.segment == Segment():
            return records["samples"]
        return np.where(records["split"] == 0, *(self.kept_samples(records["samples"], each) for each in (True, False)))

    def planned_frames(self, records: Any) -> Any:
        """Return what buckets and budgets count: the most frames that they can have once they are augmented."""
        if self.batch.length_of:
            return records["length"]
        samples, stretch = self.samples_of(records), self.augment.stretch
        return self.frames(samples if stretch == 1 else (samples * stretch).astype(samples.dtype) + 1)

    def of_references(self) -> "Recipe":
        """Return the recipe that makes a reference clip's fields."""
        seconds = self.reference.max_seconds
        segment = Segment(samples=int(seconds * self.audio.sample_rate) if seconds else None, short="keep")
        batch = Batch(fields=self.reference.fields, pad=self.batch.pad)
        return self.model_copy(update={"segment": segment, "batch": batch, "reference": Reference()})

    @model_validator(mode="after")
    def _check_sections_agree(self) -> "Recipe":
        mel, f0, rate = self.mel, self.f0, self.audio.sample_rate
        if mel.win_length > mel.n_fft:
            raise ValueError(f"mel.win_length ({mel.win_length}) must be at most mel.n_fft ({mel.n_fft})")
        for name, low, high in (
            ("mel.fmax", mel.fmin, mel.fmax or rate / 2),
            ("mel.loss_fmax", mel.fmin, mel.loss_fmax or rate / 2),
            ("f0.fmax", f0.fmin, f0.fmax),
        ):
            if high > rate / 2:
                raise ValueError(f"{name} ({high:g}) must be at most half of audio.sample_rate, {rate / 2:g}")
            if low >= high:
                raise ValueError(f"{name.partition('.')[0]}.fmin ({low:g}) must be below {name} ({high:g})")
        if not mel.center and mel.hop_length > mel.n_fft:
            raise ValueError(f"without mel.center, mel.hop_length must be at most mel.n_fft ({mel.n_fft})")
        cuts = {"segment.samples": self.segment.length(True), "segment.held_out": self.segment.length(False)}
        for name, samples in (cuts | {"reference.max_seconds": (self.reference.max_seconds or 0) * rate}).items():
            if samples and samples < mel.n_fft:
                raise ValueError(f"{name} gives {samples:g} samples, less than a window of {mel.n_fft}")
        if self.batch.length_of and self.segment.samples:
            raise ValueError("batch.length_of counts whole clips, which segment.samples cuts; make one of them null")
        if f0.statistics == "fixed" and not (f0.mean and f0.std):
            raise ValueError("f0.statistics is fixed, so f0.mean and f0.std must be given, in Hz")
        if self.text.phoneme_share < 1 and self.text.phonemes != "arpabet":
            raise ValueError("text.phoneme_share mixes letters with ARPAbet, so it needs text.phonemes=arpabet")
        if (self.audio.peak or self.audio.random_peak_db) and self.audio.rms_db:
            raise ValueError("audio.peak and audio.rms_db both set the level; make one of them null")
        return self
