"""The log-mel spectrogram, as [n_mels, frames], with noise, then normalized, then through the user's hook."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ttsstream.dsp.mel import log_mel, normalized
from ttsstream.features.audio import AUDIO
from ttsstream.features.example import Example
from ttsstream.features.feature import Feature

if TYPE_CHECKING:
    from torch import Tensor

    from ttsstream.features.device_batch import DeviceBatch


def _on_host(example: Example) -> NDArray[np.float32]:
    mel = log_mel(example.audio, example.recipe.audio.sample_rate, example.recipe.mel, example.gain)
    if noise := example[NOISE]:
        key, _, level = noise
        mel += np.float32(level) * np.random.default_rng(key).standard_normal(mel.shape, np.float32)
    return mel


def _on_device(batch: "DeviceBatch") -> "Tensor":
    from ttsstream.dsp import mel_torch

    recipe, lengths = batch.recipe, batch.lengths["samples"]
    mel = mel_torch.log_mel(batch[AUDIO][:, 0], lengths, recipe.audio.sample_rate, recipe.mel, batch.real_only)
    for row, noise in zip(mel, batch[NOISE], strict=True) if any(batch[NOISE]) else ():
        mel_torch.add_noise(row, *noise)
    return mel


def _noise(example: Example) -> tuple[int, int, float] | None:
    """It travels with the row, so that one DeviceFeatures serves datasets with noise and without."""
    level = example.recipe.mel.noise
    return (example.random_key("noise"), example.frames, level) if level else None


NOISE = Feature("_noise", _noise)
BEFORE_HOOK = Feature("_mel", _on_host, ("frames",), _on_device, needs=(AUDIO, NOISE))
FEATURES = (
    Feature(
        "mel",
        lambda example: example.user.hooked(
            "mel", normalized(example[BEFORE_HOOK], example.recipe.mel), example.key, example.random_key("mel hook")
        ),
        ("frames",),
        lambda batch: normalized(batch[BEFORE_HOOK], batch.recipe.mel),
        needs=(BEFORE_HOOK,),
    ),
    Feature("output_lengths", lambda example: example.frames),
)
