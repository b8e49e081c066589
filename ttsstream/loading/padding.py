"""Pads rows of values into tensors."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, chain
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ttsstream.errors import DataError, SettingsError
from ttsstream.features.feature import Axis
from ttsstream.format.columns import batch_type
from ttsstream.loading.buffers import new_buffer
from ttsstream.plan.sizing import round_up

Values = dict[str, Any]  # one row's, under the batch's names
Lengths = dict[Axis, int]
USERS = "_users"  # among a row's values: its columns and the user's features
Form = tuple[np.dtype[Any], tuple[int, ...]]
NUMBER_TYPES = {bool: np.bool_, int: np.int64, float: np.float32}


def pad(
    rows: Iterable[Values], count: int, last_axes: Mapping[str, tuple[int, ...]], pads: Mapping[str, float]
) -> dict[str, Any]:
    """Collate `count` rows: arrays and numbers become tensors, and all else lists.

    An array's last axes are padded on the right, to the sizes in `last_axes` and with the value in `pads`. Each row's
    arrays are copied as it comes, while they are in the CPU's cache.
    """
    rows = iter(rows)
    first = next(rows)
    forms = {name: _form(value, last_axes.get(name, ())) for name, value in first.items()}
    tensors, views = _allocate(count, forms)  # a view is a tensor's memory as a NumPy array
    array_names = [name for name, value in first.items() if isinstance(value, np.ndarray)]
    pad_values = {name: checked_pad(name, pads, views[name].dtype) for name in array_names}
    lists: dict[str, list[Any]] = {name: [] for name in first if name not in pad_values}

    for row, values in enumerate(chain([first], rows)):
        for name, pad_value in pad_values.items():
            _fill(views[name][row], values.pop(name), pad_value)  # popped, so that its memory serves the next row
        for name, listed in lists.items():
            listed.append(values[name])

    for name in lists.keys() & tensors.keys():  # the numbers
        views[name][:] = lists[name]
    return lists | tensors


def pad_every_axis(rows: Sequence[Values], keys: Sequence[str], pads: Mapping[str, float]) -> dict[str, Any]:
    """Return a user's columns and features: text as lists, and arrays padded, with each row's own shape."""
    batch: dict[str, Any] = {}
    for name in sorted({name for row in rows for name in row}):
        values: list[Any] = [row.get(name) for row in rows]
        kinds = list(map(_describe_kind, values))
        if other := next((i for i, kind in enumerate(kinds) if kind != kinds[0]), None):
            raise DataError(
                f"The column or feature {name} has {kinds[0]} for {keys[0]} but {kinds[other]} for {keys[other]}. "
                "Give it the same kind of value in every row."
            )
        if kinds[0] == "text":
            batch[name] = values
            continue
        shapes = np.array([value.shape for value in values], np.int64)
        dtype = batch_type(np.result_type(*{value.dtype for value in values}))
        padded = np.full((len(rows), *shapes.max(axis=0)), checked_pad(name, pads, dtype), dtype)
        for i, value in enumerate(values):
            corner: Any = (i, *map(slice, value.shape))
            padded[corner] = value
        batch |= {name: torch.from_numpy(padded), f"{name}_shape": torch.from_numpy(shapes)}
    return batch


def checked_pad(name: str, pads: Mapping[str, float], dtype: np.dtype[Any]) -> float:
    """Return the padding value of a key, or refuse one that its type cannot hold."""
    value = pads.get(name, 0)
    if (dtype.kind == "b" and value not in (0, 1)) or (dtype.kind in "iu" and value != int(value)):
        raise SettingsError(f"batch.pad gives {name} the value {value:g}, which its type, {dtype}, cannot hold.")
    return value


def _describe_kind(value: Any) -> str:
    if value is None:
        return "nothing"
    return "text" if isinstance(value, str) else f"{value.ndim} axes"


def _form(value: Any, last_axes: tuple[int, ...]) -> Form | None:
    """Return the type and the padded shape of one row. What is no array or number has none, and stays in a list."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape[: value.ndim - len(last_axes)] + last_axes
    return (np.dtype(NUMBER_TYPES[type(value)]), ()) if type(value) in NUMBER_TYPES else None


def _fill(room: NDArray[Any], value: NDArray[Any], pad: float) -> None:
    """Copy a value with one or two axes into its row, and pad the rest. Each place is written once."""
    length = value.shape[-1]
    if value.ndim == 2 and len(value) < len(room):
        room[len(value) :] = pad
        room = room[: len(value)]
    room[..., :length] = value
    room[..., length:] = pad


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
