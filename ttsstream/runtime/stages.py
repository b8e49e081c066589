"""Stages: decoding, featurizing and collating as steps of a stock WebDataset pipeline."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ttsstream.dsp.resample import converted
from ttsstream.dsp.waveform import to_int16
from ttsstream.errors import DataError, SettingsError
from ttsstream.features.example import Clip, Setup
from ttsstream.features.table import OF_TEXT
from ttsstream.format.audio import decode_audio
from ttsstream.format.columns import samples_at
from ttsstream.format.foreign import AUDIO_FIELDS, describe, fields_ending
from ttsstream.format.sample import NO_PITCH, Sample, read_npy
from ttsstream.frontend.build import frontend_without_data
from ttsstream.frontend.frontend import Frontend
from ttsstream.frontend.text.spelling import spell
from ttsstream.frontend.text.symbols import split_symbols
from ttsstream.layouts.layout import plain
from ttsstream.layouts.table import LayoutChoice
from ttsstream.plan.hashing import key_of
from ttsstream.recipe.load import changed, configured
from ttsstream.recipe.model import MAX_RATE, MIN_RATE
from ttsstream.runtime.collate import Collator
from ttsstream.runtime.lengths import longest
from ttsstream.transforms.level import levelled, trimmed_span
from ttsstream.transforms.user_code import Hooks, Tokenizer, UserCode


class Stages:
    """Our featurizing and collating, as steps of a stock WebDataset pipeline over anybody's shards.

    Leave `.decode()` out. The guarantees of a TTSDataset's epoch do not hold here.

    Text and labels are found as in a conversion. f0 is tracked where it is wanted but not stored; our own shards' is
    used whenever its rate and length fit, whichever pYIN made it. An item has `frames` to bucket by. There are no
    reference clips.

    Give a dataset's frontend for that dataset's shards. A stream cannot build tables, so without a frontend it needs a
    `text.symbols` or a tokenizer, and `speakers.stats` if the recipe standardizes. Without `speakers.ids` every speaker
    is 0.

    Args:
        config: A dataset's or a model's frontend, a preset's name, or a recipe's YAML file.
        overrides: Recipe keys to change, unless `config` is a frontend.
        layout, tokenizer, hooks: As for `TTSDataset`.
        text_field: The member or the JSON field that holds the text. By default the usual names are tried.
        seed: Keys the random draws, with the epoch.

    Attributes:
        frontend: The text path, the id tables and the scalings.

    Raises:
        SettingsError: The recipe needs a symbol table or statistics that only a whole corpus can give.

    Example:
        >>> import glob, webdataset
        >>> stages = Stages("fastpitch")
        >>> urls = [f"pipe:cat {path}" for path in glob.glob("data/multi/shards/*.tar")]
        >>> shards = webdataset.WebDataset(urls, shardshuffle=False)
        >>> batch = next(iter(shards.map(stages.featurize).batched(8, collation_fn=stages.collate)))
    """

    def __init__(
        self,
        config: Frontend | str = "default",
        *,
        overrides: Mapping[str, Any] | None = None,
        layout: LayoutChoice = "radmmm",
        tokenizer: Tokenizer | None = None,
        hooks: Hooks | None = None,
        text_field: str | None = None,
        seed: int = 0,
    ) -> None:
        self._user, self._text_field, self._epoch = UserCode(tokenizer, hooks), text_field, 0
        if isinstance(config, Frontend) and overrides:
            raise SettingsError("A frontend has its settings. Give the overrides to the TTSDataset that it comes from.")
        self.frontend = config if isinstance(config, Frontend) else _from_recipe(config, overrides or {}, tokenizer)
        self._collator = Collator(self.frontend.recipe, layout, list(self._user.hooks.features), self._user.pad, False)
        recipe, on_frames = self.frontend.recipe, self._collator.fields.need_pitch
        self._needs_text = recipe.has_tokens or bool(self._collator.fields.demanded & {*OF_TEXT})
        self._collator.fields.check_text()
        if recipe.reference.fields:
            raise SettingsError("A stream cannot choose a speaker's other clip. Load references with a TTSDataset.")
        self._setup = Setup(frontend=self.frontend, recipe=recipe, user=self._user, seed=seed, on_frames=on_frames)

    def __repr__(self) -> str:
        return f"Stages({self.frontend!r}, layout={self._collator.layout.name!r})"

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch, from 0, that random draws depend on. It reaches workers that start afterwards."""
        self._epoch = epoch

    def featurize(self, sample: Mapping[str, Any]) -> dict[str, Any]:
        """Turn one undecoded sample into an item for `collate`. It has `__key__`, and `frames` to bucket by.

        Raises:
            DataError: The sample has no usable audio or text.
        """
        key = str(sample.get("__key__"))
        try:
            stored = self._decode(key, sample)
        except ValueError as error:
            raise DataError(
                f"{sample.get('__url__')}: the sample {key} is unusable: {str(error).rstrip('.')}."
            ) from None
        example = self._setup.example(Clip(stored, stored.details["idx"]), self._epoch)
        if len(example.tokens) > example.frames:
            raise DataError(f"{sample.get('__url__')}: the sample {key} is unusable: it has more tokens than frames.")
        return {"__key__": key, "frames": example.frames, "row": self._collator.row(example).made()}

    def collate(self, items: Sequence[Mapping[str, Any]]) -> Any:
        """Pad items of `featurize` into a batch in the layout."""
        rows = [item["row"] for item in items]
        return plain(self._collator.collate(rows, longest(rows)))

    def _decode(self, key: str, fields: Mapping[str, Any]) -> Sample:
        frontend, recipe = self.frontend, self.frontend.recipe
        labels, document = describe(fields, self._text_field, self._needs_text)
        data = next((fields[field] for field in fields_ending(fields, AUDIO_FIELDS)), None)
        if not isinstance(data, bytes):
            raise ValueError("it has no audio, or that is decoded already; leave .decode() out")
        channels, rate, _ = decode_audio(data, key)
        # Rounding to 16 bits would fill the top bands that these two leave empty, so they resample later, in float.
        waits = (recipe.audio.resampler == "sinc" or recipe.segment.samples) and not recipe.audio.trim_db
        own_rate = rate if waits and MIN_RATE <= rate <= MAX_RATE else recipe.audio.sample_rate
        audio = converted(channels.mean(axis=1), rate, recipe.audio.model_copy(update={"sample_rate": own_rate}))
        ours = {"cleaned", "idx", "audio"} <= document.keys()
        audio = audio if ours else audio[trimmed_span(audio, recipe.audio)]
        if samples_at(len(audio), own_rate, recipe.audio.sample_rate) < recipe.mel.n_fft:
            raise ValueError("its audio is shorter than a window")
        samples = to_int16(levelled(audio, recipe.audio) if np.abs(audio).max() > 1 else audio)

        pitch = read_npy(fields["f0.npy"]) if ours and isinstance(fields.get("f0.npy"), bytes) else NO_PITCH
        if rate != recipe.audio.sample_rate or pitch.shape != (2, recipe.frames(len(samples))):
            pitch = NO_PITCH
        details: dict[str, Any] = {
            "idx": key_of(key) % 2**63,
            "audio": key,
            "speaker": next(iter(frontend.speaker_ids), ""),
        }
        details |= {"language": next(iter(frontend.accent_ids), "en_US")} | labels | (document if ours else {})
        details |= {"sample_rate": own_rate}
        has_ipa = ours and "{" in document["cleaned"] and "letters" not in document  # which ARPAbet comes with
        if not (has_ipa and recipe.text.phonemes == "ipa"):  # espeak-ng is slow
            phonemized = bool(details.get("phonemized"))
            spelling = spell(labels["text"], recipe.text, details["language"], frontend.lexicon, phonemized=phonemized)
            details |= spelling._asdict()
        symbols = split_symbols(details["cleaned"], details.get("phonemized") or recipe.text.reads_braces)
        if recipe.has_tokens and not (
            symbols if self._user.tokenizer is not None else frontend.symbol_table.known(symbols, details["cleaned"])
        ):
            raise ValueError("its text is empty, or has no symbol that the table knows")
        arrays = [field for field in fields_ending(fields, ("npy",)) if ours and field != "f0.npy"]
        return Sample(key, samples, pitch, labels["text"], details, {n[:-4]: read_npy(fields[n]) for n in arrays})


def _from_recipe(config: str, overrides: Mapping[str, Any], tokenizer: Tokenizer | None) -> Frontend:
    recipe = changed(configured(str(config)), overrides, "overrides")
    if tokenizer is not None and recipe.text.symbols == "none":
        recipe = changed(recipe, {"text.symbols": "corpus"}, "tokenizer")
    if recipe.text.symbols == "corpus" and recipe.has_tokens and tokenizer is None:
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
