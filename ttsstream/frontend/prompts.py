"""PromptDataset: RAD-MMM's prompt files, for inference."""

import os
from typing import Any

import torch
from pydantic import BaseModel, ConfigDict, ValidationError
from torch.utils.data import Dataset

from ttsstream.audio.user_code import Tokenizer, UserCode
from ttsstream.errors import DataError, SettingsError, TTSStreamError
from ttsstream.frontend.frontend import Frontend
from ttsstream.recipe.load import explain
from ttsstream.utils.documents import parse_json
from ttsstream.utils.text_files import read_text

PARTS = ("decoder_spk_id", "duration_spk_id", "f0_spk_id", "energy_spk_id")


class _Prompt(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    script: str
    spk_id: str | None = None
    language: str | None = None
    emotion: str = "neutral"
    decoder_spk_id: str | None = None
    duration_spk_id: str | None = None
    f0_spk_id: str | None = None
    energy_spk_id: str | None = None


class PromptDataset(Dataset[dict[str, Any]]):
    """A PyTorch `Dataset` of texts to synthesize, read from a prompt file in RAD-MMM's format.

    The constructor encodes every prompt with the model's frontend, so a bad prompt fails before synthesis starts. A
    prompt file is a JSON list of objects:

    ```json
    [{"script": "Hello.", "spk_id": "alto", "language": "en_US", "emotion": "neutral"}]
    ```

    `script` is the text to speak, and `spk_id` is the speaker's name. You can leave out `spk_id` if the model has only
    one speaker, and `language` if it has only one language. `emotion` is "neutral" by default. A prompt may name other
    speakers for parts of the model, in `decoder_spk_id`, `duration_spk_id`, `f0_spk_id` and `energy_spk_id`. Each of
    these four is `spk_id` by default.

    Each item of the dataset is a dict. It has the token ids in `text_encoded` (int64 [tokens]), and the five speaker
    fields as integer ids. It also has `script`, `language`, `accent_id`, `speaker_f0_mean`, `speaker_f0_std` and `idx`,
    which is the prompt's position in the file.

    Args:
        path: The path of the prompt file.
        frontend: The `Frontend` that the model was trained with.
        tokenizer: The tokenizer that you gave to `TTSDataset` for training, if any. By default the frontend encodes the
            texts.

    Raises:
        SettingsError: The file cannot be read.
        DataError: A prompt is empty, or has a speaker, a language or a symbol that the frontend does not know.

    Example:
        >>> frontend = TTSDataset("data/multi", batch_size=8).frontend
        >>> frontend.decode(PromptDataset("data/corpus/prompts.json", frontend)[0]["text_encoded"])
        'ha so'
    """

    def __init__(self, path: str | os.PathLike[str], frontend: Frontend, *, tokenizer: Tokenizer | None = None) -> None:
        self._path, self._frontend, self._user = os.fspath(path), frontend, UserCode(tokenizer)
        fix = 'Write a JSON list of {"script": ..., "spk_id": ..., "language": ...}.'
        try:
            prompts = parse_json(read_text(path))
        except ValueError as error:
            raise SettingsError(f"Cannot read the prompts in {path}: {error}. {fix}") from None
        if not isinstance(prompts, list):
            raise DataError(f"{path} holds no list. {fix}")
        self._items = []
        for idx, prompt in enumerate(prompts):
            try:
                self._items.append(self._item(_Prompt.model_validate(prompt), idx))
            except ValidationError as error:
                raise DataError(f"{path}, prompt {idx}: {explain(error)}. {fix}") from None
            except TTSStreamError as error:
                raise type(error)(f"{path}, prompt {idx}: {error}") from None

    def __repr__(self) -> str:
        return f"PromptDataset({self._path!r}, prompts={len(self)})"

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return dict(self._items[index])

    def _item(self, prompt: _Prompt, idx: int) -> dict[str, Any]:
        frontend = self._frontend

        def voice(name: str | None) -> str:
            if name is None:
                return _only("spk_id", frontend.speaker_ids)
            return name if name in frontend.speaker_ids else frontend.speaker_table.voice(name, prompt.emotion)

        voices = {field: voice(getattr(prompt, field) or prompt.spk_id) for field in ("spk_id", *PARTS)}
        ids = {field: frontend.speaker_table.id_of(name) for field, name in voices.items()}
        language = prompt.language or _only("language", frontend.accent_ids)
        accent = frontend.speaker_table.accent_id_of(language)
        if self._user.tokenizer is None:
            tokens: Any = frontend.encode(prompt.script, language)
        else:
            tokens = self._user.tokens(prompt.script, language, False, f"prompt {idx}", idx)
        if not len(tokens):
            raise DataError("the script is empty. Write the text to be spoken.")
        mean, std = frontend.speaker_table.statistics_of(voices["spk_id"]).f0(frontend.recipe.speakers.f0_stats)
        return ids | {
            "script": prompt.script,
            "language": language,
            "idx": idx,
            "text_encoded": torch.as_tensor(tokens, dtype=torch.int64),
            "accent_id": accent,
            "speaker_f0_mean": mean,
            "speaker_f0_std": std,
        }


def _only(field: str, table: dict[str, int]) -> str:
    if len(table) != 1:
        raise DataError(f"{field} is missing. Give one of {', '.join(list(table)[:12])}.")
    return next(iter(table))
