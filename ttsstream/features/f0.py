"""f0 on the recipe's scale with 0 where unvoiced, where that is, and how likely: each as [frames]."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ttsstream.features.example import Example
from ttsstream.features.feature import Feature
from ttsstream.recipe.model import Recipe

if TYPE_CHECKING:
    from torch import Tensor

    from ttsstream.features.device_batch import DeviceBatch


def _on_host(example: Example) -> NDArray[np.float32]:
    settings, f0 = example.recipe.f0, example.pitch[0]
    voiced = f0 > 0
    if settings.scale == "log":
        f0 = np.log(np.where(f0 >= np.float32(settings.fmin), f0, np.float32(1)))
    elif settings.scale == "standard":
        mean, std = example.frontend.f0_scaling(example.voice)
        f0 = np.where(voiced, (f0 - mean) / std, 0)
    if settings.distance_transform and voiced.any():
        frames = np.arange(len(voiced))
        previous = np.maximum.accumulate(np.where(voiced, frames, -np.inf))
        following = np.minimum.accumulate(np.where(voiced, frames, np.inf)[::-1])[::-1]
        f0 = f0 - np.log(np.maximum(np.minimum(frames - previous, following - frames), 1))
    return np.asarray(f0, np.float32)


def _on_device(batch: "DeviceBatch") -> "Tensor":
    from ttsstream.dsp.masks_torch import places_since

    settings = batch.recipe.f0
    f0: Tensor = batch[PITCH][:, 0]
    voiced = f0 > 0
    if settings.scale == "log":
        f0 = f0.masked_fill(f0 < float(np.float32(settings.fmin)), 1).log()
    elif settings.scale == "standard":
        mean, std = batch[SCALING].split(1, dim=1)
        f0 = (f0 - mean) / std * voiced
    if settings.distance_transform:
        distance = places_since(voiced).minimum(places_since(voiced.flip(1)).flip(1))
        f0 = f0 - distance.clamp(min=1).log() * voiced.any(dim=1, keepdim=True)
    return f0


def _is_on(recipe: Recipe) -> bool:
    return recipe.f0.scale != "none"


PITCH = Feature("_pitch", lambda example: example.pitch, ("frames",))
SCALING = Feature(
    "_f0_scaling",
    lambda example: np.array(example.frontend.f0_scaling(example.voice), np.float32),
    is_on=lambda recipe: recipe.f0.scale == "standard",
)
FEATURES = (
    Feature("f0", _on_host, ("frames",), _on_device, needs=(PITCH, SCALING), is_on=_is_on),
    Feature(
        "voiced_mask",
        lambda example: (example.pitch[0] > 0).astype(np.float32),
        ("frames",),
        lambda batch: (batch[PITCH][:, 0] > 0).float(),
        needs=(PITCH,),
        is_on=_is_on,
    ),
    Feature(
        "p_voiced",
        lambda example: example.pitch[1],
        ("frames",),
        lambda batch: batch[PITCH][:, 1],
        needs=(PITCH,),
        is_on=_is_on,
    ),
)
