"""Pads utterances into RAD-MMM's batch."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data._utils.collate import default_collate_fn_map

from ttsstream.batch.utterance import Utterance
from ttsstream.errors import SettingsError
from ttsstream.plan.sizing import round_up


class Batch(dict[str, Any]):
    """A dict whose type tells a DataLoader that it is a whole batch already."""


def _keep_whole(batches: list[Batch], **_: Any) -> dict[str, Any]:
    """Make a forgotten `batch_size=None` harmless: DataLoader's default of 1 would add an axis to every tensor."""
    if len(batches) > 1:
        raise SettingsError(
            f"The DataLoader tried to stack {len(batches)} batches, but a TTSDataset yields whole batches. "
            "Give batch_size to the TTSDataset, and batch_size=None to the DataLoader."
        )
    return dict(batches[0])


default_collate_fn_map[Batch] = _keep_whole


def collate(utterances: Sequence[Utterance], valid: int, frames: int, tokens: int) -> Batch:
    """Sort by token count, longest first, and pad with zeros. The utterances after the first `valid` are fillers."""
    order = sorted(range(len(utterances)), key=lambda i: -len(utterances[i].tokens))
    rows, first = [utterances[i] for i in order], utterances[0]
    integers = {
        "input_lengths": [len(row.tokens) for row in rows],
        "output_lengths": [row.mel.shape[1] for row in rows],
        "speaker_ids": [row.speaker_id for row in rows],
        "accent_ids": [row.accent_id for row in rows],
        "idx": [row.idx for row in rows],
    }
    float_shapes: dict[str, tuple[int, ...]] = {"mel": (len(first.mel), frames)}
    float_shapes |= dict.fromkeys(first.contours, (frames,)) | dict.fromkeys(first.statistics, ())
    if first.prior is not None:
        float_shapes["attn_prior"] = (frames, tokens)
    tensors = _zeros(len(rows), float_shapes, np.float32)
    tensors |= _zeros(len(rows), {"text": (tokens,)} | dict.fromkeys(integers, ()), np.int64)

    arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
    for name, values in integers.items():
        arrays[name][:] = values
    for name in first.statistics:
        arrays[name][:] = [row.statistics[name] for row in rows]
    for i, row in enumerate(rows):
        length = row.mel.shape[1]
        arrays["text"][i, : len(row.tokens)] = row.tokens
        arrays["mel"][i, :, :length] = row.mel
        for name, contour in row.contours.items():
            arrays[name][i, :length] = contour
        if row.prior is not None:
            arrays["attn_prior"][i, :length, : len(row.tokens)] = row.prior
    return Batch(
        {"attn_prior": None} | tensors,
        valid=torch.tensor([i < valid for i in order]),
        keys=[row.key for row in rows],
        text_raw=[row.text_raw for row in rows],
        language=[row.language for row in rows],
        audiopaths=[row.audiopath for row in rows],
    )


def _zeros(rows: int, shapes: dict[str, tuple[int, ...]], dtype: type[np.generic]) -> dict[str, torch.Tensor]:
    """Return tensors that are views of one buffer: a worker pays for each buffer that it sends."""
    sizes = {name: rows * math.prod(shape) for name, shape in shapes.items()}
    room = [round_up(size, 16) for size in sizes.values()]  # keeps every tensor aligned
    parts = torch.from_numpy(np.zeros(sum(room), dtype)).split(room)
    return {name: part[: sizes[name]].view(rows, *shapes[name]) for name, part in zip(shapes, parts, strict=True)}
