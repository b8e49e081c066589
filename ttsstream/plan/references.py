"""Each utterance's reference clip: another of its speaker or group, drawn anew in each sweep, or its own choice."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from ttsstream.format.records import SPLITS, TRAIN, Index
from ttsstream.plan.hashing import hash_values
from ttsstream.plan.partition import Integers

ByIdx = NDArray[np.int32]  # a value for each idx of the dataset


class References:
    """Draws references from `candidates`, in the utterance's own split if it has another there, and else in train.

    `originals` has the idx of the first candidate with the same audio, for each held-out clip that is a later copy.
    Such a copy is no candidate, and is never given its original. `groups` stands in for the speakers.

    It holds four bytes for each candidate, and twelve for each speaker in each split.
    """

    def __init__(self, candidates: Index, originals: dict[int, int] | None = None, groups: ByIdx | None = None) -> None:
        self.candidates, self._originals, self._groups = candidates, originals or {}, groups
        pools = _pools(groups_of(candidates, groups), candidates["split"])
        self._rows = np.lexsort((candidates["idx"], pools)).astype(np.uint32)
        self._pools, starts = np.unique(pools[self._rows], return_index=True)
        self._bounds = np.append(starts, len(candidates)).astype(np.uint32)

    def of(self, records: Index, key: int) -> Index:
        """Return a record for each. One that has no other refers to itself."""
        if not len(self.candidates):
            return records
        own = np.array([self._originals.get(idx, idx) for idx in records["idx"].tolist()])
        groups = groups_of(records, self._groups)
        in_split, has_other = self._draw(records, own, _pools(groups, records["split"]), key)
        in_train, train_has_other = self._draw(records, own, _pools(groups, TRAIN), key, is_member=False)
        return np.where(has_other, in_split, np.where(train_has_other, in_train, records))

    def longest(self, records: Index, lengths_of: Callable[[Index], Integers]) -> Integers:
        """Return for each record the greatest length among all that it can get, which includes itself."""
        longest = lengths_of(records).copy()
        if not len(self.candidates):
            return longest
        by_pool = np.maximum.reduceat(lengths_of(self.candidates)[self._rows], self._bounds[:-1].astype(np.int64))
        groups, held_out = groups_of(records, self._groups), records["split"] != TRAIN
        for rows, splits in (slice(None), records["split"]), (held_out, TRAIN):
            places, exists = self._find(_pools(groups[rows], splits))
            longest[rows] = np.maximum(longest[rows], by_pool[places] * exists)
        return longest

    def _find(self, pools: Integers) -> tuple[Integers, NDArray[np.bool_]]:
        """Return the place of each pool, and whether it has any candidate."""
        places = np.searchsorted(self._pools, pools).clip(max=len(self._pools) - 1)
        return places, self._pools[places] == pools

    def _draw(
        self, records: Index, own: NDArray[np.integer], pools: Integers, key: int, is_member: bool = True
    ) -> tuple[Index, NDArray[np.bool_]]:
        """Return a candidate from each pool, and whether that is one of the pool and another than `own`."""
        places, exists = self._find(pools)
        starts, last = self._bounds[places].astype(np.int64), self._bounds[places + 1].astype(np.int64) - 1
        choices = last - starts if is_member else last - starts + 1  # the last stands in for a member that draws itself
        draws = hash_values(records["idx"], key) % choices.clip(min=1).astype(np.uint64)
        drawn = self.candidates[self._rows[starts + draws.astype(np.int64)]]
        drawn = np.where(drawn["idx"] == own, self.candidates[self._rows[last]], drawn)
        return drawn, exists & (drawn["idx"] != own)


class ChosenReferences:
    """Gives each utterance the reference that it names. `chosen` has that one's idx, or -1 if it names none."""

    def __init__(self, index: Index, chosen: ByIdx) -> None:
        named = index[np.isin(index["idx"], chosen)]
        self.candidates, self._chosen = named[np.argsort(named["idx"])], chosen
        self._idx = self.candidates["idx"].copy()  # a search would copy the field each time

    def of(self, records: Index, key: int) -> Index:
        """Return a record for each. Selected utterances all name one, and any other that does not refers to itself."""
        chosen = self._chosen[records["idx"]]
        return np.where(chosen >= 0, self.candidates[np.searchsorted(self._idx, chosen)], records)

    def longest(self, records: Index, lengths_of: Callable[[Index], Integers]) -> Integers:
        """Return the length of each selected record's reference."""
        return np.asarray(lengths_of(self.candidates)[np.searchsorted(self._idx, self._chosen[records["idx"]])])


AnyReferences = References | ChosenReferences


def groups_of(records: Index, groups: ByIdx | None) -> NDArray[np.int32]:
    """Return what each record must share with its reference: its group, or without groups its speaker."""
    return np.asarray(records["speaker"] if groups is None else groups[records["idx"]])


def groups_without_choice(candidates: Index, held_out: Index, groups: ByIdx | None) -> NDArray[np.int32]:
    """Return the groups of the held-out records that have fewer than two candidates in such a record's split."""
    pools, counts = np.unique(_pools(groups_of(candidates, groups), candidates["split"]), return_counts=True)
    own = groups_of(held_out, groups)
    return np.unique(own[~np.isin(_pools(own, held_out["split"]), pools[counts > 1])])


def _pools(groups: NDArray[np.integer], splits: NDArray[np.integer] | int) -> Integers:
    """Return a number for each group in each split."""
    return np.asarray(groups.astype(np.int64) * len(SPLITS) + splits)
