"""Pads utterances into RAD-MMM's batch, from which the other layouts are taken."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ttsstream.batch.utterance import Utterance
from ttsstream.errors import DataError
from ttsstream.plan.sizing import round_up

OPTIONAL = ("attn_prior", "f0", "voiced_mask", "p_voiced", "energy_avg")  # None when the recipe turns them off
EXTRA_TYPES = {"b": np.bool_, "i": np.int64, "u": np.int64, "f": np.float32}


def pad(rows: Sequence[Utterance], frames: int, tokens: int, samples: int | None) -> dict[str, Any]:
    """Pad with zeros on the right. The audio is left out unless `samples` gives its length."""
    first = rows[0]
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
    if samples:
        float_shapes["audio"], integers["audio_lengths"] = (1, samples), [len(row.audio) for row in rows]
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
        if samples:
            arrays["audio"][i, 0, : len(row.audio)] = row.audio
    return dict(
        dict.fromkeys(OPTIONAL) | tensors,
        text_raw=[row.text_raw for row in rows],
        language=[row.language for row in rows],
        audiopaths=[row.audiopath for row in rows],
    )


def pad_extras(rows: Sequence[Utterance]) -> dict[str, Any]:
    """Return the user's columns: text as lists, and arrays padded on every axis, with each row's own shape."""
    extras: dict[str, Any] = {}
    for name in sorted({name for row in rows for name in row.extras}):
        values: list[Any] = [row.extras.get(name) for row in rows]
        kinds = ["text" if isinstance(v, str) else "nothing" if v is None else f"{v.ndim} axes" for v in values]
        if other := next((i for i, kind in enumerate(kinds) if kind != kinds[0]), None):
            raise DataError(
                f"The column {name} has {kinds[0]} for {rows[0].key} but {kinds[other]} for {rows[other].key}. "
                "Give it the same kind of value in every row."
            )
        if kinds[0] == "text":
            extras[name] = values
            continue
        shapes = np.array([value.shape for value in values], np.int64)
        padded = np.zeros((len(rows), *shapes.max(axis=0)), EXTRA_TYPES[np.result_type(*values).kind])
        for i, value in enumerate(values):
            corner: Any = (i, *map(slice, value.shape))
            padded[corner] = value
        extras |= {name: torch.from_numpy(padded), f"{name}_shape": torch.from_numpy(shapes)}
    return extras


def _zeros(rows: int, shapes: dict[str, tuple[int, ...]], dtype: type[np.generic]) -> dict[str, torch.Tensor]:
    """Return tensors that are views of one buffer: a worker pays for each buffer that it sends."""
    sizes = {name: rows * math.prod(shape) for name, shape in shapes.items()}
    room = [round_up(size, 16) for size in sizes.values()]  # keeps every tensor aligned
    parts = torch.from_numpy(np.zeros(sum(room), dtype)).split(room)
    return {name: part[: sizes[name]].view(rows, *shapes[name]) for name, part in zip(shapes, parts, strict=True)}
