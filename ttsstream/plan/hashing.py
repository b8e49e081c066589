"""Randomness as a keyed integer hash, so that the order depends on no library's generator or version."""

from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray


def key_of(*parts: int | str) -> int:
    """Hash a purpose, a seed, an epoch and the like into 64 bits."""
    return xxhash.xxh3_64_intdigest("/".join(map(str, parts)).encode())


def random_order(values: NDArray[np.integer[Any]], key: int) -> NDArray[np.intp]:
    """Return the positions of distinct `values` in a random order that the key and the values fix."""
    return np.argsort(hash_values(values, key))


def hash_values(values: NDArray[np.integer[Any]], key: int) -> NDArray[np.uint64]:
    """Hash each value with SplitMix64. That is a bijection, so a sort has no ties to break in its own way."""
    x = values.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(key)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(x ^ (x >> np.uint64(31)))
