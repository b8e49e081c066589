"""For each utterance another one of its speaker and split, drawn anew in each sweep."""

import numpy as np
from numpy.typing import NDArray

from ttsstream.format.columns import SPLITS, Index
from ttsstream.plan.hashing import hashed


class References:
    """It holds four bytes for each utterance, and eight for each speaker in each split."""

    def __init__(self, index: Index) -> None:
        groups = _groups(index)
        self._index, self._rows = index, np.lexsort((index["idx"], groups)).astype(np.uint32)
        self._groups, starts = np.unique(groups[self._rows], return_index=True)
        self._bounds = np.append(starts, len(index)).astype(np.uint32)

    def of(self, records: Index, key: int) -> Index:
        """Return a record for each. One that has no other refers to itself."""
        groups = _groups(records)
        places = np.searchsorted(self._groups, groups).clip(max=len(self._groups) - 1)
        starts, last = self._bounds[places].astype(np.int64), self._bounds[places + 1].astype(np.int64) - 1
        draws = hashed(records["idx"], key) % (last - starts).clip(min=1).astype(np.uint64)
        drawn = self._index[self._rows[starts + draws.astype(np.int64)]]  # never the last, which stands in for itself
        drawn = np.where(drawn["idx"] == records["idx"], self._index[self._rows[last]], drawn)
        return np.where(self._groups[places] == groups, drawn, records)


def _groups(records: Index) -> NDArray[np.int32]:
    return np.asarray(records["speaker"] * len(SPLITS) + records["split"], np.int32)
