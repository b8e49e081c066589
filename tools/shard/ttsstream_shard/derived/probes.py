"""Tells whether a function still gives the values that it gave before, although nothing shows its weights.

A probe is what one call of a function returned. To keep probes small, they hold only a sketch of each array.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher
from typing import Any, NamedTuple

import numpy as np

from ttsstream.errors import DataError
from ttsstream_shard.derived.functions import RowValues

PROBE_ROWS = 3  # that are compared, of each function and each run whose work is kept
MOST_ROWS_TRIED = 32  # to find that many that a function has values for
SKETCH_SIZE = 512  # numbers
# Another GPU or another batch rounds differently. That moves floats a little, and flips a few tokens or words.
ROUNDING_OF_SPREAD, ROUNDING_OF_SIZE = 0.01, 0.002
MAX_DIFFERING_SHARE = 0.1
Sketch = Any  # JSON: a text, or the shape of a number or an array with some of its elements


class Probe(NamedTuple):
    """What one call of a function has returned."""

    label: str  # of the function
    checksums: list[int]  # of the samples that it was given
    sketches: list[dict[str, Sketch]]  # of each sample's values, by column, but only the first few of each column


def make_probe(label: str, checksums: Iterable[int], values: Sequence[RowValues]) -> Probe:
    """Return the probe of one call, from the samples' checksums and the values that it gave."""
    sketches, counts = [], Counter[str]()
    for row in values:
        names = [name for name, value in row.items() if value is not None and counts[name] < PROBE_ROWS]
        sketches.append({name: _sketch_value(row[name]) for name in names})
        counts.update(names)
    return Probe(label, list(map(int, checksums)), sketches)


def needs_more_probes(probes: Sequence[Probe], label: str) -> bool:
    """Tell whether these probes hold too few of a function's values, and further rows are worth a try."""
    own = [probe for probe in probes if probe.label == label]
    with_values = sum(bool(row) for probe in own for row in probe.sketches)
    return with_values < PROBE_ROWS and sum(len(probe.checksums) for probe in own) < MOST_ROWS_TRIED


def is_worth_probing(probes: Sequence[Probe], label: str, values: Sequence[RowValues]) -> bool:
    """Tell whether a call with these values is among a function's first, or has a column that few probes hold."""
    counts = Counter(name for probe in probes for row in probe.sketches for name in row)
    names = {name for row in values for name, value in row.items() if value is not None}
    return needs_more_probes(probes, label) or any(counts[name] < PROBE_ROWS for name in names)


def find_differing_column(earlier: Sequence[Probe], now: Sequence[Probe]) -> tuple[str, float] | None:
    """Return a column in which the same calls, in the same order, gave other values, and the share that differs."""
    pairs: dict[str, list[tuple[Sketch, Sketch]]] = {}  # by column
    for old_call, new_call in zip(earlier, now, strict=True):
        for old, new in zip(old_call.sketches, new_call.sketches, strict=True):
            for name in old | new:
                pairs.setdefault(name, []).append((old.get(name), new.get(name)))
    for name, column_pairs in pairs.items():
        share = _share_of_differences(column_pairs)
        if share > MAX_DIFFERING_SHARE:
            return name, share
    return None


def check_probes_agree(earlier: Sequence[Probe], now: Sequence[Probe], whose: str) -> None:
    """Raise a DataError if the same calls gave other values. `whose` says where the earlier ones are."""
    if difference := find_differing_column(earlier, now):
        name, share = difference
        raise DataError(
            f"The values of {name} differ from those of {whose}: in {share:.0%} of the places, on a few rows that "
            "were computed twice. One column must not hold the results of two functions or two sets of weights, "
            "so nothing was published. To start again with this function, add --restart (in Python, "
            "restart=True). If the difference is harmless, keep the work with --keep-work (keep_work=True)."
        )


def _sketch_value(value: Any) -> Sketch:
    if isinstance(value, str):
        return value
    elements = np.ravel(value)
    places = np.linspace(0, len(elements) - 1, min(len(elements), SKETCH_SIZE)).astype(int)
    return {"shape": list(np.shape(value)), "elements": elements[places].tolist()}


def _share_of_differences(pairs: Sequence[tuple[Sketch, Sketch]]) -> float:
    """Return the share of a column's words or elements that differ. A missing value or another shape counts as all."""
    if all(isinstance(old, str) and isinstance(new, str) for old, new in pairs):
        old_words, new_words = (" ".join(texts).split() for texts in zip(*pairs, strict=True))
        return 1 - SequenceMatcher(None, old_words, new_words, autojunk=False).ratio()
    if not all(isinstance(old, dict) and isinstance(new, dict) and old["shape"] == new["shape"] for old, new in pairs):
        return 1
    before = np.array([element for old, _ in pairs for element in old["elements"]])
    after = np.array([element for _, new in pairs for element in new["elements"]])
    if not len(before):
        return 0
    if "f" not in (before.dtype.kind, after.dtype.kind):
        return float(np.mean(before != after))
    finite = before[np.isfinite(before)].astype(float)
    tolerance = ROUNDING_OF_SPREAD * finite.std() + ROUNDING_OF_SIZE * np.abs(finite).mean() if len(finite) else 0
    return 1 - float(np.isclose(after, before, rtol=0, atol=tolerance + 1e-7, equal_nan=True).mean())
