"""The per-frame contours that a batch holds beside the mel: scaled f0 and energy."""

import numpy as np
from numpy.typing import NDArray

from ttsstream.recipe.model import F0, EnergyKind


def energy(log_mel: NDArray[np.float32], kind: EnergyKind) -> NDArray[np.float32]:
    """Return [frames] from [n_mels, frames]: the mean of the bands, that mean as (mean + 20) / 20, or their L2 norm."""
    if kind == "norm":
        return np.asarray(np.sqrt(np.square(log_mel).sum(axis=0)))
    mean: NDArray[np.float32] = log_mel.mean(axis=0)
    return mean if kind == "mean" else np.asarray((mean + 20) / 20, np.float32)


def scaled_f0(hertz: NDArray[np.float32], settings: F0, *, mean: float, std: float) -> NDArray[np.float32]:
    """Return f0 [frames] on the recipe's scale, with 0 where unvoiced. `mean` and `std` are in Hz."""
    voiced = hertz > 0
    if settings.scale == "log":
        f0 = np.log(np.where(hertz >= np.float32(settings.fmin), hertz, np.float32(1)))
    elif settings.scale == "standard":
        f0 = np.where(voiced, (hertz - mean) / (std or 1), 0)
    else:
        f0 = hertz
    if settings.distance_transform and voiced.any():
        f0 = f0 - np.log(np.maximum(_distance_to(voiced), 1))
    return np.asarray(f0, np.float32)


def _distance_to(marked: NDArray[np.bool_]) -> NDArray[np.float64]:
    frames = np.arange(len(marked))
    previous = np.maximum.accumulate(np.where(marked, frames, -np.inf))
    following = np.minimum.accumulate(np.where(marked, frames, np.inf)[::-1])[::-1]
    return np.asarray(np.minimum(frames - previous, following - frames))
