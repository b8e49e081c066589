"""From a stored sample to an utterance's features, without torch."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ttsstream.dsp.contours import energy, scaled_f0
from ttsstream.dsp.mel import log_mel
from ttsstream.dsp.pitch import pitch_of
from ttsstream.dsp.prior import alignment_prior, coarse_size, kept_size
from ttsstream.dsp.waveform import Waveform, to_float
from ttsstream.features.utterance import Utterance, Values
from ttsstream.format.sample import Sample
from ttsstream.frontend.frontend import Frontend
from ttsstream.frontend.text.arpabet import word_pairs
from ttsstream.frontend.text.symbols import split_symbols
from ttsstream.plan.hashing import key_of
from ttsstream.transforms.augment import change_speaker, draw_change
from ttsstream.transforms.level import level_gain

Keys = Callable[[str], int]  # the key of a random draw, by its purpose


class NoUserCode:
    """What the featurizer asks of the user's tokenizer and hooks, when there are none."""

    changes_audio = track_f0 = False

    def tokens(self, text: str, language: str, phonemized: bool, name: str, key: int) -> NDArray[np.int64] | None:
        return None

    def hooked(self, place: str, values: NDArray[np.float32], name: str, key: int) -> NDArray[np.float32]:
        return values


@dataclass(frozen=True)
class Featurizer:
    """Every random draw depends on the seed, the sweep through the data and `idx` alone."""

    frontend: Frontend
    seed: int = 0
    user: NoUserCode = field(default_factory=NoUserCode)
    with_audio: bool = True

    def prepare(self, sample: Sample, idx: int, sweep: int) -> Utterance:
        """Do what only the host can do: the text, the ids, and any change to the audio."""
        frontend, recipe, details = self.frontend, self.frontend.recipe, sample.details
        keys = self._keys(sweep, idx)
        tokens = self._tokens(sample, keys)
        audio: NDArray[Any] = sample.audio
        pitch, gain = sample.pitch, level_gain(audio, recipe.audio)
        copy: int | None = 0
        if recipe.augment.changes or self.user.changes_audio:
            augmented, copy = self._augmented(sample, to_float(audio, gain), len(tokens), keys)
            audio, gain = self.user.hooked("audio", augmented, sample.key, keys("audio hook")), 1.0
            if (copy or self.user.track_f0 or len(audio) != len(sample.audio)) and self._needs_pitch:
                pitch = pitch_of(audio, recipe)

        voice = frontend.speaker_table.voice(details["speaker"], details.get("emotion", "neutral"))
        figures = frontend.speaker_table.statistics_of(voice)
        f0_mean, f0_std = figures.f0(recipe.speakers.f0_stats)
        speaker_id = frontend.speaker_table.id_of(voice) if frontend.speaker_ids else 0
        return Utterance(
            key=sample.key,
            idx=idx,
            sweep=sweep,
            audiopath=details["audio"],
            text_raw=sample.text,
            language=details["language"],
            corpus=details.get("corpus", ""),
            voice=voice,
            speaker_id=speaker_id + (copy or 0) * frontend.speaker_table.stride,
            accent_id=frontend.speaker_table.accent_id_of(details["language"]) if frontend.accent_ids else 0,
            statistics={
                "speaker_f0_mean": f0_mean,
                "speaker_f0_std": f0_std,
                "speaker_energy_mean": figures.energy_mean,
                "speaker_energy_std": figures.energy_std,
            },
            tokens=tokens,
            audio=audio,
            gain=gain,
            frames=recipe.frames(len(audio)),
            pitch=pitch,
            extras=details.get("extras", {}) | sample.arrays,
            augmentation_failed=copy is None,
        )

    def features(self, row: Utterance) -> Values:
        """Return the mel, the contours, the prior and the audio, as far as the batch has them."""
        recipe, keys = self.frontend.recipe, self._keys(row.sweep, row.idx)
        mel = log_mel(row.audio, recipe.audio.sample_rate, recipe.mel, row.gain)
        if recipe.mel.noise:
            generator = np.random.default_rng(keys("noise"))
            mel += np.float32(recipe.mel.noise) * generator.standard_normal(mel.shape, np.float32)
        values = self._contours(row.pitch, mel, row.voice)
        values["mel"] = self.user.hooked("mel", mel, row.key, keys("mel hook"))
        if (prior := alignment_prior(row.frames, len(row.tokens), recipe.prior)) is not None:
            values["attn_prior"] = prior
        if self.with_audio:
            values |= {"audio": to_float(row.audio, row.gain)[None], "audio_lengths": len(row.audio)}
        return values

    def ingredients(self, row: Utterance) -> Values:
        """Return what DeviceFeatures makes the same features from. No column of a user's starts with _."""
        recipe, size = self.frontend.recipe, (row.frames, len(row.tokens))
        values: Values = {"audio": row.audio, "audio_lengths": len(row.audio), "_gain": row.gain}
        if self._needs_pitch:
            values["_pitch"] = row.pitch
            values["_f0_mean"], values["_f0_std"] = self.frontend.f0_scaling(row.voice)
        if recipe.prior.kind in ("radmmm", "fastpitch"):
            values["_coarse_frames"], values["_coarse_tokens"] = coarse_size(*size)
        if recipe.prior.kind == "fastpitch":
            values["_kept_frames"], values["_kept_tokens"] = kept_size(*size)
        if recipe.mel.noise:
            values["_noise"] = self._keys(row.sweep, row.idx)("noise"), row.frames, recipe.mel.noise  # for the host
        return values

    def _keys(self, sweep: int, idx: int) -> Keys:
        return lambda purpose: key_of(purpose, self.seed, sweep, idx)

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
        symbols = split_symbols(cleaned, phonemized or settings.reads_braces)
        return np.array(frontend.symbol_table.encode(symbols), np.int64)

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

    def _contours(self, pitch: NDArray[np.float32], mel: NDArray[np.float32], voice: str) -> Values:
        frontend, recipe, (hertz, p_voiced) = self.frontend, self.frontend.recipe, pitch
        contours = {}
        if recipe.f0.scale != "none":
            mean, std = frontend.f0_scaling(voice)
            contours["f0"] = scaled_f0(hertz, recipe.f0, mean=mean, std=std)
            contours |= {"voiced_mask": (hertz > 0).astype(np.float32), "p_voiced": p_voiced}
        if recipe.energy.kind != "none":
            contours["energy_avg"] = values = energy(mel, recipe.energy.kind)
            if recipe.energy.standardize:
                figures = frontend.speaker_table.statistics_of(voice)
                contours["energy_avg"] = (values - figures.energy_mean) / (figures.energy_std or 1) * (hertz > 0)
        return contours
