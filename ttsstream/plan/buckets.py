"""Length buckets, each a queue of shuffled runs: utterances that are neighbours on disk."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xxhash
from numpy.typing import NDArray

from ttsstream.format.records import Index, follows_on_disk
from ttsstream.plan.hashing import key_of, random_order
from ttsstream.plan.options import MAX_BUCKETS, PlanOptions
from ttsstream.plan.partition import Integers, best_edges, split_wasteful
from ttsstream.plan.references import References
from ttsstream.plan.selection import Skips
from ttsstream.plan.sizing import Sizer
from ttsstream.plan.weights import Weights
from ttsstream.recipe.model import Recipe

CHUNK = 2**18  # rows, so that going through a large index takes little memory
MIN_BATCHES = 4  # in a bucket, or the same utterances would meet in every epoch
MAX_DEFAULT_RUN = 8
UTTERANCES_PER_RUN_LENGTH = 25_000


@dataclass(frozen=True)
class Population:
    """The selected utterances, with what every sizing needs to know of them."""

    index: Index
    recipe: Recipe
    weights: Weights | None
    skips: Skips | None = None
    references: References | None = None
    spare_references: References | None = None  # to draw from where the first choice is skipped

    @cached_property
    def histogram(self) -> NDArray[np.float64]:
        """The number of utterances in an epoch, by their length in frames."""
        rates = self.weights.rates[self.index[self.weights.column]] if self.weights else None
        return np.bincount(self.frames, rates).astype(np.float64)

    def fingerprint(self) -> str:
        """Return a hash of the selected utterances and their lengths. A position means nothing for any others."""
        digest = xxhash.xxh3_64()
        for start in range(0, len(self.index), CHUNK):
            part = self.index[start : start + CHUNK]
            digest.update(np.stack([part["idx"], self.recipe.planned_frames(part)], axis=1).astype("<i4").tobytes())
        return digest.hexdigest()[:8]

    @property
    def frames(self) -> Integers:
        """Each utterance's planned frames. Kept, they would cost every rank four more bytes an utterance."""
        return np.asarray(self.recipe.planned_frames(self.index))


class Buckets:
    """The buckets of a population under one sizing, as a few flat arrays. They are the same in every epoch."""

    def __init__(self, population: Population, sizer: Sizer, options: PlanOptions) -> None:
        self._population, self._options = population, options
        self.edges = _edges(population, sizer, options)  # each bucket's longest length
        covered = np.cumsum(population.histogram)[self.edges]
        self.counts = np.ceil(np.diff(covered, prepend=0)).astype(np.int64)  # each queue's length

        index, smallest_batch = population.index, int(sizer.global_batch(self.edges).min())
        run_length = options.sampling.run_length or max(
            1, min(MAX_DEFAULT_RUN, len(index) // UTTERANCES_PER_RUN_LENGTH, smallest_batch // 4)
        )
        bucket_of_length = np.searchsorted(self.edges, np.arange(len(population.histogram))).astype(np.uint8)
        buckets = bucket_of_length[population.frames]
        starts = _run_starts(follows_on_disk(index) & (buckets == np.roll(buckets, 1)), run_length)
        run_buckets = buckets[starts]
        by_bucket = np.argsort(run_buckets, kind="stable")
        self.row_type = np.min_scalar_type(len(index))
        self._run_starts = starts[by_bucket].astype(self.row_type)
        self._run_lengths = np.diff(starts, append=len(index))[by_bucket].astype(np.uint8)
        self._bounds = np.r_[0, np.cumsum(np.bincount(run_buckets, minlength=len(self.edges)))]

    def queue(self, bucket: int, sweep: int) -> Integers:
        """Return the bucket's rows in the order in which that sweep through the data takes them."""
        index, weights, shuffle = self._population.index, self._population.weights, self._options.shuffle
        own = slice(self._bounds[bucket], self._bounds[bucket + 1])
        starts, lengths = self._run_starts[own].astype(np.int64), self._run_lengths[own].astype(np.int64)
        key = key_of("queue", self._options.seed, sweep if shuffle else 0, bucket)
        order = random_order(index["idx"][starts], key) if shuffle else np.argsort(index["idx"][starts])
        rows = spans(starts[order], lengths[order])
        if weights is None:
            return rows
        runs = np.repeat(np.arange(len(order)), lengths[order])
        return rows[weights.spread(index[weights.column][rows].astype(np.int64), runs, key)]


def spans(starts: Integers, lengths: Integers) -> Integers:
    """Return the ranges start..start + length, one after another."""
    return np.asarray(np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum()))


def _run_starts(joins_previous: NDArray[np.bool_], run_length: int) -> Integers:
    firsts = np.flatnonzero(~joins_previous)
    runs = -(-np.diff(firsts, append=len(joins_previous)) // run_length)
    return np.asarray(np.repeat(firsts, runs) + spans(np.zeros_like(runs), runs) * run_length)


def _edges(population: Population, sizer: Sizer, options: PlanOptions) -> Integers:
    """Return each bucket's longest length, chosen for the least padding."""
    choices, histogram, width = sizer.lengths, population.histogram, options.sampling.bucket_width
    if width is None:
        return choices[-1:]
    if sizer.fixed_lengths is not None:  # a bucket narrower than a shape would mix less and pad the same
        choices = choices[np.searchsorted(choices, sizer.fixed_lengths, side="right") - 1]
    apart = np.zeros(len(histogram), np.int64)
    if weights := population.weights:  # two batches for each repeat keep an utterance's repeats in different batches
        repeats = np.ceil(weights.rates).astype(np.int64)
        np.maximum.at(apart, population.frames, np.where(repeats > 1, 2 * repeats, 0)[population.index[weights.column]])
    sizes = sizer.global_batch(choices)
    edges = best_edges(histogram, choices, MAX_BUCKETS, width=width, sizes=sizes, batches=apart.clip(min=MIN_BATCHES))
    if not options.splits_buckets:
        return edges
    return split_wasteful(edges, histogram, choices, MAX_BUCKETS, width=width, sizes=sizes, batches=apart)
