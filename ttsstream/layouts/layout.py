"""A batch as each trainer expects it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.utils.data._utils.collate import default_collate_fn_map

from ttsstream.errors import SettingsError, suggest
from ttsstream.features.utterance import Utterance, Values
from ttsstream.format.sample import checksum
from ttsstream.recipe.model import Recipe
from ttsstream.runtime.collate import pad, pad_extras

LAYOUTS = ("radmmm", "fastpitch", "nemo")
OPTIONAL = ("attn_prior", "f0", "voiced_mask", "p_voiced", "energy_avg")  # None when the recipe turns them off


class Batch(dict[str, Any]):
    """A dict whose type tells a DataLoader that it is a whole batch already."""


class Paths(list[str]):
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
    audiopaths: Paths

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
    few_shapes: bool = False

    def __post_init__(self) -> None:
        if self.name not in LAYOUTS:
            raise SettingsError(f"layout is {self.name!r}. {suggest(str(self.name), LAYOUTS)}")

    @property
    def has_audio(self) -> bool:
        return self.name == "nemo" or self.recipe.batch.audio

    @cached_property
    def fingerprint(self) -> str:
        """Equal for two datasets whose raw batches are finished in the same way. Noise travels with each row."""
        recipe = self.recipe
        sections = recipe.mel.model_copy(update={"noise": 0}), recipe.f0, recipe.energy, recipe.prior
        settings = self.name, self.has_audio, self.text_pad, recipe.audio.sample_rate, *map(dict, sections)
        return f"{checksum(repr(settings).encode()):016x}"

    def pack(
        self,
        utterances: Sequence[Utterance],
        values_of: Callable[[Utterance], Values],
        valid: Sequence[bool],
        frames: int,
        tokens: int,
    ) -> Batch:
        """Sort by token count, longest first, and pad to these lengths."""
        order = sorted(range(len(utterances)), key=lambda i: -len(utterances[i].tokens))
        rows = [utterances[i] for i in order]
        # The audio's padded length gives `frames` frames too, for models that make their own mel from it.
        longest = max(len(row.audio) for row in rows)
        tight = self.recipe.frames(longest) == frames and not self.few_shapes
        samples = longest if tight else frames * self.recipe.mel.hop_length - 1
        more = pad_extras(rows) | {"keys": [row.key for row in rows], "valid": torch.tensor([valid[i] for i in order])}
        notes = {"_more": list(more), "_made_for": self.fingerprint}
        return Batch(pad(rows, values_of, frames, tokens, samples) | more | notes)

    def arrange(self, packed: dict[str, Any]) -> Any:
        """Give a packed batch of features the trainer's form, on whichever device it is."""
        batch = dict.fromkeys(OPTIONAL) | packed
        more = {name: batch[name] for name in packed["_more"]}
        if self.name == "fastpitch":
            return _fastpitch(batch, more)
        if self.name == "nemo":
            return Batch(self._nemo(batch) | more)
        return Batch({name: value for name, value in batch.items() if not name.startswith("_")})

    def _nemo(self, batch: dict[str, Any]) -> dict[str, Any]:
        text = batch["text"]
        is_padding = torch.arange(text.shape[1], device=text.device) >= batch["input_lengths"][:, None]
        paths = [Path(path.replace("\\", "/")) for path in batch["audiopaths"]]
        tensors = {
            "audio": batch["audio"][:, 0],
            "audio_lens": batch["audio_lengths"].int(),
            "text": text.masked_fill(is_padding, self.text_pad).int(),
            "text_lens": batch["input_lengths"].int(),
            "speaker_id": batch["speaker_ids"].int(),
            "pitch": batch["f0"],
            "voiced_mask": None if batch["f0"] is None else batch["voiced_mask"].bool(),
            "energy": batch["energy_avg"],
            "align_prior_matrix": batch["attn_prior"],
        }
        return {name: tensor for name, tensor in tensors.items() if tensor is not None} | {
            "dataset_names": batch["_corpus"],
            "audio_filepaths": [path.relative_to(path.anchor) for path in paths],
        }


def _fastpitch(batch: dict[str, Any], more: dict[str, Any]) -> FastPitchBatch:
    paths = Paths(batch["audiopaths"])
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
