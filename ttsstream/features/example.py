"""One utterance on its way into a batch: what its features are made from, on the host."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ttsstream.audio.augment import change_speaker, draw_change
from ttsstream.audio.segment import stretch_of
from ttsstream.audio.user_code import UserCode
from ttsstream.dsp.pitch import fit_frames, pitch_of
from ttsstream.dsp.waveform import Waveform, to_float
from ttsstream.features.feature import Feature
from ttsstream.features.text import token_ids
from ttsstream.format.sample import Sample
from ttsstream.frontend.frontend import Frontend
from ttsstream.plan.hashing import key_of
from ttsstream.recipe.model import Recipe


class Clip(NamedTuple):
    sample: Sample
    idx: int
    reference: "Clip | None" = None


@dataclass(frozen=True, kw_only=True)
class Setup:
    """What all the examples of a stream share."""

    frontend: Frontend
    recipe: Recipe  # the frontend's, or that of its reference clips
    user: UserCode
    seed: int
    on_frames: bool  # a segment starts on one, because f0 is wanted
    aligns: bool = True  # the model needs at least a frame for each token
    resamples: bool = False  # some clips are not at the recipe's rate
    left_out: frozenset[str] = frozenset()  # the columns that only some utterances have

    @cached_property
    def of_references(self) -> "Setup":
        return replace(self, recipe=self.recipe.of_references(), on_frames=True)

    def example(self, clip: Clip, sweep: int) -> "Example":
        example = Example(clip, self, (self.seed, sweep, clip.idx))
        if clip.reference:
            example.reference = Example(clip.reference, self.of_references, (self.seed, sweep, clip.idx), example)
        return example


class Example:
    """Making one settles its audio. The text and the features wait to be asked for."""

    recipe: Recipe
    sample: Sample
    key: str
    idx: int
    details: dict[str, Any]  # the sample's labels
    audio: NDArray[Any]  # int16 as stored, or float32 where anything may have changed it
    gain: float  # brings the audio to the recipe's level, within [-1, 1]
    start: int  # of a segment, in samples
    frames: int
    change: int | None  # the entry of `augment.changes`; None for one that failed
    reference: "Example | None" = None

    def __init__(self, clip: Clip, setup: Setup, draw: tuple[int, int, int], owner: "Example | None" = None) -> None:
        """`owner` is the utterance whose reference this is."""
        role, self.aligns = "reference " if owner else "", setup.aligns
        self.sample = sample = clip.sample
        self.idx, self._draw, self._role = clip.idx, draw, role
        self.frontend, self.recipe, self.user, self.left_out = setup.frontend, setup.recipe, setup.user, setup.left_out
        self.key, self.details, self.columns = sample.key, sample.details, sample.columns
        self.voice = self.frontend.speaker_table.voice(self.details["speaker"], self.details.get("emotion", "neutral"))
        self.made: dict[Feature, Any] = {}

        # A held-out utterance may have a reference from the train split, which must not be augmented then.
        self._trains = (owner or self).details.get("split", "train") == "train"
        options = {"trains": self._trains, "on_frames": setup.on_frames}
        self._stretch = stretch_of(sample, self.recipe, key=self.random_key, **options)
        self.audio, self.gain, self.start, _ = self._stretch
        self.change = 0
        if self.recipe.augment.changes or self.user.changes_audio or setup.resamples:  # all rows have one type
            audio, self.change = self._augmented(to_float(self.audio, self.gain))
            self.audio, self.gain = self.user.hooked("audio", audio, self.key, self.random_key("audio hook")), 1.0
        self.frames = self.recipe.frames(len(self.audio))

    def __getitem__(self, feature: Feature) -> Any:
        if feature not in self.made:
            self.made[feature] = feature.on_host(self)
        return self.made[feature]

    def random_key(self, purpose: str) -> int:
        """Every random draw depends on its purpose, the seed, the sweep through the data and `idx` alone."""
        return key_of(self._role + purpose, *self._draw)

    @cached_property
    def tokens(self) -> NDArray[np.int64]:
        return token_ids(self) if self.recipe.has_tokens else np.empty(0, np.int64)

    @cached_property
    def pitch(self) -> NDArray[np.float32]:
        """[2, frames]: Hz with 0 for unvoiced, and the probability of voicing. A sample's own fits, if it has one."""
        stored, (audio, gain, start, is_repeated) = self.sample.pitch, self._stretch
        if self.change or self.user.hooks.track_f0 or len(self.audio) != len(audio):
            return pitch_of(self.audio, self.recipe)
        first, off_frame = divmod(start, self.recipe.mel.hop_length)
        if not stored.size or off_frame or is_repeated:
            return pitch_of(to_float(audio, gain), self.recipe)
        return stored if (first, self.frames) == (0, stored.shape[1]) else fit_frames(stored[:, first:], self.frames)

    def _augmented(self, audio: Waveform) -> tuple[Waveform, int | None]:
        recipe = self.recipe
        if not (recipe.augment.changes and self._trains):
            return audio, 0
        number, kind, scale = draw_change(recipe.augment, key_of("augment", *self._draw))  # a reference gets the same
        if kind == "none":
            return audio, number
        changed = change_speaker(audio, recipe.audio.sample_rate, kind, scale, self.random_key("praat"))
        least_frames = len(self.tokens) if self.aligns else 1
        if changed is None or len(changed) < recipe.mel.n_fft or recipe.frames(len(changed)) < least_frames:
            logging.getLogger("ttsstream").warning(f"{self.key}: the {kind} change failed; using the original")
            return audio, None
        return changed, number
