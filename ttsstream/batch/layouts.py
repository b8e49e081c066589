"""A batch as each trainer expects it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.utils.data._utils.collate import default_collate_fn_map

from ttsstream.batch.collate import pad, pad_extras
from ttsstream.batch.utterance import Utterance
from ttsstream.errors import SettingsError, suggest
from ttsstream.recipe.model import Recipe

LAYOUTS = ("radmmm", "fastpitch", "nemo")


class Batch(dict[str, Any]):
    """A dict whose type tells a DataLoader that it is a whole batch already."""


class _Paths(list[str]):
    """A DataLoader builds a named tuple anew, but copies a list. So what is no item of the tuple travels here."""

    more: dict[str, Any]


class FastPitchBatch(NamedTuple):
    text: torch.Tensor
    input_lengths: torch.Tensor
    mel: torch.Tensor
    output_lengths: torch.Tensor
    len_x: torch.Tensor
    pitch: torch.Tensor | None
    energy: torch.Tensor | None
    speaker: torch.Tensor
    attn_prior: torch.Tensor | None
    audiopaths: _Paths

    def __getattr__(self, name: str) -> Any:
        """Give `keys`, `valid`, and any audio and columns of the user's."""
        try:
            return self.audiopaths.more[name]
        except KeyError:
            raise AttributeError(name) from None


@dataclass(frozen=True)
class Layout:
    name: str
    recipe: Recipe
    text_pad: int = 0  # the tokenizer's, which only NeMo pads with

    def __post_init__(self) -> None:
        if self.name not in LAYOUTS:
            raise SettingsError(f"layout is {self.name!r}. {suggest(str(self.name), LAYOUTS)}")

    @property
    def has_audio(self) -> bool:
        return self.name == "nemo" or self.recipe.batch.audio

    def collate(self, utterances: Sequence[Utterance], valid: Sequence[bool], frames: int, tokens: int) -> Any:
        """Sort by token count, longest first, and pad to these lengths."""
        order = sorted(range(len(utterances)), key=lambda i: -len(utterances[i].tokens))
        rows = [utterances[i] for i in order]
        batch = pad(rows, frames, tokens, self._samples(rows, frames))
        more = pad_extras(rows) | {"keys": [row.key for row in rows], "valid": torch.tensor([valid[i] for i in order])}
        if self.name == "fastpitch":
            return _fastpitch(batch, more)
        return Batch((self._nemo(batch, rows) if self.name == "nemo" else batch) | more)

    def _samples(self, rows: Sequence[Utterance], frames: int) -> int | None:
        """The audio's padded length gives `frames` frames too, for models that make their own mel from it."""
        if not self.has_audio:
            return None
        longest = max(len(row.audio) for row in rows)
        return longest if self.recipe.frames(longest) == frames else frames * self.recipe.mel.hop_length - 1

    def _nemo(self, batch: dict[str, Any], rows: Sequence[Utterance]) -> dict[str, Any]:
        is_padding = torch.arange(batch["text"].shape[1]) >= batch["input_lengths"][:, None]
        paths = [Path(path.replace("\\", "/")) for path in batch["audiopaths"]]
        tensors = {
            "audio": batch["audio"][:, 0],
            "audio_lens": batch["audio_lengths"].int(),
            "text": batch["text"].masked_fill(is_padding, self.text_pad).int(),
            "text_lens": batch["input_lengths"].int(),
            "speaker_id": batch["speaker_ids"].int(),
            "pitch": batch["f0"],
            "voiced_mask": None if batch["f0"] is None else batch["voiced_mask"].bool(),
            "energy": batch["energy_avg"],
            "align_prior_matrix": batch["attn_prior"],
        }
        return {name: tensor for name, tensor in tensors.items() if tensor is not None} | {
            "dataset_names": [row.corpus for row in rows],
            "audio_filepaths": [path.relative_to(path.anchor) for path in paths],
        }


def _fastpitch(batch: dict[str, Any], more: dict[str, Any]) -> FastPitchBatch:
    paths = _Paths(batch["audiopaths"])
    paths.more = more | {name: batch[name] for name in ("audio", "audio_lengths") if name in batch}
    return FastPitchBatch(
        **{name: batch[name] for name in ("text", "input_lengths", "mel", "output_lengths", "attn_prior")},
        len_x=batch["input_lengths"].float(),
        pitch=None if batch["f0"] is None else batch["f0"][:, None],
        energy=batch["energy_avg"],
        speaker=batch["speaker_ids"],
        audiopaths=paths,
    )


def plain(batch: Any) -> Any:
    """Return a batch as the trainer gets it: a dict is no longer marked."""
    return dict(batch) if isinstance(batch, Batch) else batch


def _keep_whole(batches: list[Any], **_: Any) -> Any:
    """Make a forgotten `batch_size=None` harmless: DataLoader's default of 1 would add an axis to every tensor."""
    if len(batches) > 1:
        raise SettingsError(
            f"The DataLoader tried to stack {len(batches)} batches, but a TTSDataset yields whole batches. "
            "Give batch_size to the TTSDataset, and batch_size=None to the DataLoader."
        )
    return plain(batches[0])


default_collate_fn_map[Batch] = default_collate_fn_map[FastPitchBatch] = _keep_whole
