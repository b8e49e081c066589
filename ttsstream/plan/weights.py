"""Weighted sampling: a bucket's queue with some utterances repeated and others left for another epoch."""

from dataclasses import dataclass

import numpy as np
import xxhash
from numpy.typing import NDArray

from ttsstream.format.manifest import Tables
from ttsstream.format.records import LABELS, Index
from ttsstream.plan.hashing import key_of, random_order
from ttsstream.plan.options import Sampling
from ttsstream.plan.partition import Integers
from ttsstream.plan.selection import ids_of

# Rates are multiples of this, so that their sums are exact and the same on every machine.
RESOLUTION = 2.0**-20


@dataclass(frozen=True)
class Weights:
    column: str
    rates: NDArray[np.float64]  # by group id: how often each of its utterances comes in an epoch

    @classmethod
    def of(cls, sampling: Sampling, index: Index, tables: Tables) -> "Weights | None":
        """Return the rates that the options ask for, or None if every utterance comes once."""
        if sampling.by is None:
            return None
        table = getattr(tables, LABELS[sampling.by])
        sizes = np.bincount(index[sampling.by], minlength=max(table.values()) + 1)
        shares = np.where(sizes > 0, (sizes / sizes.max()) ** (1 / sampling.temperature), 0)
        rates = shares / shares.sum() * len(index) / sizes.clip(min=1)
        for name, weight in sampling.weights.items():
            rates[ids_of([name], table, sampling.by, "Sampling.weights")] *= weight
        rates = np.where(sizes > 0, np.rint(rates / RESOLUTION).clip(min=1) * RESOLUTION, 0)
        return None if (rates[sizes > 0] == 1).all() else cls(sampling.by, rates)

    def fingerprint(self) -> str:
        return f"{self.column} {xxhash.xxh3_128_hexdigest(self.rates.tobytes())}"

    def spread(self, groups: Integers, runs: Integers, key: int) -> Integers:
        """Return a weighted queue, as positions in a plain one whose utterances have these groups and run numbers.

        Its length is the sum of their rates, rounded up. Utterances that come n times make n even laps through it,
        so an utterance's repeats lie as far apart as they can.
        """
        repeats = self._repeats(groups, runs, key)
        positions, times = [], []
        for laps in np.unique(repeats[repeats > 0]):
            members = np.flatnonzero(repeats == laps)
            run_starts = np.searchsorted(runs[members], runs[members])  # a run keeps together
            phases = (run_starts + _share(f"phase {laps}", key)) / len(members)
            times.append(((np.arange(laps)[:, None] + phases) / laps).ravel())
            positions.append(np.tile(members, laps))
        return np.concatenate(positions)[np.argsort(np.concatenate(times), kind="stable")]

    def _repeats(self, groups: Integers, runs: Integers, key: int) -> Integers:
        """Return how often each utterance of a queue comes in this epoch."""
        sizes = np.bincount(groups, minlength=len(self.rates))
        fractions, quotas = np.modf(sizes * self.rates)
        # The fractions are drawn anew in each epoch. Rounded once, a small group would lose an utterance for good.
        ends = np.cumsum(fractions)
        extras = np.diff(np.floor(ends + _share("fractions", key)), prepend=0)
        # The queue's length may not vary. A spare place goes to the largest group, whose rate it changes least.
        extras[np.argmax(sizes * self.rates)] += np.ceil(ends[-1]) - extras.sum()
        quotas += extras
        laps, remainders = np.divmod(quotas.astype(np.int64), sizes.clip(min=1))
        # A group's unfinished lap goes to its first runs in an order that has nothing to do with the queue's.
        run_ranks = np.argsort(random_order(np.arange(runs[-1] + 1), key_of("lap", key)))
        order = np.lexsort((run_ranks[runs], groups))
        ranks = np.empty(len(groups), np.int64)
        ranks[order] = np.arange(len(groups)) - (np.cumsum(sizes) - sizes)[groups[order]]
        return np.asarray(laps[groups] + (ranks < remainders[groups]))


def _share(purpose: str, key: int) -> float:
    """Return a random number from 0 up to 1."""
    return key_of(purpose, key) % round(1 / RESOLUTION) * RESOLUTION
