"""Frontend: the text path, the id tables and the scalings, which travel with a model."""

import base64
import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, SupportsInt

import numpy as np
from pydantic import ValidationError

from ttsstream.errors import SettingsError, StateError, some
from ttsstream.format.files import Natural
from ttsstream.format.manifest import Ids, LocalSpeakers
from ttsstream.format.statistics import SpeakerStatistics, StoredByName
from ttsstream.frontend.speaker_table import SpeakerTable
from ttsstream.frontend.text.spelling import PHONEMES, spell
from ttsstream.frontend.text.symbols import SymbolTable, split_symbols
from ttsstream.plan.state import check_format_version
from ttsstream.recipe.load import explain
from ttsstream.recipe.model import Recipe, Section

if TYPE_CHECKING:
    from torch import Tensor

FORMAT_VERSION = 2


class _State(Section):
    format_version: int = FORMAT_VERSION
    recipe: Recipe
    symbols: tuple[str, ...]
    speaker_ids: Ids
    accent_ids: Ids
    speaker_stride: Natural
    num_speakers: Natural
    statistics: StoredByName[SpeakerStatistics]
    overall: SpeakerStatistics
    lexicon: str | None  # in base64
    phonemized: dict[str, bool] | None = None
    local_speakers: tuple[LocalSpeakers, ...] = ()


class Frontend:
    """Holds what a trained model must know about its data: the text pipeline, the id tables and the feature scaling.

    Save the frontend with your model. At inference, the frontend turns text into the token ids that the model was
    trained on, and turns predicted f0 and energy back into their original units. It does not need the dataset for that.

    Get a frontend from `TTSDataset.frontend`, or restore a saved frontend with `Frontend.from_state_dict`. Do not call
    the constructor.

    Attributes:
        recipe: The recipe, with one attribute for each section. An example is `frontend.recipe.mel.hop_length`.
        symbols: The symbol table, as a tuple of strings. A token id is a position in this tuple, and id 0 is the
            padding. Your text embedding needs `len(frontend.symbols)` rows.
        speaker_ids: A dict from each speaker's name to its id.
        accent_ids: A dict from each language to its id.
        num_speakers: The number of rows that your speaker embedding needs. It includes the extra ids that
            `augment.changes` gives to augmented voices.

    Example:
        >>> state = TTSDataset("data/multi", batch_size=8).frontend.state_dict()  # save this in your checkpoint
        >>> frontend = Frontend.from_state_dict(state)
        >>> ids = frontend.encode("ha so")
        >>> len(ids)
        5
        >>> frontend.decode(ids)
        'ha so'
    """

    def __init__(
        self,
        symbols: tuple[str, ...],
        speakers: SpeakerTable,
        lexicon: bytes | None,
        phonemized: dict[str, bool],
        local_speakers: tuple[LocalSpeakers, ...] = (),
    ) -> None:
        self.local_speakers = local_speakers  # which corpus each bare number and each made-up name came from
        self.recipe, self.lexicon = speakers.recipe, lexicon
        self.phonemized = phonemized  # whether a language's lists were phonemes, where that matters and they agree
        pad = (self.recipe.batch.pad or {}).get("text")
        self.symbol_table, self.speaker_table = SymbolTable(symbols, self.recipe.text, pad), speakers
        self.symbols, self.num_speakers = symbols, speakers.size
        self.speaker_ids, self.accent_ids = speakers.ids, speakers.accent_ids

    def __repr__(self) -> str:
        counts = f"symbols={len(self.symbols)}, speakers={len(self.speaker_ids)}, languages={len(self.accent_ids)}"
        return f"Frontend({counts}, sample_rate={self.recipe.audio.sample_rate}, n_mels={self.recipe.mel.n_mels})"

    @cached_property
    def statistics(self) -> dict[str, SpeakerStatistics]:
        """A dict from each speaker's name to that speaker's f0 and energy statistics.

        Each value has the attributes `f0_mean` and `f0_std` (in Hz), `log_f0_mean`, `log_f0_std`, `energy_mean` and
        `energy_std`.
        """
        return dict(self.speaker_table.statistics)

    def state_dict(self) -> dict[str, Any]:
        """Return the frontend as a dict of plain JSON values, to save in a checkpoint.

        The dict is complete. Restoring it needs neither the dataset nor any file that the recipe names.
        """
        speakers = self.speaker_table
        return _State(
            recipe=self.recipe,
            symbols=self.symbols,
            speaker_ids=speakers.ids,
            accent_ids=speakers.accent_ids,
            speaker_stride=speakers.stride,
            num_speakers=speakers.size,
            statistics=speakers.statistics,
            overall=speakers.overall,
            lexicon=base64.b64encode(self.lexicon).decode() if self.lexicon else None,
            phonemized=self.phonemized or None,
            local_speakers=self.local_speakers,
        ).model_dump(mode="json")

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Any]) -> "Frontend":
        """Restore a frontend from the dict that `state_dict()` returned.

        Raises:
            StateError: The state is damaged, or has a newer format than this ttsstream can read.
        """
        check_format_version("The frontend", state, FORMAT_VERSION)
        try:
            saved = _State.model_validate(state)
            lexicon = base64.b64decode(saved.lexicon) if saved.lexicon else None
        except ValueError as error:
            cause = explain(error) if isinstance(error, ValidationError) else f"its lexicon is no base64 ({error})"
            raise StateError(
                f"The frontend's state is damaged: {cause}. Pass what Frontend.state_dict() returned."
            ) from None
        speakers = SpeakerTable(
            recipe=saved.recipe,
            ids=saved.speaker_ids,
            accent_ids=saved.accent_ids,
            stride=saved.speaker_stride,
            size=saved.num_speakers,
            statistics=saved.statistics,
            overall=saved.overall,
        )
        return cls(saved.symbols, speakers, lexicon, saved.phonemized or {}, saved.local_speakers)

    def encode(self, text: str, language: str | None = None, *, phonemized: bool | None = None) -> list[int]:
        """Turn a text into a list of token ids, exactly as a training batch would hold them.

        Args:
            text: The text as written, before any cleaning. It may hold phonemes in braces, such as `{K AE1 T}`.
            language: The text's language, such as "de_DE". You need it only if the recipe makes IPA phonemes and the
                frontend has several languages.
            phonemized: Whether the text consists of phonemes already. Such a text is not cleaned. By default, the text
                is treated like the training texts of its language. If those were of both kinds, or the frontend does
                not record their kind, the method guesses from the text's own characters. It also guesses if the
                training texts were phonemes and the recipe can phonemize too.

        Raises:
            DataError: The text has a symbol that is missing from a symbol table that was built from the corpus. Any
                other symbol table drops unknown symbols, and raises this error only if it lacks most of the text's
                symbols.
            SettingsError: The recipe needs a `language`, and none was given.
        """
        settings, table = self.recipe.text, self.symbol_table
        if settings.phonemes.startswith("ipa") and language is None and len(self.accent_ids) > 1:
            raise SettingsError(f"IPA depends on the language. Give one: {some(self.accent_ids)}.")
        lexicon = self.lexicon if settings.phoneme_share else None
        phonemized = self._is_phonemes(text, language) if phonemized is None else phonemized
        language = language or next(iter(self.accent_ids), "en_US")
        cleaned = spell(text, settings, language, lexicon, phonemized=phonemized).cleaned
        # A model without an id for the brace has never met one as a character, so it can only enclose phonemes.
        reads_braces = phonemized or settings.reads_braces or "{" not in table
        ids: list[int] = table.encode(table.keep_known(split_symbols(cleaned, reads_braces), cleaned)).tolist()
        return ids

    def _is_phonemes(self, text: str, language: str | None) -> bool:
        """Tell whether a text is phonemes already: as the model's training texts were, or else by its own signs."""
        languages = [language] if language else self.accent_ids
        were_phonemes = {self.phonemized.get(each) for each in languages}  # None where that is mixed or not known
        if were_phonemes == {False}:
            return False
        if were_phonemes == {True} and self.recipe.text.phonemes == "none":
            return True

        # The model has had both, or its recipe can turn plain text into the phonemes of its lists.
        with_blank_braces = re.sub(r"\{[^{}]+\}", "{_}", text)  # IPA in a single word's braces does not count
        sign = PHONEMES.search(with_blank_braces)
        if sign is None:
            return False
        if "{" in sign[0]:  # the text is all in braces
            return self.recipe.text.reads_braces or "{" not in self.symbols
        return has_ipa(self.symbols)  # to a model without IPA, such a letter is only a letter

    def decode(self, ids: Iterable[SupportsInt]) -> str:
        """Turn token ids, such as a row of `batch["text"]`, back into the cleaned text.

        The result has no padding, BOS or EOS.

        Raises:
            DataError: An id is not in the symbol table.
        """
        return self.symbol_table.decode(ids)

    def mel(self, audio: "Tensor", *, for_loss: bool = False) -> "Tensor":
        """Compute the recipe's mel spectrogram of any audio, for example of a vocoder's output.

        The result is float32 [..., n_mels, frames]. It is on the device of `audio`, and gradients flow through it. The
        computation is the same as for `batch["mel"]`, except that it applies no gain, no noise and no hooks.

        Args:
            audio: A float tensor [..., samples] at the recipe's sample rate, with full scale at 1. Each row is treated
                as a whole clip, so the rows should not be padded.
            for_loss: Whether to compute the mel as for `batch["mel_loss"]`, whose bands reach up to `mel.loss_fmax`.

        Raises:
            SettingsError: `audio` is not a float tensor, or is too short for one frame.

        Example:
            >>> data = TTSDataset("data/multi", config="hifigan", layout="hifigan", batch_size=2)
            >>> mel, audio, paths, loss_mel = next(iter(data))
            >>> (data.frontend.mel(audio, for_loss=True) - loss_mel).abs().max().item() < 0.01
            True
        """
        from ttsstream.dsp.mel_torch import mel_of_whole_rows

        settings = self.recipe.mel
        if not (hasattr(audio, "is_floating_point") and audio.is_floating_point() and audio.ndim):
            raise SettingsError(f"mel() got {audio!r:.80}. Give a float tensor [..., samples], with full scale at 1.")
        if not audio.numel() or settings.frames(audio.shape[-1]) < 1:
            raise SettingsError(f"mel() got audio of the shape {list(audio.shape)}, which has no frame. Give more.")
        return mel_of_whole_rows(audio, self.recipe.audio.sample_rate, settings.for_loss() if for_loss else settings)

    def f0_scaling(self, speaker: str | int | None = None) -> tuple[float, float]:
        """Return the mean and the standard deviation, in Hz, with which `f0.scale: standard` standardizes f0.

        Args:
            speaker: A speaker's name or id. You need it only if `f0.statistics` is `speaker` and there are several
                speakers.
        """
        settings, table = self.recipe.f0, self.speaker_table
        if settings.statistics == "fixed":
            return settings.mean or 0.0, settings.std or 1.0
        figures = table.overall if settings.statistics == "dataset" else table.statistics_of(speaker)
        return figures.f0_mean, figures.f0_std or 1.0

    def unscale_f0(self, f0: Any, speaker: Any = None, voiced: Any = None) -> Any:
        """Convert f0 from the recipe's scale back to Hz.

        The result is float32, with 0 for unvoiced frames. It has the shape of `f0`, and is on the same device.

        Args:
            f0: A tensor or a NumPy array on the scale of `batch["f0"]`, for example of the shape [rows, frames].
            speaker: A speaker's name, a speaker's id, or one id for each row. You need it only if the recipe
                standardizes f0 for each speaker.
            voiced: A mask in the shape of `f0` that is True for voiced frames. By default, a frame whose value is 0
                counts as unvoiced. You need the mask if the recipe has both `f0.scale: standard` and
                `f0.distance_transform`.

        Raises:
            SettingsError: The recipe's scaling cannot be undone without `speaker` or `voiced`.
        """
        values, settings = _as_array(f0), self.recipe.f0
        if settings.scale == "standard":
            if settings.distance_transform and voiced is None:
                raise SettingsError("After the distance transform, f0 does not show what is voiced. Give voiced=.")
            mean, std = _by_row([self.f0_scaling(each) for each in _speakers(speaker)], values)
            hertz, sounds = values * std + mean, values != 0
        else:
            hertz, sounds = np.exp(values) if settings.scale == "log" else values, values > 0
        return _like(f0, np.where(sounds if voiced is None else _as_array(voiced).reshape(values.shape), hertz, 0))

    def unscale_energy(self, energy: Any, speaker: Any = None) -> Any:
        """Convert energy from the recipe's scale back to the mean or the L2 norm of each log-mel frame.

        The result is float32. It has the shape of `energy`, and is on the same device.

        Args:
            energy: A tensor or a NumPy array on the scale of `batch["energy_avg"]`, for example of the shape [rows,
                frames]. With `energy.standardize`, unvoiced frames are 0, and they come back as the speaker's mean.
            speaker: A speaker's name, a speaker's id, or one id for each row. You need it only if the recipe sets
                `energy.standardize`.
        """
        values, settings = _as_array(energy), self.recipe.energy
        if settings.standardize:
            figures = map(self.speaker_table.statistics_of, _speakers(speaker))
            mean, std = _by_row([(each.energy_mean, each.energy_std or 1.0) for each in figures], values)
            values = values * std + mean
        return _like(energy, values * 20 - 20 if settings.kind == "scaled_mean" else values)


def _as_array(values: Any) -> np.ndarray:
    return np.asarray(values.detach().cpu().float() if hasattr(values, "detach") else values, np.float32)


def _like(original: Any, values: np.ndarray) -> Any:
    return original.float().new_tensor(values) if hasattr(original, "new_tensor") else values.astype(np.float32)


def _speakers(speaker: Any) -> list[Any]:
    speaker = speaker.tolist() if hasattr(speaker, "tolist") else speaker
    return list(speaker) if isinstance(speaker, list | tuple) else [speaker]


def _by_row(pairs: list[tuple[float, float]], values: np.ndarray) -> np.ndarray:
    return np.array(pairs).T.reshape(2, -1, *[1] * (values.ndim - 1))


def has_ipa(symbols: Iterable[str]) -> bool:
    return any(map(PHONEMES.search, symbols))
