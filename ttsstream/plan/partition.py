"""Cuts the lengths into ranges that need the least padding. Buckets and fixed shapes are both made this way."""

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]
SIGNIFICANT_BITS = 8  # of a length; finer edges would gain under 1%, and cost time where clips are long
WASTED_SHARE, WASTED_STEPS = 1 / 4, 8  # a split of a range must save both


def best_edges(
    histogram: NDArray[np.float64],
    choices: Integers,
    most: int,
    *,
    width: float = 0,
    sizes: Integers | None = None,
    batches: Integers | None = None,
) -> Integers:
    """Return at most `most` of the ascending `choices`, the last among them, as the upper edges of the ranges.

    `histogram` counts the utterances of each length. An edge is `width` or more above the one before it, as a share.
    A range that ends at choices[i] has batches of sizes[i], and holds about batches[length] of them for each of its
    lengths, unless it is the only range.
    """
    steps = 2 ** (np.frexp(choices)[1] - SIGNIFICANT_BITS).clip(min=0).astype(np.int64)
    kept = np.r_[np.diff(choices // steps * steps) != 0, True]
    edges = np.r_[0, choices[kept]]
    covered = np.cumsum(histogram)[edges.clip(max=len(histogram) - 1)]
    # [i, j] is the range above edges[i] and up to edges[j]. [j, j] is no range, and is free.
    held = covered[None, :] - covered[:, None]
    allowed = np.triu(edges[None, :] >= np.maximum(edges, choices[0])[:, None] * (1 + width))
    price = held * edges
    if sizes is not None and batches is not None:
        size, needed = np.r_[0, sizes[kept]], np.r_[0, np.maximum.reduceat(batches, edges[:-1] + 1)]
        needed = np.maximum.accumulate(np.triu(np.tile(needed, (len(edges), 1)), 1), axis=1)
        allowed &= held >= size * needed - size // 8  # just under a whole number of batches pads less than just over
        if sizes[0] == sizes[-1]:  # then it is known how many utterances fill up the tail of the range above them
            fill = np.minimum((covered - covered[-1]) % sizes[0], covered)
            price += fill[:, None] * (edges[None, :] - edges[:, None])
    allowed[0, -1] = True
    price[~allowed & ~np.eye(len(edges), dtype=bool)] = np.inf

    best, previous = price[0], []
    for _ in range(most - 1):
        totals = best[:, None] + price
        if np.array_equal(cheaper := totals.min(axis=0), best):
            break
        best = cheaper
        previous.append(totals.argmin(axis=0))
    chosen = [len(edges) - 1]
    for before in reversed(previous):
        chosen.append(before[chosen[-1]])
    return np.asarray(edges[np.setdiff1d(chosen, [0])], np.int64)


def split_wasteful(
    edges: Integers,
    histogram: NDArray[np.float64],
    choices: Integers,
    most: int,
    *,
    width: float,
    sizes: Integers,
    batches: Integers,
) -> Integers:
    """Return the edges, with more wherever a range is largely padding. The arguments are those of `best_edges`.

    Where lengths come in clusters, its least width and size leave it no edge between them: a few long clips would
    set the size of all batches of very many short ones.
    """
    covered, found = np.cumsum(histogram), edges.tolist()
    waiting = list(zip([0, *found[:-1]], found, strict=True))
    while waiting and len(found) < most:
        low, high = waiting.pop()
        inside = (choices > low) & (choices < high) & (choices >= low * (1 + width)) & (choices * (1 + width) <= high)
        cuts, size, needed = choices[inside], sizes[np.searchsorted(choices, high)], batches[low + 1 : high + 1]
        held, below = covered[high] - covered[low], covered[cuts] - covered[low]
        allowed = below >= sizes[inside] * np.maximum.accumulate(needed)[cuts - low - 1]
        allowed &= held - below >= size * np.maximum.accumulate(needed[::-1])[::-1][cuts - low]
        saved = below * (high - cuts) / high * allowed  # in utterances of the longest length
        if saved.max(initial=0) >= max(held * WASTED_SHARE, size * WASTED_STEPS):
            found.append(cut := int(cuts[saved.argmax()]))
            waiting += [(low, cut), (cut, high)]
    return np.array(sorted(found), np.int64)
