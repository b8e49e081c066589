"""f0 on the recipe's scale with 0 where unvoiced, where that is, and how likely: each as [frames]."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ttsstream.dsp.pitch import fit_frames, pitch_of
from ttsstream.dsp.waveform import to_float
from ttsstream.features.audio import FRAME_COUNT, WAVEFORM
from ttsstream.features.feature import Feature
from ttsstream.features.speaker import VOICE
from ttsstream.features.utterance import Utterance
from ttsstream.recipe.model import Recipe

if TYPE_CHECKING:
    from torch import Tensor

    from ttsstream.features.device_batch import DeviceBatch


def _pitch(utterance: Utterance) -> NDArray[np.float32]:
    """Return [2, frames]: Hz with 0 for unvoiced, and the probability of voicing. Stored f0 is used where it holds."""
    recipe, span = utterance.recipe, utterance.span
    if utterance.setup.transforms and (utterance.signal.has_new_pitch or utterance.samples != span.length):
        return pitch_of(utterance.signal.audio, recipe)

    # The pitch is still that of the stored clip, so stored f0 serves if the span is a plain cut at a frame.
    stored = utterance.sample.pitch
    starts_on_a_frame = span.start % recipe.mel.hop_length == 0
    if stored.size and starts_on_a_frame and not span.is_repeated:
        if span.start == 0 and stored.shape[1] == utterance.frames:
            return stored
        return fit_frames(stored[:, span.start // recipe.mel.hop_length :], utterance.frames)
    return pitch_of(to_float(utterance.loaded.audio, utterance.loaded.gain), recipe)


def _on_host(utterance: Utterance) -> NDArray[np.float32]:
    """Return f0 on the recipe's scale. Under the distance transform, unvoiced frames are negative."""
    settings, hertz = utterance.recipe.f0, utterance.compute(PITCH)[0]
    f0 = hertz
    if settings.scale == "log":
        f0 = np.log(np.where(hertz >= np.float32(settings.fmin), hertz, np.float32(1)))
    elif settings.scale == "standard":
        mean, std = utterance.setup.frontend.f0_scaling(utterance.compute(SCALED_VOICE))
        f0 = np.where(hertz > 0, (hertz - mean) / std, 0)
    if settings.distance_transform and (voiced := hertz > 0).any():
        frames = np.arange(len(voiced))
        previous = np.maximum.accumulate(np.where(voiced, frames, -np.inf))
        following = np.minimum.accumulate(np.where(voiced, frames, np.inf)[::-1])[::-1]
        f0 = f0 - np.log(np.maximum(np.minimum(frames - previous, following - frames), 1))
    return np.asarray(f0, np.float32)


def _on_device(batch: "DeviceBatch") -> "Tensor":
    """Do what `_on_host` does, for a batch."""
    from ttsstream.dsp.masks_torch import distance_from_marks

    settings = batch.recipe.f0
    f0: Tensor = batch.compute(PITCH)[:, 0]
    voiced = f0 > 0
    if settings.scale == "log":
        f0 = f0.masked_fill(f0 < float(np.float32(settings.fmin)), 1).log()
    elif settings.scale == "standard":
        mean, std = batch.compute(SCALING).split(1, dim=1)
        f0 = (f0 - mean) / std * voiced
    if settings.distance_transform:
        distance = distance_from_marks(voiced).minimum(distance_from_marks(voiced.flip(1)).flip(1))
        f0 = f0 - distance.clamp(min=1).log() * voiced.any(dim=1, keepdim=True)
    return f0


def _is_on(recipe: Recipe) -> bool:
    return recipe.f0.scale != "none"


PITCH = Feature(
    "_pitch",
    _pitch,
    inputs=(WAVEFORM, FRAME_COUNT),
    settings=("mel.n_fft", "f0.flavor", "f0.fmin", "f0.fmax", "f0.min_rate"),
    axes=("frames",),
)
SCALED_VOICE = replace(VOICE, is_on=lambda recipe: recipe.f0.statistics == "speaker")  # other scalings ignore it
SCALING = Feature(
    "_f0_scaling",
    lambda utterance: np.array(utterance.setup.frontend.f0_scaling(utterance.compute(SCALED_VOICE)), np.float32),
    inputs=(SCALED_VOICE,),
    settings=("f0.statistics", "f0.mean", "f0.std"),
    is_on=lambda recipe: recipe.f0.scale == "standard",
)
FEATURES = (
    Feature(
        "f0",
        _on_host,
        inputs=(PITCH, SCALING),
        settings=("f0.scale", "f0.distance_transform"),
        axes=("frames",),
        on_device=_on_device,
        is_on=_is_on,
    ),
    Feature(
        "voiced_mask",
        lambda utterance: (utterance.compute(PITCH)[0] > 0).astype(np.float32),
        inputs=(PITCH,),
        axes=("frames",),
        on_device=lambda batch: (batch.compute(PITCH)[:, 0] > 0).float(),
        is_on=_is_on,
    ),
    Feature(
        "p_voiced",
        lambda utterance: utterance.compute(PITCH)[1],
        inputs=(PITCH,),
        axes=("frames",),
        on_device=lambda batch: batch.compute(PITCH)[:, 1],
        is_on=_is_on,
    ),
)
