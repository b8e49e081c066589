"""Length buckets, each a queue of shuffled runs: utterances that are neighbours on disk, and so share a request."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from ttsstream.format.records import Index, follows_on_disk, order_by_length
from ttsstream.plan.hashing import key_of, random_order
from ttsstream.plan.options import MAX_BUCKETS, PlanOptions
from ttsstream.plan.partition import Integers, best_edges, split_wasteful
from ttsstream.plan.references import AnyReferences, References
from ttsstream.plan.selection import Skips
from ttsstream.plan.sizing import Sizer
from ttsstream.plan.weights import Weights
from ttsstream.plan.widths import LENGTH
from ttsstream.recipe.model import Recipe
from ttsstream.utils.node_cache import NodeCache

Rows = NDArray[np.unsignedinteger[Any]]  # of the smallest type that counts the index
CHUNK = 2**18  # rows
MIN_BATCHES = 4  # in a bucket, or the same utterances would meet in every epoch
MAX_DEFAULT_RUN = 8
UTTERANCES_PER_RUN_LENGTH = 25_000
MAX_PACKED_BUCKETS = 128  # their padding is about 0.5% of a pack
PACKED_BUCKET_SIZE = 8  # utterances on average, or the same ones would share a pack in every epoch
FRACTIONAL_BUCKET_SIZE = 64  # likewise under fractional weights, where each bucket may get one extra utterance


@dataclass(frozen=True)
class Population:
    """The selected utterances, with what every sizing needs to know of them.

    Whatever takes a pass over the whole index goes through `cache`, so that one rank of a node does it for all.
    """

    index: Index
    recipe: Recipe
    weights: Weights | None
    skips: Skips | None = None
    references: AnyReferences | None = None
    spare_references: References | None = None  # to draw from where the first choice is skipped
    cache: NodeCache = field(default_factory=NodeCache)  # whose facts fix the index and the recipe, but not the weights

    @cached_property
    def histogram(self) -> NDArray[np.float64]:
        """The number of utterances in an epoch, by their length in frames."""

        def count_lengths() -> NDArray[np.float64]:
            rates = self.weights.rates[self.index[self.weights.column]] if self.weights else None
            return np.bincount(self.frames, rates).astype(np.float64)

        return self.cache.get("histogram", count_lengths, self.weights and self.weights.fingerprint())

    @cached_property
    def longest_terms(self) -> dict[str, Integers]:
        """For each term of `batch.length_of`, at [n]: its greatest length where the planned length is at most n."""

        def find_longest(name: str) -> Integers:
            longest = np.zeros(len(self.histogram), np.int32)
            np.maximum.at(longest, self.frames, self.index[LENGTH + name])
            return np.maximum.accumulate(longest, dtype=np.int64)

        return self.cache.get("terms", lambda: {name: find_longest(name) for name in self.recipe.batch.length_weights})

    def fingerprint(self) -> str:
        """Return a hash of the selected utterances and their lengths. A position means nothing for any others."""

        def hash_rows() -> str:
            digest = xxhash.xxh3_64()
            for part in chunks_of(self.index):
                rows = np.stack([part["idx"], self.recipe.planned_frames(part)], axis=1)
                digest.update(rows.astype("<i4").tobytes())
            return digest.hexdigest()[:8]

        return self.cache.get("fingerprint", hash_rows)

    @property
    def frames(self) -> Integers:
        """Each utterance's planned frames. Kept, they would cost every rank four more bytes an utterance."""
        return np.asarray(self.recipe.planned_frames(self.index))


class Runs(NamedTuple):
    """The runs of all buckets, one bucket after another."""

    edges: Integers  # each bucket's longest length
    bounds: Integers  # where each bucket's runs begin, and where the last one's end
    starts: Rows  # rows of the index, or places in `order`
    lengths: NDArray[np.uint8]
    idx: NDArray[np.int32]  # of each one's first row, which keys its place in the queue. The index is slow to ask
    order: Rows | None  # the rows as they are neighbours, unless that is the index's own order

    def rows_at(self, places: Integers) -> Integers:
        return places if self.order is None else self.order[places].astype(np.int64)


class Buckets:
    """The buckets of a population under one sizing, as a few flat arrays. They are the same in every epoch."""

    def __init__(self, population: Population, sizer: Sizer, options: PlanOptions) -> None:
        self._population, self._options = population, options
        self._runs = population.cache.get(
            "runs", partial(_make_runs, population, sizer, options), sizer.sizing, options
        )
        self.edges = self._runs.edges
        covered = np.cumsum(population.histogram)[self.edges]
        self.counts = np.ceil(np.diff(covered, prepend=0)).astype(np.int64)  # each queue's length
        self.row_type = self._runs.starts.dtype

    def take(self, bucket: int, sweep: int, places: Integers) -> Integers:
        """Return the rows at these places of the bucket's queue, which has the order that this sweep takes them in."""
        index, weights, shuffle = self._population.index, self._population.weights, self._options.shuffle
        own = slice(self._runs.bounds[bucket], self._runs.bounds[bucket + 1])
        key = key_of("queue", self._options.seed, sweep if shuffle else 0, bucket)
        order = random_order(self._runs.idx[own], key) if shuffle else np.argsort(self._runs.idx[own])
        starts = self._runs.starts[own]
        if weights is None and len(order) == self.counts[bucket]:  # each run is one utterance
            return self._runs.rows_at(starts[order[places]].astype(np.int64))
        if weights is None:
            return self._runs.rows_at(_find_in_runs(starts, self._runs.lengths[own], order, places))
        lengths = self._runs.lengths[own][order].astype(np.int64)
        rows = self._runs.rows_at(spans(starts[order].astype(np.int64), lengths))
        runs = np.repeat(np.arange(len(order)), lengths)
        return rows[weights.spread(index[weights.column][rows].astype(np.int64), runs, key)[places]]


def _find_in_runs(starts: Rows, lengths: NDArray[np.uint8], order: NDArray[np.intp], places: Integers) -> Integers:
    """Return what lies at these places of the runs in this order. A worker wants few, so no queue is spelled out."""
    ends = np.cumsum(lengths[order], dtype=np.int64)
    turns = np.searchsorted(ends, places, side="right")
    runs = order[turns]
    return np.asarray(starts[runs].astype(np.int64) + lengths[runs] - (ends[turns] - places))


def spans(starts: Integers, lengths: Integers) -> Integers:
    """Return the ranges start..start + length, one after another."""
    return np.asarray((starts - lengths.cumsum() + lengths).repeat(lengths) + np.arange(lengths.sum()))


def chunks_of(index: Index) -> Iterator[Index]:
    """Yield the index in parts, so that going through a large one takes little memory."""
    return (index[start : start + CHUNK] for start in range(0, len(index), CHUNK))


def _make_runs(population: Population, sizer: Sizer, options: PlanOptions) -> Runs:
    """Choose the buckets, and cut each one's neighbours into runs."""
    index, edges = population.index, _edges(population, sizer, options)
    smallest_batch = int(sizer.global_batch(edges).min())
    run_length = options.sampling.run_length or max(
        1, min(MAX_DEFAULT_RUN, len(index) // UTTERANCES_PER_RUN_LENGTH, smallest_batch // 4)
    )
    if options.pack_length:  # neighbours in a queue go to different packs, so they could not share a request
        run_length = 1
    bucket_of_length = np.searchsorted(edges, np.arange(len(population.histogram))).astype(np.uint8)
    buckets = bucket_of_length[population.frames]
    row_type, idx = np.min_scalar_type(len(index)), index["idx"]
    if options.runs_by_length:
        # The order follows from the index alone, so a state resumes whichever columns are read then.
        order = order_by_length(index).astype(row_type)
        buckets, idx = buckets[order], idx[order]
        is_neighbour = np.r_[False, np.diff(index["shard"]) == 0]  # sorting keeps each shard's rows in their places
    else:
        order, is_neighbour = None, follows_on_disk(index)
    starts = _run_starts(is_neighbour & (buckets == np.roll(buckets, 1)), run_length)
    run_buckets = buckets[starts]
    by_bucket = np.argsort(run_buckets, kind="stable")
    return Runs(
        edges=edges,
        bounds=np.r_[0, np.cumsum(np.bincount(run_buckets, minlength=len(edges)))],
        starts=starts[by_bucket].astype(row_type),
        lengths=np.diff(starts, append=len(index))[by_bucket].astype(np.uint8),
        idx=idx[starts][by_bucket],
        order=order,
    )


def _run_starts(joins_previous: NDArray[np.bool_], run_length: int) -> Integers:
    if run_length == 1:
        return np.arange(len(joins_previous))
    firsts = np.flatnonzero(~joins_previous)
    runs = -(-np.diff(firsts, append=len(joins_previous)) // run_length)
    return np.asarray(np.repeat(firsts, runs) + spans(np.zeros_like(runs), runs) * run_length)


def _edges(population: Population, sizer: Sizer, options: PlanOptions) -> Integers:
    """Return each bucket's longest length, chosen for the least padding."""
    choices, histogram, width = sizer.lengths, population.histogram, options.sampling.bucket_width
    if options.pack_length:
        return _edges_for_packs(population, choices)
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


def _edges_for_packs(population: Population, lengths: Integers) -> Integers:
    """Return the edges of narrow buckets. A pack keeps room for the longest of each bucket that it takes from."""
    has_fractions = population.weights and (population.weights.rates % 1).any()
    most = population.histogram.sum() // (FRACTIONAL_BUCKET_SIZE if has_fractions else PACKED_BUCKET_SIZE)
    return best_edges(population.histogram, lengths, int(np.clip(most, 1, MAX_PACKED_BUCKETS)))
