"""Energy, as [frames], from the mel before the user's hook. Standardized, it is 0 where unvoiced."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ttsstream.dsp.mel import energy
from ttsstream.features.f0 import PITCH
from ttsstream.features.feature import Feature
from ttsstream.features.mel import LOG_MEL
from ttsstream.features.speaker import STATISTICS
from ttsstream.features.utterance import Utterance
from ttsstream.recipe.model import Recipe

if TYPE_CHECKING:
    from torch import Tensor

    from ttsstream.features.device_batch import DeviceBatch


def _on_host(utterance: Utterance) -> NDArray[np.float32]:
    values = energy(utterance.compute(LOG_MEL), utterance.recipe.energy.kind)
    if _standardizes(utterance.recipe):
        mean, std = utterance.compute(SCALING)
        values = (values - mean) / std * utterance.compute(VOICED)
    return values


def _on_device(batch: "DeviceBatch") -> "Tensor":
    mel, kind = batch.compute(LOG_MEL), batch.recipe.energy.kind
    values: Tensor = mel.square().sum(dim=1).sqrt() if kind == "norm" else mel.mean(dim=1)
    if kind == "scaled_mean":
        values = (values + 20) / 20
    if _standardizes(batch.recipe):
        mean, std = batch.compute(SCALING).split(1, dim=1)
        values = (values - mean) / std * batch.compute(VOICED)
    return values


def _standardizes(recipe: Recipe) -> bool:
    return recipe.energy.standardize


def _scaling(utterance: Utterance) -> NDArray[np.float32]:
    figures = utterance.compute(STATISTICS)
    return np.array([figures.energy_mean, figures.energy_std or 1], np.float32)


VOICED = Feature(
    "_voiced", lambda utterance: utterance.compute(PITCH)[0] > 0, inputs=(PITCH,), axes=("frames",), is_on=_standardizes
)
SCALING = Feature("_energy_scaling", _scaling, inputs=(STATISTICS,), is_on=_standardizes)
FEATURES = (
    Feature(
        "energy_avg",
        _on_host,
        inputs=(LOG_MEL, SCALING, VOICED),
        settings=("energy.kind", "energy.standardize"),
        axes=("frames",),
        on_device=_on_device,
        is_on=lambda recipe: recipe.energy.kind != "none",
    ),
)
