"""Stages: decoding, featurizing and collating as steps of a stock WebDataset pipeline."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import soundfile

from ttsstream.dsp.pitch import pitch_of
from ttsstream.dsp.waveform import resampled, to_float, to_int16
from ttsstream.errors import DataError, SettingsError
from ttsstream.features.featurizer import Featurizer
from ttsstream.features.utterance import Utterance
from ttsstream.format.foreign import AUDIO_FIELDS, describe, fields_ending
from ttsstream.format.sample import Sample, read_npy
from ttsstream.frontend.build import frontend_without_data
from ttsstream.frontend.frontend import Frontend
from ttsstream.frontend.text.spelling import spell
from ttsstream.frontend.text.symbols import split_symbols
from ttsstream.layouts.layout import Layout, plain
from ttsstream.plan.hashing import key_of
from ttsstream.recipe.load import changed, configured
from ttsstream.transforms.level import levelled, trimmed_span
from ttsstream.transforms.user_code import Hooks, Tokenizer, UserCode


class Stages:
    """For `wds.WebDataset(urls).map(stages.featurize).batched(32, collation_fn=stages.collate)`.

    `config` is a dataset's or a model's frontend, a preset, or a recipe's YAML file.
    """

    def __init__(
        self,
        config: Frontend | str = "default",
        *,
        overrides: Mapping[str, Any] | None = None,
        layout: str = "radmmm",
        tokenizer: Tokenizer | None = None,
        hooks: Hooks | None = None,
        text_field: str | None = None,
        seed: int = 0,
    ) -> None:
        self._user, self._text_field, self._epoch = UserCode(tokenizer, hooks), text_field, 0
        if isinstance(config, Frontend) and overrides:
            raise SettingsError("A frontend has its settings. Give the overrides to the TTSDataset that it comes from.")
        self.frontend = config if isinstance(config, Frontend) else _from_recipe(config, overrides or {}, tokenizer)
        self._layout = Layout(layout, self.frontend.recipe, self._user.pad)
        self._featurizer = Featurizer(self.frontend, seed, self._user, self._layout.has_audio)

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch that random draws depend on. It reaches workers that start afterwards."""
        self._epoch = epoch

    def featurize(self, sample: Mapping[str, Any]) -> dict[str, Any]:
        """Turn one undecoded sample into an item for `collate`."""
        key = str(sample.get("__key__"))
        try:
            stored = self._decode(key, sample)
        except (ValueError, soundfile.SoundFileError) as error:
            cause = getattr(error, "error_string", error)
            raise DataError(f"{sample.get('__url__')}: the sample {key} is unusable: {cause}.") from None
        with self._user.generators_kept():
            utterance = self._featurizer.prepare(stored, stored.details["idx"], self._epoch)
            features = self._featurizer.features(utterance)
        if len(utterance.tokens) > utterance.frames:
            raise DataError(f"{sample.get('__url__')}: the sample {key} is unusable: it has more tokens than frames.")
        return {"__key__": key, "frames": utterance.frames, "utterance": utterance, "features": features}

    def collate(self, items: Sequence[Mapping[str, Any]]) -> Any:
        rows: list[Utterance] = [item["utterance"] for item in items]
        frames, tokens = max(row.frames for row in rows), max(len(row.tokens) for row in rows)
        features = {id(item["utterance"]): item["features"] for item in items}
        packed = self._layout.pack(rows, lambda row: features[id(row)], [True] * len(rows), frames, tokens)
        return plain(self._layout.arrange(packed))

    def _decode(self, key: str, fields: Mapping[str, Any]) -> Sample:
        frontend, recipe = self.frontend, self.frontend.recipe
        labels, document = describe(fields, self._text_field)
        data = next((fields[field] for field in fields_ending(fields, AUDIO_FIELDS)), None)
        if not isinstance(data, bytes):
            raise ValueError("it has no audio, or that is decoded already; leave .decode() out")
        audio, rate = soundfile.read(io.BytesIO(data), dtype="float32", always_2d=True)
        audio = resampled(audio.mean(axis=1), rate, recipe.audio.sample_rate)
        ours = isinstance(fields.get("f0.npy"), bytes) and {"cleaned", "idx", "audio"} <= document.keys()
        audio = audio if ours else audio[trimmed_span(audio, recipe.audio)]
        if len(audio) < recipe.mel.n_fft or not np.isfinite(audio).all():
            raise ValueError("its audio is shorter than a window, or not finite")
        samples = to_int16(levelled(audio, recipe.audio) if np.abs(audio).max() > 1 else audio)

        pitch = read_npy(fields["f0.npy"]) if ours and rate == recipe.audio.sample_rate else np.empty(0, np.float32)
        if pitch.shape != (2, recipe.frames(len(samples))):
            pitch = pitch_of(levelled(to_float(samples), recipe.audio), recipe)
        details: dict[str, Any] = {
            "idx": key_of(key) % 2**63,
            "audio": key,
            "speaker": next(iter(frontend.speaker_ids), ""),
        }
        details |= {"language": next(iter(frontend.accent_ids), "en_US")} | labels | (document if ours else {})
        if not (ours and recipe.text.phonemes == "ipa" and "{" in document["cleaned"]):  # espeak-ng is slow
            phonemized = bool(details.get("phonemized"))
            spelling = spell(labels["text"], recipe.text, details["language"], frontend.lexicon, phonemized=phonemized)
            details |= spelling._asdict()
        symbols = split_symbols(details["cleaned"], details.get("phonemized") or recipe.text.reads_braces)
        if not (
            symbols if self._user.tokenizer is not None else frontend.symbol_table.known(symbols, details["cleaned"])
        ):
            raise ValueError("its text is empty, or has no symbol that the table knows")
        arrays = [field for field in fields_ending(fields, ("npy",)) if ours and field != "f0.npy"]
        return Sample(key, samples, pitch, labels["text"], details, {n[:-4]: read_npy(fields[n]) for n in arrays})


def _from_recipe(config: str, overrides: Mapping[str, Any], tokenizer: Tokenizer | None) -> Frontend:
    recipe = changed(configured(str(config)), overrides, "overrides")
    if recipe.text.symbols == "corpus" and tokenizer is None:
        raise SettingsError(
            "A stream cannot build its symbol table. Give Stages a frontend, a tokenizer such as str.encode, "
            'or overrides={"text.symbols": "fastpitch"} or a file of symbols.'
        )
    standardized = recipe.energy.standardize or (recipe.f0.scale == "standard" and recipe.f0.statistics != "fixed")
    if standardized and not recipe.speakers.stats:
        raise SettingsError(
            "This recipe standardizes by statistics, which a stream cannot measure. "
            'Give Stages a frontend, or overrides={"speakers.stats": FILE}.'
        )
    return frontend_without_data(recipe)
