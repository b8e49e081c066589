"""The spectra, each as [bands, frames]: the log-mel, the mel of a vocoder's loss, and the linear spectrogram.

The log-mel gets its noise, is normalized, and then goes through the user's hook.
"""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ttsstream.dsp.mel import log_mel, normalize_mel, spectrogram
from ttsstream.features.audio import AUDIO, FRAME_COUNT
from ttsstream.features.feature import Feature
from ttsstream.features.utterance import Utterance

if TYPE_CHECKING:
    from torch import Tensor

    from ttsstream.features.device_batch import DeviceBatch


def _on_host(utterance: Utterance) -> NDArray[np.float32]:
    signal, room = utterance.signal, utterance.rooms.get("mel")
    mel = log_mel(signal.audio, utterance.sample_rate, utterance.recipe.mel, signal.gain, room)
    if noise := utterance.compute(NOISE):
        key, _, level = noise
        mel += np.float32(level) * np.random.default_rng(key).standard_normal(mel.shape, np.float32)
    return mel


def _on_device(batch: "DeviceBatch") -> "Tensor":
    from ttsstream.dsp import mel_torch

    recipe, lengths = batch.recipe, batch.lengths["samples"]
    mel = mel_torch.log_mel(batch.compute(AUDIO)[:, 0], lengths, recipe.audio.sample_rate, recipe.mel, batch.real_only)
    if any(batch.compute(NOISE)):
        for row, noise in zip(mel, batch.compute(NOISE), strict=True):
            mel_torch.add_noise(row, *noise)
    return mel


def _noise(utterance: Utterance) -> tuple[int, int, float] | None:
    """Return the noise's key, frames and deviation.

    Those travel with the row, so that one DeviceFeatures serves datasets with noise and without.
    """
    level = utterance.recipe.mel.noise
    return (utterance.random_key("noise"), utterance.frames, level) if level else None


def _final_mel(utterance: Utterance) -> NDArray[np.float32]:
    mel = normalize_mel(utterance.compute(LOG_MEL), utterance.recipe.mel)
    return utterance.setup.user.run_hook("mel", mel, utterance.key, utterance.random_key("mel hook"))


def _loss_on_host(utterance: Utterance) -> object:
    signal, settings = utterance.signal, utterance.recipe.mel.for_loss()
    room = utterance.rooms.get("mel_loss")
    return normalize_mel(log_mel(signal.audio, utterance.sample_rate, settings, signal.gain, room), settings)


def _linear_on_host(utterance: Utterance) -> NDArray[np.float32]:
    signal = utterance.signal
    return spectrogram(signal.audio, utterance.recipe.mel, signal.gain, utterance.rooms.get("spec"))


def _loss_on_device(batch: "DeviceBatch") -> "Tensor":
    from ttsstream.dsp import mel_torch

    rate, settings = batch.recipe.audio.sample_rate, batch.recipe.mel.for_loss()
    return normalize_mel(
        mel_torch.log_mel(batch.compute(AUDIO)[:, 0], batch.lengths["samples"], rate, settings, batch.real_only),
        settings,
    )


def _linear_on_device(batch: "DeviceBatch") -> "Tensor":
    from ttsstream.dsp import mel_torch

    return mel_torch.spectrogram(
        batch.compute(AUDIO)[:, 0], batch.lengths["samples"], batch.recipe.mel, batch.real_only
    )


STFT_SETTINGS = ("mel.n_fft", "mel.win_length", "mel.window", "mel.padding", "mel.power", "mel.epsilon")
BAND_SETTINGS = ("mel.n_mels", "mel.fmin", "mel.scale", "mel.norm", "mel.compression", "mel.floor")
NOISE = Feature("_noise", _noise)
LOG_MEL = Feature(
    "_mel",
    _on_host,
    inputs=(AUDIO, FRAME_COUNT, NOISE),
    settings=(*STFT_SETTINGS, *BAND_SETTINGS, "mel.fmax"),
    axes=("frames",),
    on_device=_on_device,
)
FEATURES = (
    Feature(
        "mel",
        _final_mel,
        inputs=(LOG_MEL,),
        settings=("mel.mean", "mel.std"),
        axes=("frames",),
        on_device=lambda batch: normalize_mel(batch.compute(LOG_MEL), batch.recipe.mel),
    ),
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
        _linear_on_host,
        inputs=(AUDIO, FRAME_COUNT),
        settings=STFT_SETTINGS,
        axes=("frames",),
        on_device=_linear_on_device,
        on_request=True,
    ),
)
