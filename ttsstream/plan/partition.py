"""Cuts the lengths into ranges that need the least padding. Buckets and fixed shapes are both made this way."""

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]
SIGNIFICANT_BITS = 8  # of a length; finer edges would gain under 1%, and cost time where clips are long


def best_edges(
    histogram: NDArray[np.float64],
    choices: Integers,
    most: int,
    *,
    width: float = 0,
    least: Integers | None = None,
    batch: int = 1,
) -> Integers:
    """Return at most `most` of the ascending `choices`, the last among them, as the upper edges of the ranges.

    `histogram` counts the utterances of each length. An edge is `width` or more above the one before it, as a share,
    and a range that ends at choices[i] holds at least least[i] utterances, unless it is the only one.
    Where every step has `batch` utterances, the price includes those that fill up the tail of a longer range.
    """
    steps = 2 ** (np.frexp(choices)[1] - SIGNIFICANT_BITS).clip(min=0).astype(np.int64)
    kept = np.r_[np.diff(choices // steps * steps) != 0, True]
    edges = np.r_[0, choices[kept]]
    covered = np.cumsum(histogram)[edges.clip(max=len(histogram) - 1)]
    # [i, j] is the range above edges[i] and up to edges[j]. [j, j] is no range, and is free.
    held = covered[None, :] - covered[:, None]
    allowed = np.triu(edges[None, :] >= np.maximum(edges, choices[0])[:, None] * (1 + width))
    if least is not None:
        allowed &= held >= np.r_[0, least[kept]]
    allowed[0, -1] = True
    fill = np.minimum((covered - covered[-1]) % batch, covered)
    price = held * edges + fill[:, None] * (edges[None, :] - edges[:, None])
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
