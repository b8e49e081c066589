"""The recipe's sections. The defaults are the `default` preset; docs/recipes.md explains each key.

A stored recipe that lacks a key gets the default here, so a new key's default must keep the old behaviour.
"""

import math
import re
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_serializer, model_validator

Count = Annotated[int, Field(gt=0)]
Positive = Annotated[float, Field(gt=0)]
NotNegative = Annotated[float, Field(ge=0)]
EnergyKind = Literal["scaled_mean", "mean", "norm", "none"]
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
        unset = [key for key in self.later_keys if getattr(self, key) == fields[key].default]
        return {key: value for key, value in dump(self).items() if key not in unset}


class Audio(Section):
    sample_rate: int = Field(default=22050, ge=4000, le=192_000)
    codec: Literal["wav", "flac"] = "wav"
    trim_db: Positive | None = None
    trim_margin: NotNegative = 0.05
    peak: Annotated[float, Field(gt=0, le=1)] | None = None
    rms_db: Annotated[float, Field(lt=0)] | None = None


class Mel(Section):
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


class F0(Section):
    flavor: Annotated[Literal["0.8", "0.9", "0.11"], BeforeValidator(str)] = "0.11"
    fmin: float = Field(default=80.0, ge=10)
    fmax: Positive = 640.0
    min_rate: Count | None = None
    scale: Annotated[Literal["log", "hz", "standard", "none"], NoneByName] = "log"
    statistics: Literal["speaker", "dataset", "fixed"] = "speaker"
    mean: Positive | None = None
    std: Positive | None = None
    distance_transform: bool = False

    def longest_lag(self, sample_rate: int, frame_length: int) -> int:
        room = frame_length if self.flavor == "0.11" else frame_length // 2
        return min(math.ceil(sample_rate / self.fmin), room - 1)


class Energy(Section):
    kind: Annotated[EnergyKind, NoneByName] = "scaled_mean"
    standardize: bool = False


class Prior(Section):
    kind: Annotated[Literal["exact", "radmmm", "fastpitch", "none"], NoneByName] = "exact"
    scaling: float = Field(default=0.05, ge=1e-6, le=1e6)


class Text(Section):
    cleaner: Literal["basic", "lowercase", "english"] = "basic"
    phonemes: Annotated[Literal["none", "arpabet", "ipa"], NoneByName] = "none"
    dictionary: FileName | None = None
    heteronyms: FileName | None = None
    symbols: FileName = "corpus"
    phoneme_share: float = Field(default=1.0, ge=0, le=1)
    prepend_space: bool = False
    append_space: bool = False
    bos_eos: bool = False

    @property
    def end_tokens(self) -> int:
        return self.prepend_space + self.append_space + 2 * self.bos_eos

    @property
    def reads_braces(self) -> bool:
        """Whether {...} in any text means phonemes, as it does in a list that is phonemized already."""
        return self.cleaner == "english" or self.phonemes != "none"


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


class Batch(Extended):
    later_keys = ("fields", "pad")

    audio: bool = False
    fields: Names | None = None
    pad: dict[str, Annotated[float, Field(ge=-(2**53), le=2**53)]] | None = None


class Select(Extended):
    later_keys = ("skip_keys", "skip_steps")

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


class Recipe(Section):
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

    def frames(self, samples: Any) -> Any:
        """Return the mel frames of a clip, or of an array of clips, of that many samples."""
        return 1 + samples // self.mel.hop_length

    def planned_frames(self, samples: Any) -> Any:
        """Return the most frames that such a clip can have once it is augmented."""
        stretch = self.augment.stretch
        return self.frames(samples if stretch == 1 else (samples * stretch).astype(samples.dtype) + 1)

    @model_validator(mode="after")
    def _check_sections_agree(self) -> "Recipe":
        mel, f0, rate = self.mel, self.f0, self.audio.sample_rate
        if mel.win_length > mel.n_fft:
            raise ValueError(f"mel.win_length ({mel.win_length}) must be at most mel.n_fft ({mel.n_fft})")
        for name, low, high in (("mel", mel.fmin, mel.fmax or rate / 2), ("f0", f0.fmin, f0.fmax)):
            if high > rate / 2:
                raise ValueError(f"{name}.fmax ({high:g}) must be at most half of audio.sample_rate, {rate / 2:g}")
            if low >= high:
                raise ValueError(f"{name}.fmin ({low:g}) must be below {name}.fmax ({high:g})")
        if f0.statistics == "fixed" and not (f0.mean and f0.std):
            raise ValueError("f0.statistics is fixed, so f0.mean and f0.std must be given, in Hz")
        if self.text.phoneme_share < 1 and self.text.phonemes != "arpabet":
            raise ValueError("text.phoneme_share mixes letters with ARPAbet, so it needs text.phonemes=arpabet")
        if self.audio.peak and self.audio.rms_db:
            raise ValueError("audio.peak and audio.rms_db both set the level; make one of them null")
        return self
