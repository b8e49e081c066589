"""Pads rows of values into tensors."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from ttsstream.errors import DataError, SettingsError
from ttsstream.features.feature import Axis
from ttsstream.format.columns import batch_type, describe_axes
from ttsstream.loading.buffers import new_tensors
from ttsstream.plan.options import round_up

Values = dict[str, Any]  # one row's, under the batch's names
Lengths = dict[Axis, int]
RowLengths = dict[Axis, list[int]]  # those of each row
Form = tuple[np.dtype[Any], tuple[int, ...]]
IGNORED = -100  # the label that torch's cross entropy leaves out
LABELS = ("labels", "shift_labels")  # padded with 0, they would teach a model the token 0
NUMBER_TYPES = {bool: np.bool_, int: np.int64, float: np.float32}


class ArrayWidth(NamedTuple):
    """What `Shapes` pads one axis of a user's array to."""

    axis: int
    least: int
    multiple: int


ArrayWidths = Mapping[str, ArrayWidth]  # by column
NO_WIDTHS: ArrayWidths = MappingProxyType({})


class Padding:
    """The tensors of one batch, while they are filled. Arrays and numbers become tensors, and all else lists.

    An array's last axes are padded on the right, to the sizes in `last_axes` and with the value in `pads`.

    Args:
        values: Every row's value, for each key that has been computed.
        examples: One row's value, for each key that `fill_row` will be given.
    """

    def __init__(
        self,
        values: Mapping[str, list[Any]],
        examples: Values,
        last_axes: Mapping[str, tuple[int, ...]],
        pads: Mapping[str, float],
    ) -> None:
        forms = {name: _form(rows, last_axes.get(name, ())) for name, rows in values.items()}
        forms |= {name: _form([example], last_axes.get(name, ())) for name, example in examples.items()}
        tensors, self._views = _allocate(len(values["valid"]), forms)  # a view is a tensor's memory as a NumPy array
        self.batch: dict[str, Any] = {name: rows for name, rows in values.items() if name not in tensors} | tensors
        self._pads = {name: checked_pad(name, pads, view.dtype) for name, view in self._views.items() if view.ndim > 1}
        for name in values.keys() & tensors.keys():
            if name in self._pads:
                _fill_rows(self._views[name], values[name], self._pads[name])
            else:  # numbers
                self._views[name][:] = values[name]

    def rooms_of(self, row: int, names: Iterable[str]) -> dict[str, NDArray[Any]]:
        """Return the memory of a row, in which its arrays may be made, so that `fill_row` has nothing to copy."""
        return {name: self._views[name][row] for name in names}

    def fill_row(self, row: int, arrays: Mapping[str, NDArray[Any]]) -> None:
        for name, array in arrays.items():
            _fill(self._views[name][row], array, self._pads[name])


def pad_every_axis(
    columns: Mapping[str, list[Any]], keys: Sequence[str], pads: Mapping[str, float], widths: ArrayWidths = NO_WIDTHS
) -> dict[str, Any]:
    """Return a user's columns and features: text as lists, and arrays padded, with each row's own shape."""
    batch: dict[str, Any] = {}
    for name, values in sorted(columns.items()):
        own_shapes = [getattr(value, "shape", None) for value in values]
        if None in own_shapes or len(set(map(len, own_shapes))) > 1:  # type: ignore[arg-type]
            _check_same_kind(name, values, keys)
            batch[name] = values  # text
            continue
        shapes = np.array(own_shapes, np.int64)
        dtype = batch_type(np.result_type(*{value.dtype for value in values}))
        sizes = shapes.max(axis=0)
        if width := widths.get(name):
            sizes[width.axis] = round_up(max(sizes[width.axis], width.least), width.multiple)
        padded = np.empty((len(values), *sizes), dtype)
        _fill_rows(padded, values, checked_pad(name, pads, dtype))
        batch |= {name: torch.from_numpy(padded), f"{name}_shape": torch.from_numpy(shapes)}
    return batch


def join_rows(parts: Sequence[Mapping[Any, list[Any]]]) -> dict[Any, list[Any]]:
    """Join the values of single rows by name, with None where a row lacks it."""
    return {name: [part.get(name, [None])[0] for part in parts] for name in dict.fromkeys(chain.from_iterable(parts))}


def checked_pad(name: str, pads: Mapping[str, float], dtype: np.dtype[Any]) -> float:
    """Return the padding value of a key, or refuse one that its type cannot hold."""
    value = pads.get(name, IGNORED if name in LABELS and dtype.kind == "i" else 0)
    if (dtype.kind == "b" and value not in (0, 1)) or (dtype.kind in "iu" and value != int(value)):
        raise SettingsError(f"batch.pad gives {name} the value {value:g}, which its type, {dtype}, cannot hold.")
    return value


def _check_same_kind(name: str, values: Sequence[Any], keys: Sequence[str]) -> None:
    kinds = list(map(_describe_kind, values))
    if other := next((i for i, kind in enumerate(kinds) if kind != kinds[0]), None):
        raise DataError(
            f"The column or feature {name} has {kinds[0]} for {keys[0]} but {kinds[other]} for {keys[other]}. "
            "Give it the same kind of value in every row."
        )


def _describe_kind(value: Any) -> str:
    if value is None:
        return "nothing"
    return "text" if isinstance(value, str) else describe_axes(value.ndim)


def _form(values: Sequence[Any], last_axes: tuple[int, ...]) -> Form | None:
    """Return the type and the padded shape of one row. What is no array or number has none, and stays in a list."""
    first = values[0]
    if isinstance(first, np.ndarray):
        dtype = np.result_type(*{value.dtype for value in values})  # raw audio may be int16 in only some rows
        return dtype, first.shape[: first.ndim - len(last_axes)] + last_axes
    return (np.dtype(NUMBER_TYPES[type(first)]), ()) if type(first) in NUMBER_TYPES else None


def _fill_rows(rooms: NDArray[Any], values: Sequence[NDArray[Any]], pad: float) -> None:
    """Copy each value into its row of [rows, ...], and pad the rest."""
    if rooms.ndim == 1:
        rooms[:] = values
        return
    # Lengths are alike, so it is quickest to pad all rows at once from where the shortest ends, and then to copy.
    shapes = [value.shape for value in values]
    shortest = tuple(map(min, zip(*shapes, strict=True)))
    for axis, size in enumerate(shortest, 1):
        if size < rooms.shape[axis]:
            rooms.swapaxes(0, axis)[size:] = pad
    only_last_varies = shortest[:-1] == rooms.shape[1:-1]
    for row, (value, shape) in enumerate(zip(values, shapes, strict=True)):
        corner: Any = (row, ..., slice(shape[-1])) if only_last_varies else (row, *map(slice, shape))
        rooms[corner] = value


def _fill(room: NDArray[Any], value: NDArray[Any], pad: float) -> None:
    """Copy a value with one or two axes into its row, and pad the rest. NumPy copies nothing that is there already."""
    length = value.shape[-1]
    if value.ndim == 2 and len(value) < len(room):
        room[len(value) :] = pad
        room = room[: len(value)]
    room[..., :length] = value
    room[..., length:] = pad


def _allocate(rows: int, forms: dict[str, Form | None]) -> tuple[dict[str, torch.Tensor], dict[str, NDArray[Any]]]:
    """Return tensors of these forms, and arrays to fill them by."""
    shapes_by_type: dict[np.dtype[Any], dict[str, tuple[int, ...]]] = defaultdict(dict)
    for name, form in forms.items():
        if form:
            shapes_by_type[form[0]][name] = (rows, *form[1])
    tensors, arrays = {}, {}
    for dtype, shapes in shapes_by_type.items():
        for name, pair in zip(shapes, new_tensors(list(shapes.values()), dtype), strict=True):
            tensors[name], arrays[name] = pair
    return tensors, arrays
