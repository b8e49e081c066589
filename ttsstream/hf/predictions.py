"""Cuts a batch's outputs into those of its utterances, and stacks those of all ranks."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from ttsstream.errors import SettingsError
from ttsstream.hf.inputs import IGNORED, is_packed


def split_by_utterance(outputs: Any, batch: Mapping[str, Any]) -> list[tuple[int, Any]]:
    """Return the `idx` of each utterance in the batch, and its part of the nested tensors as NumPy arrays.

    The outputs of a padded batch have no rows for its fillers.
    """
    if is_packed(batch):
        owners, numbers = batch["sequence_ids"].cpu().numpy(), batch["idx"].tolist()
        arrays = _to_numpy(outputs, owners.shape)
        return [(idx, _take(arrays, owners == place)) for place, idx in enumerate(numbers)]
    numbers = batch["idx"][batch["valid"]].tolist()
    arrays = _to_numpy(outputs, (len(numbers),))
    return [(idx, _take(arrays, row)) for row, idx in enumerate(numbers)]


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


def _to_numpy(value: Any, leading_axes: tuple[int, ...]) -> Any:
    if value is None:
        return None
    if isinstance(value, Mapping):
        return {name: _to_numpy(each, leading_axes) for name, each in value.items()}
    if isinstance(value, tuple | list):
        return tuple(_to_numpy(each, leading_axes) for each in value)
    if not isinstance(value, Tensor) or value.shape[: len(leading_axes)] != leading_axes:
        found = f"the shape {list(value.shape)}" if isinstance(value, Tensor) else f"the type {type(value).__name__}"
        raise SettingsError(
            f"A prediction has {found}, so it cannot be divided among the utterances. Its shape must start with "
            f"{list(leading_axes)}. Name that output in ignore_keys, or drop it in preprocess_logits_for_metrics."
        )
    is_half = value.is_floating_point() and value.dtype.itemsize < 4  # NumPy has no bfloat16
    return (value.float() if is_half else value).cpu().numpy()


def _take(arrays: Any, place: Any) -> Any:
    if isinstance(arrays, dict):
        return {name: _take(each, place) for name, each in arrays.items()}
    if isinstance(arrays, tuple):
        return tuple(_take(each, place) for each in arrays)
    return None if arrays is None else arrays[place]
