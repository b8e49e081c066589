"""The recipe's sections. The defaults are the `default` preset; docs/recipes.md explains each key.

A stored recipe that lacks a key gets the default here, so a new key's default must keep the old behaviour.
"""

import math
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

Count = Annotated[int, Field(gt=0)]
Positive = Annotated[float, Field(gt=0)]
NotNegative = Annotated[float, Field(ge=0)]
EnergyKind = Literal["scaled_mean", "mean", "norm"]


def _as_names(value: Any) -> Any:
    """Take one name for a list of one, and numbers for names: LibriTTS calls a speaker 2004."""
    if isinstance(value, str | int):
        return (str(value),)
    return tuple(sorted(map(str, value))) if isinstance(value, list | tuple | set | frozenset) else value


Names = Annotated[tuple[str, ...], BeforeValidator(_as_names)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Audio(Section):
    sample_rate: int = Field(default=22050, ge=4000, le=192_000)
    codec: Literal["wav", "flac"] = "wav"


class Mel(Section):
    n_fft: int = Field(default=1024, ge=64, le=16384, multiple_of=2)
    hop_length: Count = 256
    win_length: Count = 1024
    n_mels: int = Field(default=80, gt=0, le=1024)
    fmin: NotNegative = 0.0
    fmax: Positive | None = 8000.0  # None is half the sample rate
    noise: NotNegative = 0.0


class F0(Section):
    flavor: Annotated[Literal["0.8", "0.9", "0.11"], BeforeValidator(str)] = "0.11"
    fmin: float = Field(default=80.0, ge=10)
    fmax: Positive = 640.0
    scale: Literal["log", "hz", "standard"] = "log"
    distance_transform: bool = False

    def longest_lag(self, sample_rate: int, frame_length: int) -> int:
        room = frame_length if self.flavor == "0.11" else frame_length // 2
        return min(math.ceil(sample_rate / self.fmin), room - 1)


class Energy(Section):
    kind: EnergyKind = "scaled_mean"


class Prior(Section):
    kind: Annotated[
        Literal["exact", "radmmm", "fastpitch", "none"], BeforeValidator(lambda kind: "none" if kind is None else kind)
    ] = "exact"
    scaling: float = Field(default=0.05, ge=1e-6, le=1e6)


class Text(Section):
    cleaner: Literal["basic", "lowercase"] = "basic"


class Speakers(Section):
    stats: Annotated[str, BeforeValidator(str)] | None = None
    f0_stats: Literal["log", "hz"] = "log"


class Select(Section):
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


class Recipe(Section):
    audio: Audio = Audio()
    mel: Mel = Mel()
    f0: F0 = F0()
    energy: Energy = Energy()
    prior: Prior = Prior()
    text: Text = Text()
    speakers: Speakers = Speakers()
    select: Select = Select()

    def frames(self, samples: Any) -> Any:
        """Return the mel frames of a clip, or of an array of clips, of that many samples."""
        return 1 + samples // self.mel.hop_length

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
        return self
