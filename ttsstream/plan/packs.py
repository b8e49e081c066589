"""Packs: rows of a fixed length, which hold several utterances each.

Which lengths share a pack is decided once, so every epoch has as many packs. Which utterances of those lengths do is
drawn in each sweep, from the queues of narrow buckets.
"""

from typing import NamedTuple

import numpy as np

from ttsstream.plan.buckets import Buckets, Population, spans
from ttsstream.plan.hashing import key_of, random_order
from ttsstream.plan.options import PlanOptions
from ttsstream.plan.partition import Integers
from ttsstream.plan.patterns import choose_patterns
from ttsstream.plan.sizing import Sizer


class Contents(NamedTuple):
    """The utterances of some packs, flat: number i has rows[bounds[i] : bounds[i + 1]]."""

    rows: Integers
    bounds: Integers


class Packs:
    """The packs of a population. A sweep takes them as it takes utterances from `Buckets`, out of a single queue."""

    def __init__(self, population: Population, sizer: Sizer, options: PlanOptions) -> None:
        assert options.pack_length
        self._options, self._buckets = options, Buckets(population, sizer, options)
        lengths = self._buckets.edges + options.pack_extra
        self._patterns = population.cache.get(
            "patterns", lambda: choose_patterns(lengths, self._buckets.counts, options.pack_length or 0), options
        )
        self._first_packs = np.r_[0, np.cumsum(self._patterns.copies)]  # packs are numbered pattern by pattern
        self.edges, self.counts = np.array([options.pack_length]), self._first_packs[-1:]
        self.row_type = np.min_scalar_type(self.counts[0])

    def take(self, bucket: int, sweep: int, places: Integers) -> Integers:
        """Return the numbers of the packs at these places of the sweep's queue."""
        if not self._options.shuffle:
            return places
        return random_order(np.arange(self.counts[0]), key_of("packs", self._options.seed, sweep))[places]

    def contents(self, packs: Integers, sweep: int) -> Contents:
        """Return the rows of the index that these packs hold in a sweep."""
        patterns = self._patterns
        pattern_of_pack = np.searchsorted(self._first_packs, packs, side="right") - 1
        copy_of_pack = packs - self._first_packs[pattern_of_pack]
        bounds = np.r_[0, np.cumsum(patterns.sizes[pattern_of_pack])]
        rows = np.empty(bounds[-1], self._buckets.row_type)

        by_pattern = np.argsort(pattern_of_pack)
        wanted = np.bincount(pattern_of_pack, minlength=len(patterns.copies))  # of these packs, by pattern
        first_wanted = np.cumsum(wanted) - wanted
        for bucket in range(len(self._buckets.edges)):
            slots = patterns.slots[patterns.slots["bucket"] == bucket]
            counts = wanted[slots["pattern"]]
            if counts.any():
                holders = by_pattern[spans(first_wanted[slots["pattern"]], counts)]
                places = slots["first_place"].repeat(counts) + copy_of_pack[holders]
                rows[bounds[holders] + slots["position"].repeat(counts)] = self._buckets.take(bucket, sweep, places)
        return Contents(rows, bounds)
