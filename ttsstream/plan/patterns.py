"""Chooses which lengths share a pack. It works on counts, so its time hardly grows with the number of utterances."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ttsstream.plan.hashing import hash_values, key_of
from ttsstream.plan.partition import Integers

VARIETY = 256  # a pattern takes at most this share of the tokens that are left, as 1 / VARIETY
# One place in a pattern. Copy n of that pattern has there the utterance at `first_place` + n of the bucket's queue.
SLOT = np.dtype([("pattern", np.int32), ("position", np.int32), ("bucket", np.int32), ("first_place", np.int64)])


class Patterns(NamedTuple):
    """Kinds of pack. Together their copies have one slot for each place in each bucket's queue."""

    copies: Integers  # of each pattern
    sizes: Integers  # the utterances in each
    slots: NDArray[np.void]


def choose_patterns(lengths: Integers, counts: Integers, pack_length: int) -> Patterns:
    """Pack counts[i] sequences of lengths[i], which ascend and are at most `pack_length`."""
    left, copies, slots = counts.copy(), list[int](), []
    while left.any():
        buckets = np.sort(_fill_pack(lengths, left, pack_length, key_of("pattern", len(copies))))
        used = np.bincount(buckets, minlength=len(left))
        available = (left[buckets] // used[buckets]).min()
        repeats = int(np.clip(left @ lengths // (pack_length * VARIETY), 1, available))

        own = np.empty(len(buckets), SLOT)
        own["pattern"], own["position"], own["bucket"] = len(copies), np.arange(len(buckets)), buckets
        turn_in_bucket = own["position"] - np.searchsorted(buckets, buckets)
        own["first_place"] = (counts - left)[buckets] + turn_in_bucket * repeats
        slots.append(own)
        copies.append(repeats)
        left -= used * repeats
    return Patterns(np.array(copies), np.array(list(map(len, slots))), np.concatenate(slots))


def _fill_pack(lengths: Integers, available: Integers, room: int, key: int) -> Integers:
    """Return the buckets of one pack's sequences.

    It takes the longest that is left, since those are the hardest to place. Random ones follow, so that a pack is a
    sample of the data. The last few are chosen to leave the least room.
    """
    longest = np.flatnonzero(available)[-1]
    left, taken = available.copy(), np.array([longest])
    chosen = []
    while len(taken):
        chosen.append(taken)
        np.subtract.at(left, taken, 1)
        room -= int(lengths[taken].sum())
        taken = _draw(lengths, left, room - int(lengths[longest]), key_of(key, len(chosen)))
        if not len(taken):
            taken = _best_fit(lengths, left, room)
    return np.concatenate(chosen)


def _draw(lengths: Integers, left: Integers, room: int, key: int) -> Integers:
    """Return the buckets of random sequences that fit into `room` together. There may be none."""
    total = int(left.sum())
    if room <= 0 or not total:
        return np.empty(0, np.int64)
    count = min(total, 1 + room * total // int(left @ lengths))  # as many as are likely to fit
    sequences = (hash_values(np.arange(count), key) % np.uint64(total)).astype(np.int64)
    sequences = sequences[np.sort(np.unique(sequences, return_index=True)[1])]  # none twice
    buckets = np.searchsorted(np.cumsum(left), sequences, side="right")
    return np.asarray(buckets[np.cumsum(lengths[buckets]) <= room])


def _best_fit(lengths: Integers, left: Integers, room: int) -> Integers:
    """Return the buckets of the one or two sequences that leave the least room, or none if nothing fits."""
    fitting = np.flatnonzero((left > 0) & (lengths <= room))
    if not len(fitting):
        return fitting
    # Each one's partner is the longest that fits beside it.
    places = np.searchsorted(lengths[fitting], room - lengths[fitting], side="right") - 1
    places -= (places == np.arange(len(fitting))) & (left[fitting] < 2)  # the last of a bucket is not its own partner
    partners, has_partner = fitting[places], places >= 0
    filled = lengths[fitting] + lengths[partners] * has_partner
    supply = np.where(has_partner, np.minimum(left[fitting], left[partners]), left[fitting])
    best = np.lexsort((supply, filled))[-1]  # of equally good ones, those that are the most plentiful
    return np.array([fitting[best], partners[best]] if has_partner[best] else [fitting[best]])
