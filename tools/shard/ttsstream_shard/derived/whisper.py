"""Runs a Whisper model of transformers on clips of any length. Only a transcription imports this file."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from transformers.models.whisper.tokenization_whisper import LANGUAGES, TO_LANGUAGE_CODE

from ttsstream.errors import SettingsError, counted, some
from ttsstream.writing import base_language, without_secrets

Audio = NDArray[np.float32]

SAMPLE_RATE = 16_000
WINDOW = 30 * SAMPLE_RATE  # the most that Whisper hears at once
SHORTEST_SPLIT = 4 * SAMPLE_RATE  # no real speech in a shorter window has more tokens than the decoder holds
PAUSE = SAMPLE_RATE // 5  # a window ends in the quietest stretch of this length
PROMPT_TOKENS = 4  # the start, the language, the task and "no timestamps"
ENGLISH_ONLY_VOCABULARY = 51_864
# The decoder is in a loop once a phrase has come this often in a row, and over at least this many tokens.
LOOP_REPEATS, LOOP_TOKENS = 5, 48
# Whisper's code for other usual names of its languages.
OTHER_CODES = {"nb": "no", "fil": "tl", "jv": "jw", "iw": "he", "cmn": "zh", "jp": "ja"}
OTHER_CODES |= {"eng": "en", "deu": "de", "fra": "fr", "spa": "es", "ita": "it", "por": "pt", "nld": "nl", "pol": "pl"}
OTHER_CODES |= {"rus": "ru", "zho": "zh", "jpn": "ja", "kor": "ko", "ara": "ar", "hin": "hi", "tur": "tr", "vie": "vi"}


class Window(NamedTuple):
    """Up to 30 s of one clip."""

    audio: Audio
    language: str | None  # Whisper's code, or None to detect it


def find_language_code(language: str) -> str | None:
    """Return Whisper's code for a name such as en_US, zh-CN or German, or None if Whisper has no such language."""
    name = "yue" if language.lower().replace("_", "-") in ("zh-hk", "zh-yue") else base_language(language)
    code: str = OTHER_CODES.get(name) or TO_LANGUAGE_CODE.get(name, name)
    return code if code in LANGUAGES else None


class Whisper:
    """A loaded model, in half precision on a GPU if there is one. It decodes greedily, so it draws nothing at random.

    `source` is a name on the Hugging Face Hub or a folder, and `batch_size` counts windows.
    """

    sample_rate = SAMPLE_RATE

    def __init__(self, source: str, batch_size: int) -> None:
        self._name, self._batch_size = without_secrets(source), batch_size
        with _quiet():
            self._processor, model = self._load(source)
        self._device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self._dtype = torch.float16 if self._device.type == "cuda" else torch.float32
        self._model = model.to(self._device, self._dtype).eval()
        self._is_multilingual = model.config.vocab_size > ENGLISH_ONLY_VOCABULARY
        self._most_tokens = model.config.max_target_positions - PROMPT_TOKENS
        self._end_token = self._processor.tokenizer.eos_token_id

        # A fine-tuned model may force the language that it was trained on.
        model.config.forced_decoder_ids = model.generation_config.forced_decoder_ids = None
        self._language_ids: dict[str, int] = getattr(model.generation_config, "lang_to_id", None) or {}
        if self._is_multilingual and not self._language_ids:
            raise SettingsError(
                f"The model {self._name} does not list its languages. Copy generation_config.json into it from the "
                "Whisper model that it was fine-tuned from."
            )

    def check_languages(self, languages: Sequence[str]) -> None:
        """Refuse a model for English alone if some rows have another language that Whisper knows."""
        others = [language for language in languages if find_language_code(language) not in ("en", None)]
        if others and not self._is_multilingual:
            raise SettingsError(
                f"The model {self._name} knows only English, and the dataset has rows in {some(others)}. Give "
                "--asr-model a multilingual model, whose name does not end in .en."
            )

    def transcribe(self, clips: Sequence[Audio], languages: Sequence[str]) -> list[str]:
        """Return the text of each clip of 16 kHz. The model detects the language of a clip if it has no such one."""
        windows, owners = [], []
        for number, (clip, language) in enumerate(zip(clips, languages, strict=True)):
            for audio in split_into_windows(clip):
                if audio.any():  # Whisper makes words up for digital silence
                    windows.append(Window(audio, self._choose_language(language)))
                    owners.append(number)
        pieces: list[list[str]] = [[] for _ in clips]
        for owner, text in zip(owners, self._transcribe_windows(windows), strict=True):
            pieces[owner] += text.split()
        return [" ".join(words) for words in pieces]

    def _load(self, source: str) -> tuple[Any, Any]:
        try:
            kind = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False).model_type
            if kind == "whisper":
                processor = transformers.WhisperProcessor.from_pretrained(source)
                return processor, transformers.WhisperForConditionalGeneration.from_pretrained(source)
        except Exception as error:  # the Hub's client, the file system and each format of weights have their own
            cause = without_secrets(str(error).strip().partition("\n")[0]).rstrip(".")
            raise SettingsError(
                f"The model {self._name} cannot be loaded: {cause}. Check the name and the connection to the Hugging "
                "Face Hub, or download a Whisper model elsewhere and give its folder to --asr-model."
            ) from error
        raise SettingsError(
            f"{self._name} is a {kind} model. Give --asr-model a Whisper model, such as openai/whisper-small."
        )

    def _choose_language(self, language: str) -> str | None:
        code = find_language_code(language)
        if code == "yue" and "<|yue|>" not in self._language_ids:  # before large-v3, Cantonese counted as Chinese
            return "zh"
        return code

    def _transcribe_windows(self, windows: Sequence[Window]) -> list[str]:
        texts: list[str] = []
        for start in range(0, len(windows), self._batch_size):
            batch = windows[start : start + self._batch_size]
            texts += map(self._to_text, batch, self._generate(batch))
        return texts

    def _to_text(self, window: Window, tokens: list[int]) -> str:
        """Return a window's text without any loop. If the tokens ran out, as in Indic scripts, hear it in halves."""
        if period := find_loop(tokens):
            while tokens[-period:] == tokens[-2 * period : -period]:
                tokens = tokens[:-period]
        elif len(tokens) >= self._most_tokens and len(window.audio) > SHORTEST_SPLIT:
            third = len(window.audio) // 3
            halves = np.split(window.audio, [_find_pause(window.audio, third, 2 * third)])
            return " ".join(self._transcribe_windows([Window(half, window.language) for half in halves]))
        return str(
            self._processor.tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        )

    def _generate(self, windows: Sequence[Window]) -> list[list[int]]:
        """Return each window's tokens of text."""
        # The model's input depends on the gain, and it hears a quiet clip worse.
        clips = [window.audio / max(np.abs(window.audio).max(), 1e-9) for window in windows]
        try:
            with _quiet(), torch.inference_mode():
                inputs = self._processor.feature_extractor(clips, sampling_rate=SAMPLE_RATE, return_tensors="pt")
                features = inputs.input_features.to(self._device, self._dtype)
                rows = self._model.generate(
                    features,
                    **self._choose_prompts(windows, features),
                    do_sample=False,
                    num_beams=1,
                    return_timestamps=False,
                    max_new_tokens=self._most_tokens,
                    stopping_criteria=transformers.StoppingCriteriaList([_stop_loops]),
                )
        except torch.cuda.OutOfMemoryError:
            raise SettingsError(
                f"The GPU has too little memory for {self._name} with {counted(len(windows), 'clip')} at once. "
                "Give a smaller --batch-size, or a smaller --asr-model."
            ) from None
        return [[token for token in row if token < self._end_token] for row in rows.tolist()]

    def _choose_prompts(self, windows: Sequence[Window], features: torch.Tensor) -> dict[str, Any]:
        """Return the arguments of `generate` that name the task and each window's language."""
        if not self._is_multilingual:
            return {}
        languages = [f"<|{window.language}|>" for window in windows]
        if unknown := [row for row, language in enumerate(languages) if language not in self._language_ids]:
            names = {token: name for name, token in self._language_ids.items()}
            for row, token in zip(unknown, self._model.detect_language(features[unknown]).tolist(), strict=True):
                languages[row] = names[token]
        return {"task": "transcribe", "language": languages}


def split_into_windows(clip: Audio) -> Iterator[Audio]:
    """Yield all of a clip in pieces of up to 30 s, which end in pauses. The last piece is not just a scrap."""
    while len(clip) > WINDOW:
        end = _find_pause(clip, WINDOW // 2, min(WINDOW, len(clip) - WINDOW // 6))
        yield clip[:end]
        clip = clip[end:]
    yield clip


def find_loop(tokens: list[int]) -> int:
    """Return the length of a phrase that the tokens end by repeating again and again, or 0 if there is none."""
    for period in range(1, len(tokens) // LOOP_REPEATS + 1):
        span = max(LOOP_REPEATS * period, LOOP_TOKENS)
        if span <= len(tokens) and tokens[-span:-period] == tokens[period - span :]:
            return period
    return 0


def _find_pause(audio: Audio, start: int, end: int) -> int:
    """Return the middle of the quietest moment between two samples."""
    sums = np.cumsum(np.square(audio[start:end], dtype=np.float64))
    return start + int(np.argmin(sums[PAUSE:] - sums[:-PAUSE])) + PAUSE // 2


def _stop_loops(tokens: torch.Tensor, scores: Any, **_: Any) -> torch.Tensor:
    """Tell `generate` which rows are in a loop, so that they do not hold up their batch."""
    return torch.tensor([find_loop(row) > 0 for row in tokens.tolist()], device=tokens.device)


@contextmanager
def _quiet() -> Iterator[None]:
    """Keep the advice and the progress bars of transformers off the terminal."""
    logging = transformers.utils.logging
    verbosity, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        try:
            yield
        finally:
            logging.set_verbosity(verbosity)
            if has_bars:
                logging.enable_progress_bar()
