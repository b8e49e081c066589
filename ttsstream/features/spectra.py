"""Spectra beside the mel, each as [bands, frames]: the linear one, and the mel of a vocoder's loss."""

from typing import TYPE_CHECKING

from ttsstream.dsp.mel import log_mel, normalized, spectrogram
from ttsstream.features.audio import AUDIO, FRAME_COUNT
from ttsstream.features.feature import Feature
from ttsstream.features.mel import BAND_SETTINGS, STFT_SETTINGS
from ttsstream.features.utterance import Utterance

if TYPE_CHECKING:
    from torch import Tensor

    from ttsstream.features.device_batch import DeviceBatch


def _loss_on_host(utterance: Utterance) -> object:
    signal, settings = utterance.signal, utterance.recipe.mel.for_loss()
    return normalized(log_mel(signal.audio, utterance.sample_rate, settings, signal.gain), settings)


def _loss_on_device(batch: "DeviceBatch") -> "Tensor":
    from ttsstream.dsp import mel_torch

    rate, settings = batch.recipe.audio.sample_rate, batch.recipe.mel.for_loss()
    return normalized(
        mel_torch.log_mel(batch.compute(AUDIO)[:, 0], batch.lengths["samples"], rate, settings, batch.real_only),
        settings,
    )


def _linear_on_device(batch: "DeviceBatch") -> "Tensor":
    from ttsstream.dsp import mel_torch

    return mel_torch.spectrogram(
        batch.compute(AUDIO)[:, 0], batch.lengths["samples"], batch.recipe.mel, batch.real_only
    )


FEATURES = (
    Feature(
        "mel_loss",
        _loss_on_host,
        inputs=(AUDIO, FRAME_COUNT),
        settings=(*STFT_SETTINGS, *BAND_SETTINGS, "mel.loss_fmax", "mel.mean", "mel.std"),
        axes=("frames",),
        on_device=_loss_on_device,
        on_request=True,
    ),
    Feature(
        "spec",
        lambda utterance: spectrogram(utterance.signal.audio, utterance.recipe.mel, utterance.signal.gain),
        inputs=(AUDIO, FRAME_COUNT),
        settings=STFT_SETTINGS,
        axes=("frames",),
        on_device=_linear_on_device,
        on_request=True,
    ),
)
