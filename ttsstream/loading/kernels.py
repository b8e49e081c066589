"""Loads the kernels that a dataset's batches need, so that forked workers inherit them and load none themselves.

numba loads a kernel on its first call, for the types of that call. So each is called on a moment of silence.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ttsstream.audio.user_code import UserCode
from ttsstream.data.view import View
from ttsstream.dsp.mel import log_mel, spectrogram
from ttsstream.dsp.pitch import pitch_of
from ttsstream.dsp.prior import alignment_prior
from ttsstream.dsp.resample import at_recipes_rate
from ttsstream.features.f0 import PITCH
from ttsstream.features.feature import Feature, dependencies
from ttsstream.features.mel import LOG_MEL
from ttsstream.features.registry import FEATURES
from ttsstream.loading.collate import Collator
from ttsstream.recipe.model import Audio

FRAMES = 4  # of silence


def load_kernels(view: View, collator: Collator, user: UserCode) -> None:
    """Call each kernel that the host runs for these batches. Neither the store nor the user's code is involved."""
    recipe, needed = view.recipe, _list_host_features(collator)
    length = FRAMES * recipe.mel.n_fft
    # A recording's own file may be decoded to either type. Our own WAV and FLAC are int16.
    has_own_files = any(each.is_in_place or each.recipe.audio.codec not in ("wav", "flac") for each in view.mix.members)
    floats = np.zeros(length, np.float32)
    clips: list[NDArray[Any]] = [np.zeros(length, np.int16), floats] if has_own_files else [np.zeros(length, np.int16)]
    is_changed = bool(recipe.augment.changes) or user.changes_audio

    has_new_pitch = bool(recipe.augment.changes) or (user.changes_audio and user.hooks.track_f0)
    if PITCH in needed and (has_new_pitch or recipe.segment.short == "repeat" or not view.has_stored_f0):
        pitch_of(floats, recipe)
    if view.needs_audio(collator.resolution.reads):
        for rate, settings in _list_resamplings(view):
            for clip in clips:
                at_recipes_rate(clip, rate, settings)

    for signal in [*clips, floats] if is_changed or view.resamples else clips:
        if LOG_MEL in needed:
            log_mel(signal, view.rate, recipe.mel)
        if FEATURES["mel_loss"] in needed:
            log_mel(signal, view.rate, recipe.mel.for_loss())
        if FEATURES["spec"] in needed:
            spectrogram(signal, recipe.mel)
    if FEATURES["attn_prior"] in needed:
        alignment_prior(FRAMES, FRAMES, recipe.prior)


def _list_host_features(collator: Collator) -> set[Feature]:
    """Return all that the host computes for a batch and its references."""
    needed = set()
    for resolution in collator.resolution.with_reference:
        features = resolution.sent_to_device if collator.raw else resolution.features
        needed.update(dependencies(features, resolution.request.recipe))
    return needed


def _list_resamplings(view: View) -> Iterator[tuple[int, Audio]]:
    """Yield each rate that clips are resampled from, with the settings that they are resampled by."""
    for member in view.members:
        stored = member.snapshot.recipe.audio
        for rate in {*member.snapshot.rates, stored.sample_rate}:
            if member.resamples and rate != view.rate:
                yield rate, view.recipe.audio
            if member.snapshot.is_in_place and not stored.own_rates and rate != stored.sample_rate:
                yield rate, stored
