"""One utterance on its way into a batch: what its features are made from, on the host."""

import logging
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ttsstream.dsp.pitch import pitch_of
from ttsstream.dsp.waveform import Waveform, to_float
from ttsstream.features.feature import Feature
from ttsstream.features.text import token_ids
from ttsstream.format.sample import Sample
from ttsstream.frontend.frontend import Frontend
from ttsstream.plan.hashing import key_of
from ttsstream.transforms.augment import change_speaker, draw_change
from ttsstream.transforms.level import level_gain
from ttsstream.transforms.user_code import UserCode


class Example:
    """Making one settles its lengths: the text, and any change to the audio. Features wait to be asked for."""

    sample: Sample
    key: str
    idx: int
    details: dict[str, Any]  # the sample's labels
    tokens: NDArray[np.int64]
    audio: NDArray[Any]  # int16 as stored, or float32 where anything may have changed it
    gain: float  # brings the audio to the recipe's level, within [-1, 1]
    frames: int
    change: int | None  # the entry of `augment.changes`; None for one that failed

    def __init__(self, sample: Sample, idx: int, *, sweep: int, seed: int, frontend: Frontend, user: UserCode) -> None:
        self.sample, self.idx, self._draw = sample, idx, (seed, sweep, idx)
        self.frontend, self.recipe, self.user = frontend, frontend.recipe, user
        self.key, self.details, self.columns = sample.key, sample.details, sample.columns
        self.voice = frontend.speaker_table.voice(self.details["speaker"], self.details.get("emotion", "neutral"))
        self.made: dict[Feature, Any] = {}
        self.tokens = token_ids(self)

        self.audio, self.gain, self.change = sample.audio, level_gain(sample.audio, self.recipe.audio), 0
        if self.recipe.augment.changes or user.changes_audio:
            audio, self.change = self._augmented(to_float(self.audio, self.gain))
            self.audio, self.gain = user.hooked("audio", audio, self.key, self.random_key("audio hook")), 1.0
        self.frames = self.recipe.frames(len(self.audio))

    def __getitem__(self, feature: Feature) -> Any:
        if feature not in self.made:
            self.made[feature] = feature.on_host(self)
        return self.made[feature]

    def random_key(self, purpose: str) -> int:
        """Every random draw depends on its purpose, the seed, the sweep through the data and `idx` alone."""
        return key_of(purpose, *self._draw)

    @cached_property
    def pitch(self) -> NDArray[np.float32]:
        """[2, frames]: Hz with 0 for unvoiced, and the probability of voicing. The stored one serves if it fits."""
        stored = self.sample
        if self.change or self.user.hooks.track_f0 or len(self.audio) != len(stored.audio):
            return pitch_of(self.audio, self.recipe)
        if stored.pitch.shape == (2, self.frames):
            return stored.pitch
        return pitch_of(to_float(stored.audio, level_gain(stored.audio, self.recipe.audio)), self.recipe)

    def _augmented(self, audio: Waveform) -> tuple[Waveform, int | None]:
        recipe = self.recipe
        if not recipe.augment.changes or self.details.get("split", "train") != "train":
            return audio, 0
        number, kind, scale = draw_change(recipe.augment, self.random_key("augment"))
        if kind == "none":
            return audio, number
        changed = change_speaker(audio, recipe.audio.sample_rate, kind, scale, self.random_key("praat"))
        if changed is None or len(changed) < recipe.mel.n_fft or recipe.frames(len(changed)) < len(self.tokens):
            logging.getLogger("ttsstream").warning(f"{self.key}: the {kind} change failed; using the original")
            return audio, None
        return changed, number
