"""The utterances of a dataset that a split and a recipe's filters leave, and the plan of their epochs."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ttsstream.datasets.dataset import Dataset
from ttsstream.errors import SettingsError
from ttsstream.format.columns import LABELS
from ttsstream.plan.buckets import Population
from ttsstream.plan.epochs import Plan
from ttsstream.plan.options import PlanOptions
from ttsstream.plan.selection import select
from ttsstream.plan.sizing import round_up
from ttsstream.plan.weights import Weights
from ttsstream.recipe.load import overridden


class Selection:
    def __init__(self, dataset: Dataset, split: str, overrides: Mapping[str, Any]) -> None:
        self._dataset = dataset
        self.recipe = overridden(dataset.recipe, overrides)
        index = dataset.index()
        index["tokens"] += self.recipe.text.end_tokens - dataset.recipe.text.end_tokens
        self.index, self.report = select(index, dataset.tables, self.recipe, split, dataset.find_keys)

    def plan(self, options: PlanOptions) -> Plan:
        """Plan the epochs, after naming any utterance that no batch could hold."""
        index, recipe, multiple, tables = self.index, self.recipe, options.shapes.frame_multiple, self._dataset.tables
        if options.max_frames and (
            too_long := self._over(
                round_up(recipe.planned_frames(index["samples"]), multiple), options.max_frames, "frames"
            )
        ):
            samples = (options.max_frames // multiple * multiple * recipe.mel.hop_length - 1) / recipe.augment.stretch
            seconds = samples * 100 // recipe.audio.sample_rate / 100
            raise SettingsError(
                f"max_frames is {options.max_frames:,}, but {too_long}. "
                f'Raise it, or leave such clips out with overrides={{"select.max_seconds": {max(seconds, 0):g}}}.'
            )
        weights = Weights.of(options.sampling, index, tables)
        plan = Plan(Population.of(index, recipe, weights), options)
        if weights and weights.rates.max() > max(2, plan.sweep_steps / 8):
            names = {number: name for name, number in getattr(tables, LABELS[weights.column]).items()}
            logging.getLogger("ttsstream").warning(
                f"Sampling repeats each utterance of the {weights.column} {names[int(weights.rates.argmax())]!r} "
                f"{weights.rates.max():.0f} times in {plan.sweep_steps:,} steps. Keeping those repeats in different "
                "batches takes wide buckets and so much padding, and may fail. Lower its weight or the temperature."
            )
        return plan

    def check_tokens(self, max_tokens: int) -> None:
        if too_long := self._over(self.index["tokens"], max_tokens, "tokens"):
            raise SettingsError(
                f"Shapes.max_tokens is {max_tokens:,}, but {too_long}. "
                f'Raise it, or leave such texts out with overrides={{"select.max_tokens": {max_tokens}}}.'
            )

    def _over(self, amounts: NDArray[np.integer[Any]], limit: int, unit: str) -> str | None:
        count = int((amounts > limit).sum())
        if not count:
            return None
        [entry] = self._dataset.look_up([int(self.index["idx"][amounts.argmax()])], "key", "audio")
        others = f", and {count - 1:,} more utterances are over it" if count > 1 else ""
        return f"{entry['key']} ({entry['audio']}) has {amounts.max():,} {unit}{others}"
