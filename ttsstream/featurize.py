"""From a stored sample to an utterance's features, without torch."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ttsstream.batch.utterance import Utterance
from ttsstream.features.augment import change_speaker, draw_change
from ttsstream.features.contours import energy, scaled_f0
from ttsstream.features.mel import log_mel
from ttsstream.features.prior import alignment_prior
from ttsstream.features.waveform import Waveform, levelled, pitch_of, to_float
from ttsstream.format.sample import Sample
from ttsstream.front.frontend import Frontend
from ttsstream.plan.hashing import key_of
from ttsstream.text.arpabet import word_pairs
from ttsstream.text.symbols import fitted, split_symbols

Keys = Callable[[str], int]  # the key of a random draw, by its purpose


class NoUserCode:
    """What the featurizer asks of the user's tokenizer and hooks, when there are none."""

    track_f0 = False

    def tokens(self, text: str, language: str, phonemized: bool, name: str, key: int) -> NDArray[np.int64] | None:
        return None

    def hooked(self, place: str, values: NDArray[np.float32], name: str, key: int) -> NDArray[np.float32]:
        return values


@dataclass(frozen=True)
class Featurizer:
    frontend: Frontend
    seed: int = 0
    user: NoUserCode = field(default_factory=NoUserCode)
    keeps_audio: bool = True  # holding a batch's waveforms costs page faults, so only where they are wanted

    def __call__(self, sample: Sample, idx: int, sweep: int) -> Utterance:
        """Every random draw depends on the seed, the sweep through the data and `idx` alone."""

        def keys(purpose: str) -> int:
            return key_of(purpose, self.seed, sweep, idx)

        frontend, recipe, details = self.frontend, self.frontend.recipe, sample.details
        tokens = self._tokens(sample, keys)
        original = levelled(to_float(sample.audio), recipe.audio)
        augmented, copy = self._augmented(sample, original, len(tokens), keys)
        audio = self.user.hooked("audio", augmented, sample.key, keys("audio hook"))
        changed = copy or self.user.track_f0 or len(audio) != len(original)
        pitch = pitch_of(audio, recipe) if changed and self._needs_pitch else sample.pitch
        mel = log_mel(audio, recipe.audio.sample_rate, recipe.mel)
        if recipe.mel.noise:
            generator = np.random.default_rng(keys("noise"))
            mel += np.float32(recipe.mel.noise) * generator.standard_normal(mel.shape, np.float32)

        voice = frontend._voice(details["speaker"], details.get("emotion", "neutral"))
        figures = frontend._figures(voice)
        f0_mean, f0_std = figures.f0(recipe.speakers.f0_stats)
        speaker_id = frontend._speaker_id(voice) if frontend.speaker_ids else 0
        return Utterance(
            key=sample.key,
            idx=idx,
            audiopath=details["audio"],
            text_raw=sample.text,
            language=details["language"],
            corpus=details.get("corpus", ""),
            speaker_id=speaker_id + (copy or 0) * frontend._saved.speaker_stride,
            accent_id=frontend._accent_id(details["language"]) if frontend.accent_ids else 0,
            statistics={
                "speaker_f0_mean": f0_mean,
                "speaker_f0_std": f0_std,
                "speaker_energy_mean": figures.energy_mean,
                "speaker_energy_std": figures.energy_std,
            },
            tokens=tokens,
            audio=audio if self.keeps_audio else np.empty(0, np.float32),
            contours=self._contours(pitch, mel, voice),
            mel=self.user.hooked("mel", mel, sample.key, keys("mel hook")),
            prior=alignment_prior(mel.shape[1], len(tokens), recipe.prior),
            extras=details.get("extras", {}) | sample.arrays,
            augmentation_failed=copy is None,
        )

    @property
    def _needs_pitch(self) -> bool:
        return self.frontend.recipe.f0.scale != "none" or self.frontend.recipe.energy.standardize

    def _tokens(self, sample: Sample, keys: Keys) -> NDArray[np.int64]:
        frontend, settings, details = self.frontend, self.frontend.recipe.text, sample.details
        phonemized, cleaned = details.get("phonemized", False), details["cleaned"]
        own = self.user.tokens(sample.text, details["language"], phonemized, sample.key, keys("tokenizer"))
        if own is not None:
            return own
        if settings.phoneme_share < 1 and details.get("letters"):
            pairs = word_pairs(details["letters"], cleaned)
            draws = np.random.default_rng(keys("phonemes")).random(len(pairs)) < settings.phoneme_share
            cleaned = "".join(pair[draw] for pair, draw in zip(pairs, draws.tolist(), strict=True))
        # What the table lacks was counted at conversion, or when the table was overridden.
        symbols, _ = fitted(split_symbols(cleaned, phonemized or settings.reads_braces), frontend._symbol_ids)
        return np.array(frontend._ids(symbols), np.int64)

    def _augmented(self, sample: Sample, audio: Waveform, tokens: int, keys: Keys) -> tuple[Waveform, int | None]:
        """Return the audio and the number of its change: 0 for none, and None for one that failed."""
        recipe = self.frontend.recipe
        if not recipe.augment.changes or sample.details.get("split", "train") != "train":
            return audio, 0
        number, kind, scale = draw_change(recipe.augment, keys("augment"))
        if kind == "none":
            return audio, number
        changed = change_speaker(audio, recipe.audio.sample_rate, kind, scale, keys("praat"))
        if changed is None or len(changed) < recipe.mel.n_fft or recipe.frames(len(changed)) < tokens:
            logging.getLogger("ttsstream").warning(f"{sample.key}: the {kind} change failed; using the original")
            return audio, None
        return changed, number

    def _contours(self, pitch: NDArray[np.float32], mel: NDArray[np.float32], voice: str) -> dict[str, Any]:
        frontend, recipe, (hertz, p_voiced) = self.frontend, self.frontend.recipe, pitch
        contours = {}
        if recipe.f0.scale != "none":
            mean, std = frontend.f0_scaling(voice)
            contours["f0"] = scaled_f0(hertz, recipe.f0, mean=mean, std=std)
            contours |= {"voiced_mask": (hertz > 0).astype(np.float32), "p_voiced": p_voiced}
        if recipe.energy.kind != "none":
            contours["energy_avg"] = values = energy(mel, recipe.energy.kind)
            if recipe.energy.standardize:
                figures = frontend._figures(voice)
                contours["energy_avg"] = (values - figures.energy_mean) / (figures.energy_std or 1) * (hertz > 0)
        return contours
