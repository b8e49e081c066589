"""The length of a row without audio. The index counts it in samples, as if the row had audio at the recipe's rate."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ttsstream.errors import InvalidRow, SettingsError
from ttsstream.format.columns import Column
from ttsstream.format.records import MAX_SAMPLES
from ttsstream.writing import Recipe
from ttsstream_shard.corpus.rows import Row


def find_seconds(row: Row, values: Mapping[str, Any], rates: Mapping[str, float], *, is_stored: bool) -> float:
    """Return the duration that a dataset has stored, or else that of the finest frames, or else the listed one."""
    known = row.origin.clips.seconds(row)
    if rates and not (is_stored and known):
        name = max(sorted(rates), key=rates.__getitem__)
        if not np.ndim(values[name]) or not values[name].shape[-1]:
            raise InvalidRow("too short", f"its {name} has no frames. Remove the row.")
        return float(values[name].shape[-1] / rates[name])
    if not known:
        raise InvalidRow(
            "no duration",
            f"{row.audio} has no duration, and other rows have one. List it, or declare an array's --frame-rate.",
        )
    return known


def count_samples(row: Row, values: Mapping[str, Any], seconds: float | None, recipe: Recipe) -> int:
    """Return a row's length for the index, which gives at least one frame.

    In a dataset without durations, `seconds` is None. A row then gets as many frames as its longest array has entries
    on the last axis, so that batches are still of similar lengths.
    """
    if seconds is None:
        entries = [value.shape[-1] for value in values.values() if np.ndim(value)]
        samples = recipe.mel.most_samples(max([1, *entries]))
    else:
        samples = max(round(seconds * recipe.audio.sample_rate), recipe.mel.hop_length)
    if samples >= MAX_SAMPLES:
        raise InvalidRow(
            "too long", f"{row.audio} is longer than an index can hold. Check its duration, or cut it into sentences."
        )
    return samples


def check_time_is_last(columns: Mapping[str, Column]) -> None:
    """Refuse an array whose time seems to be on another axis. Without audio, no clip's length could show that."""
    for name, column in columns.items():
        if column.frame_rate and None in column.shape and column.shape[-1] is not None:
            raise SettingsError(
                f"The last axis of {name} has the size {column.shape[-1]} in every row, while another axis varies, so "
                "nothing was published. Time must be the last axis, so transpose the arrays."
            )
