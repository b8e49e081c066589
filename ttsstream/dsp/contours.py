"""A frame's energy."""

import numpy as np
from numpy.typing import NDArray

from ttsstream.recipe.model import EnergyKind


def energy(log_mel: NDArray[np.float32], kind: EnergyKind) -> NDArray[np.float32]:
    """Return [frames] from [n_mels, frames]: the mean of the bands, that mean as (mean + 20) / 20, or their L2 norm."""
    if kind == "norm":
        return np.asarray(np.sqrt(np.square(log_mel).sum(axis=0)))
    mean: NDArray[np.float32] = log_mel.mean(axis=0)
    return mean if kind == "mean" else np.asarray((mean + 20) / 20, np.float32)
