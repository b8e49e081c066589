"""The dict of NeMo's TextToSpeechDataset. Its models make their own mel from the audio."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch import Tensor

from ttsstream.layouts.layout import Layout, WholeBatch, other_fields


def _relative(listed: list[str]) -> list[Path]:
    paths = (Path(path.replace("\\", "/")) for path in listed)
    return [path.relative_to(path.anchor) for path in paths]


def _same(value: Any) -> Any:
    return value


KEYS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "audio": ("audio", lambda audio: audio[:, 0]),
    "audio_lens": ("audio_lengths", Tensor.int),
    "text": ("text", Tensor.int),
    "text_lens": ("input_lengths", Tensor.int),
    "speaker_id": ("speaker_ids", Tensor.int),
    "pitch": ("f0", _same),
    "voiced_mask": ("voiced_mask", Tensor.bool),
    "energy": ("energy_avg", _same),
    "align_prior_matrix": ("attn_prior", _same),
    "dataset_names": ("_corpus", _same),
    "audio_filepaths": ("audiopaths", _relative),
}
FIELDS = (*(ours for ours, _ in KEYS.values()), "output_lengths", "idx")


def _arrange(batch: dict[str, Any]) -> WholeBatch:
    arranged = {key: change(batch[ours]) for key, (ours, change) in KEYS.items() if batch.get(ours) is not None}
    return WholeBatch(arranged | other_fields(batch, FIELDS))


LAYOUT = Layout("nemo", FIELDS, _arrange, own_names=KEYS, uses_tokenizers_pad=True, aligns=True)
