"""Reads the columns that `reference.by` and `reference.from` name, as a number for each utterance."""

import shlex
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ttsstream.data.mix import Mix
from ttsstream.data.snapshot import Snapshot
from ttsstream.errors import SettingsError, suggest
from ttsstream.format.records import LABELS, LARGEST_EXACT_INTEGER, Index
from ttsstream.plan.references import ByIdx

RECORDING = "audio"  # the path as listed, which the segments of a recording share


def read_groups(mix: Mix, index: Index, names: Sequence[str]) -> ByIdx:
    """Number the groups of the whole index's utterances that agree in all these columns."""
    groups = np.zeros(len(index), np.int64)
    for name in names:
        if name in LABELS and name not in mix.user_columns:
            groups = _combine(groups, index[name])
        else:  # two corpora's "session 1" are two sessions
            groups = _combine(_combine(groups, index["corpus"]), _number_values(mix, name)[index["idx"]])
    by_idx = np.zeros(mix.first_idx[-1], np.int32)
    by_idx[index["idx"]] = groups
    return by_idx


def read_chosen(mix: Mix, name: str) -> ByIdx:
    """Return the idx of the utterance that each one names in a text column, within its own dataset, or -1."""
    chosen = np.full(mix.first_idx[-1], -1, np.int32)
    for member, first in zip(mix.members, mix.first_idx, strict=False):
        idx, values = _read_values(member, name, "reference.from", ["text"])
        catalog = member.catalog("idx", "key", "audio")
        names = pc.utf8_trim_whitespace(values)
        paths = pc.value_counts(catalog["audio"])
        is_ambiguous = pc.is_in(names, paths.field("values").filter(pc.greater(paths.field("counts"), 1)))
        by_path = pc.if_else(is_ambiguous, None, pc.index_in(names, catalog["audio"]))
        found = catalog["idx"].take(pc.coalesce(pc.index_in(names, catalog["key"]), by_path))
        chosen[idx + first] = pc.add(found, first).fill_null(-1).to_numpy()
    return chosen


def _number_values(mix: Mix, name: str) -> NDArray[np.int64]:
    """Number each idx by its value within its dataset. An utterance without a value gets a number of its own."""
    numbers = np.arange(mix.first_idx[-1])
    for member, first in zip(mix.members, mix.first_idx, strict=False):
        if name == RECORDING:
            catalog = member.catalog("idx", "audio")
            idx, values = catalog["idx"].to_numpy(), catalog["audio"].cast(pa.large_string()).combine_chunks()
        else:
            idx, values = _read_values(member, name, "reference.by", ["text", "number"])
        if pa.types.is_large_string(values.type):
            values = pc.if_else(pc.equal(values, ""), None, values)
        known = values.is_valid().to_numpy(zero_copy_only=False)
        firsts = pc.index_in(values.filter(known), values).to_numpy()  # the first utterance with each one's value
        numbers[idx[known] + first] = idx[firsts] + first
    return numbers


def _read_values(member: Snapshot, name: str, setting: str, kinds: list[str]) -> tuple[NDArray[np.int32], pa.Array]:
    """Return the idx of the utterances that have a value in a column of one of these kinds, and the values."""
    choices = [each for each, column in member.stored.user_columns.items() if column.kind in kinds]
    if name not in choices:
        fix = (
            suggest(name, choices)
            if choices
            else f"Convert with --columns {shlex.quote(name + ':text')}, or derive it."
        )
        raise SettingsError(f"{setting} names {name!r}, which is no {' or '.join(kinds)} of {member.url}. {fix}")
    if not member.has_values(name):
        raise SettingsError(
            f"{setting} names {name!r}, whose values lie only in the samples of {member.url}. Derive a column that "
            "returns them, or convert the dataset again."
        )
    column, (idx, values) = member.columns[name], member.column_values(name)
    if column.kind == "text":
        return idx, pa.array(values, pa.large_string())
    if not column.is_derived and (np.abs(values) >= LARGEST_EXACT_INTEGER).any():
        raise SettingsError(
            f"{setting} names {name!r}, but the index of {member.url} cannot tell numbers from "
            f"{LARGEST_EXACT_INTEGER:,} on apart. Convert that column as a text."
        )
    return idx, pa.array(values, from_pandas=True)  # which makes NaN a null


def _combine(first: NDArray[np.int64], second: NDArray[np.integer]) -> NDArray[np.int64]:
    """Number the distinct pairs. Both have numbers below 2**31."""
    return np.asarray(np.unique(first << 31 | second, return_inverse=True)[1], np.int64)
