"""For each utterance another one of its speaker, drawn anew in each sweep."""

import numpy as np
from numpy.typing import NDArray

from ttsstream.format.records import SPLITS, TRAIN, Index
from ttsstream.plan.hashing import hash_values


class References:
    """Draws references from `candidates`, in the utterance's own split if it has another there, and else in train.

    `originals` has the idx of the first candidate with the same audio, for each held-out clip that is a later copy.
    Such a copy is no candidate, and is never given its original.

    It holds four bytes for each candidate, and eight for each speaker in each split.
    """

    def __init__(self, candidates: Index, originals: dict[int, int] | None = None) -> None:
        self.candidates, self._originals = candidates, originals or {}
        groups = _groups(candidates["speaker"], candidates["split"])
        self._rows = np.lexsort((candidates["idx"], groups)).astype(np.uint32)
        self._groups, starts = np.unique(groups[self._rows], return_index=True)
        self._bounds = np.append(starts, len(candidates)).astype(np.uint32)

    def of(self, records: Index, key: int) -> Index:
        """Return a record for each. One that has no other refers to itself."""
        if not len(self.candidates):
            return records
        own = np.array([self._originals.get(idx, idx) for idx in records["idx"].tolist()])
        in_split, has_other = self._draw(records, own, _groups(records["speaker"], records["split"]), key)
        in_train, train_has_other = self._draw(records, own, _groups(records["speaker"], TRAIN), key, is_member=False)
        return np.where(has_other, in_split, np.where(train_has_other, in_train, records))

    def _draw(
        self, records: Index, own: NDArray[np.integer], groups: NDArray[np.int32], key: int, is_member: bool = True
    ) -> tuple[Index, NDArray[np.bool_]]:
        """Return a candidate from each group, and whether that is one of the group and another than `own`."""
        places = np.searchsorted(self._groups, groups).clip(max=len(self._groups) - 1)
        starts, last = self._bounds[places].astype(np.int64), self._bounds[places + 1].astype(np.int64) - 1
        choices = last - starts if is_member else last - starts + 1  # the last stands in for a member that draws itself
        draws = hash_values(records["idx"], key) % choices.clip(min=1).astype(np.uint64)
        drawn = self.candidates[self._rows[starts + draws.astype(np.int64)]]
        drawn = np.where(drawn["idx"] == own, self.candidates[self._rows[last]], drawn)
        return drawn, (self._groups[places] == groups) & (drawn["idx"] != own)


def speakers_without_choice(candidates: Index, held_out: Index) -> NDArray[np.int32]:
    """Return the speakers of the held-out records who have fewer than two candidates in such a record's split."""
    groups, counts = np.unique(_groups(candidates["speaker"], candidates["split"]), return_counts=True)
    has_choice = np.isin(_groups(held_out["speaker"], held_out["split"]), groups[counts > 1])
    return np.unique(held_out["speaker"][~has_choice])


def _groups(speakers: NDArray[np.integer], splits: NDArray[np.integer] | int) -> NDArray[np.int32]:
    return np.asarray(speakers * len(SPLITS) + splits, np.int32)
