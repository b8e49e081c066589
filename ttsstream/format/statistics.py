"""Speaker statistics, as a dataset keeps them."""

from pydantic import AliasChoices, BaseModel, ConfigDict, Field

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
