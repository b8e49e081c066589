"""Speaker statistics: as the manifest keeps them, and as users give them in a file."""

import json
from collections.abc import Iterable
from pathlib import Path

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from ttsstream.errors import SettingsError, some
from ttsstream.recipe.load import explain
from ttsstream.recipe.model import Energy, Section


class Moments(Section):
    count: int
    mean: float
    std: float


class Measured(Section):
    """Moments over frames. Energy is kept for each kind, so that the kind can change at load."""

    f0: Moments
    log_f0: Moments
    energy_mean: Moments
    energy_norm: Moments
    voiced_energy_mean: Moments
    voiced_energy_norm: Moments


class SpeakerStatistics(BaseModel):
    model_config = ConfigDict(frozen=True, extra="ignore", allow_inf_nan=False)

    f0_mean: float
    f0_std: float
    log_f0_mean: float
    log_f0_std: float
    energy_mean: float
    energy_std: float

    def f0(self, unit: str) -> tuple[float, float]:
        """Return the mean and the deviation in "hz", or of "log" f0."""
        return (self.f0_mean, self.f0_std) if unit == "hz" else (self.log_f0_mean, self.log_f0_std)


class GivenStatistics(BaseModel):
    """An entry of RAD-MMM's file, or of NeMo's, which says pitch for f0 and has no logarithms."""

    model_config = SpeakerStatistics.model_config

    f0_mean: float = Field(validation_alias=AliasChoices("f0_mean", "pitch_mean"))
    f0_std: float = Field(validation_alias=AliasChoices("f0_std", "pitch_std"))
    log_f0_mean: float | None = None
    log_f0_std: float | None = None
    energy_mean: float
    energy_std: float


class Statistics(Section):
    dataset: Measured
    speakers: dict[str, Measured]
    speaker_emotions: dict[str, Measured]
    given: dict[str, GivenStatistics] | None

    def computed(self, own: Measured | None, settings: Energy) -> SpeakerStatistics:
        """Return a speaker's figures, or the dataset's where the train split has no such frame of theirs."""
        own = own or self.dataset
        pitched = own if own.f0.count else self.dataset
        name = "energy_norm" if settings.kind == "norm" else "energy_mean"
        energy = getattr(pitched, f"voiced_{name}") if settings.standardize else getattr(own, name)
        shift, scale = (20, 20) if settings.kind == "scaled_mean" else (0, 1)
        return SpeakerStatistics(
            f0_mean=pitched.f0.mean,
            f0_std=pitched.f0.std,
            log_f0_mean=pitched.log_f0.mean,
            log_f0_std=pitched.log_f0.std,
            energy_mean=(energy.mean + shift) / scale,
            energy_std=energy.std / scale,
        )


def read_given_statistics(path: str, speakers: Iterable[str] | None) -> dict[str, GivenStatistics]:
    """Return the entry of each speaker from the file that `speakers.stats` names, matching in any letter case.

    Where the speakers are not known yet, return all entries, of which one must be `default`.
    """
    try:
        entries = TypeAdapter(dict[str, GivenStatistics]).validate_python(json.loads(Path(path).read_bytes()))
    except (OSError, ValueError) as error:
        raise SettingsError(
            f"speakers.stats: cannot use {path}: {explain(error) if isinstance(error, ValidationError) else error}. "
            f"It must be JSON that gives each speaker {', '.join(SpeakerStatistics.model_fields)}."
        ) from None
    speakers = [*entries, "default"] if speakers is None else speakers
    folded = {name.casefold(): entry for name, entry in entries.items()}
    found = {name: entries.get(name) or folded.get(name.casefold()) or entries.get("default") for name in speakers}
    if missing := [name for name, entry in found.items() if entry is None]:
        raise SettingsError(
            f"speakers.stats: {path} has no entry for {some(missing)}. "
            "Add those speakers or a `default` entry, or leave speakers.stats out to have the statistics computed."
        )
    return {name: entry for name, entry in found.items() if entry}
