"""Cuts a batch's outputs into those of its utterances, and stacks those of all ranks."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from ttsstream.errors import SettingsError, counted
from ttsstream.hf.inputs import find_time_axis, is_packed
from ttsstream.loading.padding import IGNORED


def split_by_utterance(outputs: Any, batch: Mapping[str, Any]) -> list[tuple[int, Any]]:
    """Return the `idx` of each utterance in the batch, and its part of the nested tensors as NumPy arrays.

    The outputs of a padded batch have no rows for its fillers.
    """
    if is_packed(batch):
        owners = batch["sequence_ids"]
        return [
            (idx, _map(outputs, partial(_cut_sequence, owners=owners, place=place)))
            for place, idx in enumerate(batch["idx"].tolist())
        ]
    numbers = batch["idx"][batch["valid"]].tolist()
    return [(idx, _map(outputs, partial(_cut_row, rows=len(numbers), row=row))) for row, idx in enumerate(numbers)]


def stack_utterances(parts: Sequence[Any], *, pad: bool) -> Any:
    """Return the utterances' parts as arrays that are padded with -100, or without `pad` as a list of batches of 1."""
    if not pad and parts[0] is not None:
        return [stack_utterances([part], pad=True) for part in parts]
    first = parts[0]
    if first is None:
        return None
    if isinstance(first, dict):
        return {name: stack_utterances([part[name] for part in parts], pad=True) for name in first}
    if isinstance(first, tuple):
        return tuple(stack_utterances(column, pad=True) for column in zip(*parts, strict=True))
    shape = [max(sizes) for sizes in zip(*(part.shape for part in parts), strict=True)]
    stacked = np.full((len(parts), *shape), IGNORED, np.promote_types(first.dtype, np.int8))
    for row, part in enumerate(parts):
        corner: tuple[Any, ...] = (row, *map(slice, part.shape))
        stacked[corner] = part
    return stacked


def _map(value: Any, cut: Callable[[Any], Tensor]) -> Any:
    if value is None:
        return None
    if isinstance(value, Mapping):
        return {name: _map(each, cut) for name, each in value.items()}
    if isinstance(value, tuple | list):
        return tuple(_map(each, cut) for each in value)
    part = cut(value)
    is_half = part.is_floating_point() and part.dtype.itemsize < 4  # NumPy has no bfloat16
    return (part.float() if is_half else part).cpu().numpy().copy()  # a view would keep the batch alive


def _cut_row(value: Any, rows: int, row: int) -> Tensor:
    if not isinstance(value, Tensor) or value.shape[:1] != (rows,):
        raise _cannot_divide(value, counted(rows, "row"))
    return value[row]


def _cut_sequence(value: Any, owners: Tensor, place: int) -> Tensor:
    axis = find_time_axis(value, owners.shape)
    if axis is None:
        raise _cannot_divide(value, f"{counted(len(owners), 'row')} and an axis of {owners.shape[1]} tokens")
    packs, times = (owners == place).nonzero(as_tuple=True)
    part: Tensor = value[int(packs[0])].narrow(axis - 1, int(times[0]), len(times))
    return part


def _cannot_divide(value: Any, expected: str) -> SettingsError:
    found = f"the shape {list(value.shape)}" if isinstance(value, Tensor) else f"the type {type(value).__name__}"
    return SettingsError(
        f"A prediction has {found}, so it cannot be divided among the utterances. It must be a tensor with {expected}. "
        "Name that output in ignore_keys, or drop it in preprocess_logits_for_metrics."
    )
