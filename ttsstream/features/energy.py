"""Energy, as [frames], from the mel before the user's hook. Standardized, it is 0 where unvoiced."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ttsstream.dsp.contours import energy
from ttsstream.features.example import Example
from ttsstream.features.feature import Feature
from ttsstream.features.mel import BEFORE_HOOK
from ttsstream.features.speaker import STATISTICS
from ttsstream.recipe.model import Recipe

if TYPE_CHECKING:
    from torch import Tensor

    from ttsstream.features.device_batch import DeviceBatch


def _on_host(example: Example) -> NDArray[np.float32]:
    values = energy(example[BEFORE_HOOK], example.recipe.energy.kind)
    if _standardizes(example.recipe):
        mean, std = example[SCALING]
        values = (values - mean) / std * example[VOICED]
    return values


def _on_device(batch: "DeviceBatch") -> "Tensor":
    mel, kind = batch[BEFORE_HOOK], batch.recipe.energy.kind
    values: Tensor = mel.square().sum(dim=1).sqrt() if kind == "norm" else mel.mean(dim=1)
    if kind == "scaled_mean":
        values = (values + 20) / 20
    if _standardizes(batch.recipe):
        mean, std = batch[SCALING].split(1, dim=1)
        values = (values - mean) / std * batch[VOICED]
    return values


def _standardizes(recipe: Recipe) -> bool:
    return recipe.energy.standardize


VOICED = Feature("_voiced", lambda example: example.pitch[0] > 0, ("frames",), is_on=_standardizes)
SCALING = Feature(
    "_energy_scaling",
    lambda example: np.array([example[STATISTICS].energy_mean, example[STATISTICS].energy_std or 1], np.float32),
    is_on=_standardizes,
)
FEATURES = (
    Feature(
        "energy_avg",
        _on_host,
        ("frames",),
        _on_device,
        needs=(BEFORE_HOOK, SCALING, VOICED),
        is_on=lambda recipe: recipe.energy.kind != "none",
    ),
)
