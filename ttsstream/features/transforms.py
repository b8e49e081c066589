"""The transforms, which change an utterance's audio before its features are made. A new one is a line in TRANSFORMS."""

import logging
from collections.abc import Callable
from typing import NamedTuple

from ttsstream.audio.augment import change_voice, draw_change
from ttsstream.features.text import TOKEN_COUNT
from ttsstream.features.utterance import Signal, Utterance
from ttsstream.plan.hashing import key_of
from ttsstream.recipe.model import Recipe


class Transform(NamedTuple):
    """A change of the audio, after its rate, its segment and its level."""

    apply: Callable[[Signal, Utterance], Signal]  # draws with `utterance.random_key`
    is_on: Callable[[Recipe], bool]


def augment(signal: Signal, utterance: Utterance) -> Signal:
    """Apply the entry of `augment.changes` that a train utterance draws."""
    recipe = utterance.recipe
    if not utterance.trains:
        return signal
    number, kind, scale = draw_change(recipe.augment, key_of("augment", *utterance.draw))  # a reference gets the same
    audio = signal.audio
    if kind != "none":
        changed = change_voice(audio, utterance.sample_rate, kind, scale, utterance.random_key("praat"))
        least_frames = utterance.compute(TOKEN_COUNT) if utterance.setup.aligns and recipe.has_tokens else 1
        if changed is None or len(changed) < recipe.mel.n_fft or recipe.frames(len(changed)) < least_frames:
            logging.getLogger("ttsstream").warning(f"{utterance.key}: the {kind} change failed; using the original")
            return signal._replace(change=None)
        audio = changed
    return signal._replace(audio=audio, change=number, has_new_pitch=signal.has_new_pitch or number > 0)


def run_audio_hook(signal: Signal, utterance: Utterance) -> Signal:
    """Apply `Hooks.audio`, which comes after all of TRANSFORMS."""
    user = utterance.setup.user
    audio = user.run_hook("audio", signal.audio, utterance.key, utterance.random_key("audio hook"))
    return signal._replace(audio=audio, has_new_pitch=signal.has_new_pitch or user.hooks.track_f0)


TRANSFORMS = [  # in the order that they run in
    Transform(augment, is_on=lambda recipe: bool(recipe.augment.changes)),
]
