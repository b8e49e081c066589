"""Spectra beside the mel, each as [bands, frames]: the linear one, and the mel of a vocoder's loss."""

from typing import TYPE_CHECKING

from ttsstream.dsp.mel import log_mel, normalized, spectrogram
from ttsstream.features.audio import AUDIO
from ttsstream.features.feature import Feature

if TYPE_CHECKING:
    from torch import Tensor

    from ttsstream.features.device_batch import DeviceBatch
    from ttsstream.features.example import Example


def _loss_on_host(example: "Example") -> object:
    recipe = example.recipe
    return normalized(log_mel(example.audio, recipe.audio.sample_rate, recipe.mel.for_loss(), example.gain), recipe.mel)


def _loss_on_device(batch: "DeviceBatch") -> "Tensor":
    from ttsstream.dsp import mel_torch

    rate, settings = batch.recipe.audio.sample_rate, batch.recipe.mel.for_loss()
    return normalized(
        mel_torch.log_mel(batch[AUDIO][:, 0], batch.lengths["samples"], rate, settings, batch.real_only), settings
    )


def _linear_on_device(batch: "DeviceBatch") -> "Tensor":
    from ttsstream.dsp import mel_torch

    return mel_torch.spectrogram(batch[AUDIO][:, 0], batch.lengths["samples"], batch.recipe.mel, batch.real_only)


FEATURES = (
    Feature("mel_loss", _loss_on_host, ("frames",), _loss_on_device, needs=(AUDIO,), on_request=True),
    Feature(
        "spec",
        lambda example: spectrogram(example.audio, example.recipe.mel, example.gain),
        ("frames",),
        _linear_on_device,
        needs=(AUDIO,),
        on_request=True,
    ),
)
