"""Which of a dataset's stored work fits the recipe that it is loaded with."""

from typing import NamedTuple

from ttsstream.recipe.load import LEVEL_KEYS, PITCH_KEYS, TEXT_KEYS, differences
from ttsstream.recipe.model import Recipe

AFTER_ENERGY = ("mel.noise", "mel.mean", "mel.std", "mel.loss_fmax")


class Fit(NamedTuple):
    pitch: bool = True
    text: bool = True  # the cleaned text, with its phonemes
    energy: bool = True  # its statistics

    @classmethod
    def of(cls, stored: Recipe, recipe: Recipe) -> "Fit":
        samples = ("audio.sample_rate", "audio.resampler") if stored.audio.own_rates else ("audio.sample_rate",)
        return cls(
            pitch=stored.f0.track and not differences(recipe, stored, (*samples, *PITCH_KEYS)),
            text=not differences(recipe, stored, TEXT_KEYS),
            energy=not set(differences(recipe, stored, (*samples, *LEVEL_KEYS, "mel."))) - set(AFTER_ENERGY),
        )

    def has(self, kind: str) -> bool:
        """Tell it for a kind of side."""
        return {"f0": self.pitch, "phonemes": self.text, "statistics": self.pitch and self.energy}[kind]
