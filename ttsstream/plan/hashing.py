"""Randomness as a keyed integer hash, so that the order depends on no library's generator or version."""

from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

LEAST_PACKED = 4096  # values, from which on the longer way of `random_order` pays


def key_of(*parts: int | str) -> int:
    """Hash a purpose, a seed, an epoch and the like into 64 bits."""
    return xxhash.xxh3_64_intdigest("/".join(map(str, parts)).encode())


def random_order(values: NDArray[np.integer[Any]], key: int) -> NDArray[np.intp]:
    """Return the positions of distinct `values` in a random order that the key and the values fix."""
    hashes = hash_values(values, key)
    if len(hashes) < LEAST_PACKED:
        return np.argsort(hashes)
    # Sorting is several times as fast as argsort. So each position takes the place of its hash's lowest bits.
    low_bits = np.uint64(2 ** len(hashes).bit_length() - 1)
    packed = (hashes & ~low_bits) | np.arange(len(hashes), dtype=np.uint64)
    packed.sort()
    order = (packed & low_bits).astype(np.intp)
    ties = np.flatnonzero((packed[1:] ^ packed[:-1]) <= low_bits)  # which those bits would have decided
    tied = np.union1d(ties, ties + 1)
    order[tied] = order[tied][np.argsort(hashes[order[tied]])]
    return order


def hash_values(values: NDArray[np.integer[Any]], key: int) -> NDArray[np.uint64]:
    """Hash each value with SplitMix64. That is a bijection, so a sort has no ties to break in its own way."""
    x = values.astype(np.uint64)  # changed in place, which is twice as fast for millions
    x *= np.uint64(0x9E3779B97F4A7C15)
    x += np.uint64(key)
    x ^= x >> np.uint64(30)
    x *= np.uint64(0xBF58476D1CE4E5B9)
    x ^= x >> np.uint64(27)
    x *= np.uint64(0x94D049BB133111EB)
    x ^= x >> np.uint64(31)
    return x
