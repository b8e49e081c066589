"""Utterances and steps that are left out after the plan is made, so that every other step stays as it was."""

from dataclasses import dataclass

import numpy as np

from ttsstream.format.records import Index
from ttsstream.plan.hashing import key_of
from ttsstream.plan.partition import Integers


@dataclass(frozen=True)
class Skips:
    idx: Integers
    steps: tuple[range, ...]  # counted from the start of epoch 0

    def kept(self, records: Index, step: int) -> Integers:
        """Return the places of the records that stay."""
        return np.flatnonzero(~np.isin(records["idx"], self.idx) & (not any(step in steps for steps in self.steps)))

    def filler(self, index: Index, fits: Integers, lost: Integers, step: int) -> Integers:
        """Return one of the rows that fit, for a batch that has lost all of its own: another, if there is any."""
        allowed = fits[~np.isin(index["idx"][fits], self.idx)]
        choices = next(rows for rows in (allowed[~np.isin(allowed, lost)], allowed, lost) if len(rows))
        return choices[[key_of("filler", step, int(lost[0])) % len(choices)]]
