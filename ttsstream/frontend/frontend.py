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
    """What a model must know of its data: how text becomes ids, who the speakers are, and how f0 and energy are scaled.

    Get one from `TTSDataset.frontend` or `Frontend.from_state_dict`; the constructor is private.

    Attributes:
        recipe: The settings, by section, as in `recipe.mel.hop_length`.
        symbols: The symbol table. An id is a place in it, 0 is the padding, and its length is an embedding's.
        speaker_ids: Each speaker's id.
        accent_ids: Each language's id.
        num_speakers: The rows of a speaker embedding, with those of augmented copies.

    Example:
        >>> state = TTSDataset("data/multi", batch_size=8).frontend.state_dict()  # goes into a checkpoint
        >>> frontend = Frontend.from_state_dict(state)
        >>> frontend.decode(frontend.encode("ha so"))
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
        """Each speaker's `f0_mean` and `f0_std` in Hz, `log_f0_mean`, `log_f0_std`, `energy_mean` and `energy_std`."""
        return dict(self.speaker_table.statistics)

    def state_dict(self) -> dict[str, Any]:
        """Return plain JSON data for a checkpoint. It needs neither the dataset nor the recipe's files."""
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
        """Return the frontend whose `state_dict()` this is.

        Raises:
            StateError: The state is damaged, or from a later release.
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
        """Return the ids that a batch would hold for this text.

        Args:
            text: As written. Phonemes may stand in braces.
            language: Such as "de_DE". Only IPA needs it, and only where there are several.
            phonemized: Whether the text is phonemes already, and so is not cleaned. By default, as the language's
                lists were at conversion. The text's own signs decide only if those differ, or were phonemes under a
                recipe that can phonemize.

        Raises:
            DataError: The symbol table was built from the corpus, and the text has a symbol that it lacks. Or any
                table lacks most of the text.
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
        """Return the cleaned text of these ids, such as a row of `batch["text"]`, without padding, BOS and EOS.

        Raises:
            DataError: An id is outside the table.
        """
        return self.symbol_table.decode(ids)

    def mel(self, audio: "Tensor", *, for_loss: bool = False) -> "Tensor":
        """Return the recipe's mel of any audio, as float32 [..., n_mels, frames], with gradients and on its device.

        It is the batch's `mel`, without any change of level, noise or hook.

        Args:
            audio: A float tensor [..., samples] at the recipe's rate, with full scale at 1. Rows are whole, not padded.
            for_loss: Give the batch's `mel_loss` instead, which reaches `mel.loss_fmax`.

        Raises:
            SettingsError: It is no such tensor, or is shorter than a frame.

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
        """Return the mean and the deviation, in Hz, that `f0.scale: standard` uses for a speaker's name or id."""
        settings, table = self.recipe.f0, self.speaker_table
        if settings.statistics == "fixed":
            return settings.mean or 0.0, settings.std or 1.0
        figures = table.overall if settings.statistics == "dataset" else table.statistics_of(speaker)
        return figures.f0_mean, figures.f0_std or 1.0

    def unscale_f0(self, f0: Any, speaker: Any = None, voiced: Any = None) -> Any:
        """Return Hz as float32, with 0 where unvoiced, in the shape and on the device of `f0`.

        Args:
            f0: A tensor or an array on the recipe's scale, such as [rows, frames].
            speaker: A name, an id, or an id for each row. Only a scaling by speaker needs it.
            voiced: True where voiced, in the shape of `f0`. Without it, 0 is taken for unvoiced.

        Raises:
            SettingsError: The scaling cannot be undone without `speaker` or `voiced`.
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
        """Return the mean or the norm of the log-mel as float32, in the shape and on the device of `energy`.

        Args:
            energy: A tensor or an array, such as [rows, frames]. A standardized 0, as where unvoiced, gives the mean.
            speaker: A name, an id, or an id for each row. Only `energy.standardize` needs it.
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
