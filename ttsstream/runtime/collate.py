"""Pads utterances into RAD-MMM's batch, from which the other layouts are taken."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ttsstream.errors import DataError
from ttsstream.features.utterance import Utterance, Values
from ttsstream.plan.sizing import round_up
from ttsstream.runtime.buffers import new_buffer

Form = tuple[np.dtype[Any], tuple[int, ...]]
NUMBER_TYPES = {int: np.int64, float: np.float32}
EXTRA_TYPES = {"b": np.bool_, "i": np.int64, "u": np.int64, "f": np.float32}


def pad(
    rows: Sequence[Utterance], values_of: Callable[[Utterance], Values], frames: int, tokens: int, samples: int
) -> dict[str, Any]:
    """Pad with zeros on the right. Each row's values are made in turn, and copied while they are in the CPU's cache."""
    last_axes = {"text": (tokens,), "attn_prior": (frames, tokens), "audio": (samples,)}  # the others end in frames
    singles: list[Values] = [_common(row) for row in rows]
    for i, row in enumerate(rows):
        values = values_of(row) | {"text": row.tokens}
        if i == 0:
            forms = {
                name: _form(value, last_axes.get(name, (frames,))) for name, value in (values | singles[0]).items()
            }
            tensors, arrays = _allocate(len(rows), forms)
        for name in [name for name, value in values.items() if isinstance(value, np.ndarray)]:
            _fill(arrays[name][i], values.pop(name))
        singles[i] |= values
    columns = {name: [single[name] for single in singles] for name in singles[0]}
    for name in columns.keys() & tensors.keys():
        arrays[name][:] = columns[name]
    return columns | tensors


def _common(row: Utterance) -> Values:
    return row.statistics | {
        "input_lengths": len(row.tokens),
        "output_lengths": row.frames,
        "speaker_ids": row.speaker_id,
        "accent_ids": row.accent_id,
        "idx": row.idx,
        "text_raw": row.text_raw,
        "language": row.language,
        "audiopaths": row.audiopath,
        "_corpus": row.corpus,
    }


def _form(value: Any, last_axes: tuple[int, ...]) -> Form | None:
    """Return the type and the padded shape of one row. What is no array or number has none, and stays in a list."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape[: -len(last_axes)] + last_axes
    return (np.dtype(NUMBER_TYPES[type(value)]), ()) if type(value) in NUMBER_TYPES else None


def _fill(room: NDArray[Any], value: NDArray[Any]) -> None:
    """Write each place once, for a value with one or two axes."""
    if value.ndim == 2:
        room[len(value) :], room = 0, room[: len(value)]
    room[..., : value.shape[-1]], room[..., value.shape[-1] :] = value, 0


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


def _allocate(rows: int, forms: dict[str, Form | None]) -> tuple[dict[str, torch.Tensor], dict[str, NDArray[Any]]]:
    """Return tensors, and arrays to fill them by. Those of a type share a buffer: a worker pays for each it sends."""
    tensors, arrays = {}, {}
    for dtype in dict.fromkeys(form[0] for form in forms.values() if form):
        shapes = {name: (rows, *form[1]) for name, form in forms.items() if form and form[0] == dtype}
        starts = [0, *accumulate(round_up(math.prod(shape), 32) for shape in shapes.values())]  # keeps them aligned
        tensor, array = new_buffer(starts[-1], dtype)
        for (name, shape), start in zip(shapes.items(), starts, strict=False):
            place = slice(start, start + math.prod(shape))
            tensors[name], arrays[name] = tensor[place].view(shape), array[place].reshape(shape)
    return tensors, arrays
