"""One sweep through the buckets' queues, cut into optimizer steps."""

from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from ttsstream.plan.buckets import Buckets, spans
from ttsstream.plan.hashing import key_of, random_order
from ttsstream.plan.options import PlanOptions
from ttsstream.plan.packs import Packs
from ttsstream.plan.partition import Integers


class Cut(NamedTuple):
    """Steps, by kind. There are two kinds a bucket at most: its whole batches, and the one that takes its tail."""

    takes: Integers  # [kinds, buckets]: how many utterances a step takes from each queue
    repeats: Integers  # [kinds]: how many such steps there are
    tops: Integers  # [kinds]: the longest bucket that it takes from


class Slices(NamedTuple):
    """Micro-batches, flat: number i has rows[bounds[i] : bounds[i + 1]]."""

    rows: Integers
    bounds: Integers
    valid: Integers  # how many of its rows count; 0 where a short step left it only a filler
    edges: Integers  # the most frames that its step can have
    packs: Integers | None = None  # for each row, its pack within its micro-batch


class Sweep:
    """The steps that take the queues from `cursors` to their ends. `sizes` is the global batch of each bucket."""

    def __init__(
        self, buckets: Buckets | Packs, sizes: Integers, cursors: Integers, number: int, options: PlanOptions
    ) -> None:
        self.buckets, self.number = buckets, number
        self._cursors, self._options = cursors, options
        self._key = key_of("steps", options.seed, number if options.shuffle else 0)
        left = buckets.counts - cursors
        self._cut = _cut_whole(left, sizes, self._key) if options.drop_last else _cut(left, sizes)
        self.steps = int(self._cut.repeats.sum())

    @cached_property
    def _kinds(self) -> Integers:
        kinds = np.repeat(np.arange(len(self._cut.repeats)), self._cut.repeats)
        return kinds[random_order(np.arange(self.steps), self._key)] if self._options.shuffle else kinds

    def cursors_after(self, steps: int) -> Integers:
        done = np.bincount(self._kinds[:steps], minlength=len(self._cut.repeats))
        return np.asarray(self._cursors + done @ self._cut.takes)

    def slices(self, steps: Integers, slots: Integers) -> Slices:
        """Return the micro-batch in slot `slots[i]` of step `steps[i]`, for each i.

        Only these rows are kept, so a worker's memory shrinks as workers and ranks are added.
        """
        takes, kinds, slot_count = self._cut.takes, self._kinds[steps], self._options.slots
        sizes = takes.sum(axis=1)[kinds]
        firsts, ends = -(-slots * sizes // slot_count), -(-(slots + 1) * sizes // slot_count)
        valid = ends - firsts
        firsts = np.where(valid > 0, firsts, slots % sizes)
        ends = firsts + np.maximum(valid, 1)
        bounds = np.concatenate([[0], (ends - firsts).cumsum()])
        rows = np.empty(bounds[-1], self.buckets.row_type)
        preceding = np.cumsum(takes, axis=1) - takes
        for bucket in range(takes.shape[1]):
            taken = takes[:, bucket][self._kinds]
            users = taken[steps].nonzero()[0]
            if not len(users):
                continue
            own_steps, own_firsts = steps[users], firsts[users]
            heads = self._cursors[bucket] + (taken.cumsum() - taken)[own_steps]
            # This bucket's part of the global batch, and where the slot's slice overlaps it.
            part_start = preceding[kinds[users], bucket]
            start = np.maximum(own_firsts, part_start)
            lengths = np.maximum(np.minimum(ends[users], part_start + taken[own_steps]) - start, 0)
            sources = spans(heads + start - part_start, lengths)
            targets = sources + (bounds[users] - own_firsts - heads + part_start).repeat(lengths)
            rows[targets] = self.buckets.take(bucket, self.number, sources)
        slices = Slices(rows, bounds, valid, self.buckets.edges[self._cut.tops[kinds]])
        return self._unpack(slices, self.buckets) if isinstance(self.buckets, Packs) else slices

    def _unpack(self, slices: Slices, packs: Packs) -> Slices:
        """Turn micro-batches of packs into those of the utterances in them."""
        rows, pack_bounds = packs.contents(slices.rows.astype(np.int64), self.number)
        bounds, counts = pack_bounds[slices.bounds], np.diff(slices.bounds)
        places = spans(np.zeros_like(counts), counts).astype(np.min_scalar_type(counts.max(initial=0)))
        valid = np.diff(bounds) * (slices.valid > 0)
        return Slices(rows, bounds, valid, slices.edges, places.repeat(np.diff(pack_bounds)))


def _cut(counts: Integers, sizes: Integers) -> Cut:
    """Cut from the longest bucket down. A tail is filled up from shorter buckets, so only the last step is short."""
    return _cut_once(tuple(counts.tolist()), tuple(sizes.tolist()))


@lru_cache(maxsize=32)  # a small dataset has many sweeps, and nearly all are cut alike
def _cut_once(counts: tuple[int, ...], sizes: tuple[int, ...]) -> Cut:
    left = np.array(counts, np.int64)
    takes, repeats, tops = [], [], []
    for top in reversed(range(len(left))):
        while left[top]:
            take = np.zeros_like(left)
            take[top::-1] = np.diff(np.cumsum(left[top::-1]).clip(max=sizes[top]), prepend=0)
            repeat = max(1, left[top] // sizes[top])
            left -= take * repeat
            takes.append(take)
            repeats.append(repeat)
            tops.append(top)
    cut = Cut(np.array(takes, np.int64).reshape(-1, len(left)), np.array(repeats, np.int64), np.array(tops, np.int64))
    for array in cut:
        array.flags.writeable = False  # every sweep gets the same ones
    return cut


def _cut_whole(counts: Integers, sizes: Integers, key: int) -> Cut:
    """Cut into whole steps only, leaving out the ends of all queues alike rather than one length of utterance."""
    total = int(counts.sum())

    def without(dropped: int) -> Cut:
        marks = (key % max(total, 1) + np.arange(dropped) * total // max(dropped, 1)) % max(total, 1)
        losses = np.bincount(np.searchsorted(np.cumsum(counts), marks, side="right"), minlength=len(counts))
        cut = _cut(counts - losses, sizes)
        whole = cut.takes.sum(axis=1) == sizes[cut.tops]
        return Cut(cut.takes[whole], cut.repeats[whole], cut.tops[whole])

    best = without(0)
    steps = best.repeats.sum()
    # Under a frame budget a long utterance frees more room than a short one, so search for the most that can go.
    possible, impossible = 0, total - int(best.repeats @ best.takes.sum(axis=1)) + 1
    dropped = impossible - 1
    while impossible - possible > 1:
        cut = without(dropped)
        if cut.repeats.sum() == steps:
            best, possible = cut, dropped
        else:
            impossible = dropped
        dropped = (possible + impossible) // 2
    return best
