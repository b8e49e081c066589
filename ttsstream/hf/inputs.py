"""Turns a batch into a model's keyword arguments, without the fillers and the bookkeeping."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from itertools import compress
from typing import Any

from torch import Tensor

from ttsstream.errors import SettingsError, counted, some
from ttsstream.loading.packing import BOUNDARIES
from ttsstream.loading.padding import IGNORED

BOOKKEEPING = ("keys", "valid", "idx", "corpus", "sequence_ids")


class Inputs(dict[str, Any]):
    """A model's keyword arguments for one batch."""

    weight: int = 0  # the labels that its mean loss is over, or the utterances if it has no labels
    bookkeeping: Mapping[str, Any] = {}  # what tells the batch's utterances apart
    share: float = 0.0  # what its mean loss is multiplied by in a training step


@dataclass(frozen=True)
class InputMaker:
    """Knows which of a batch's fields one model takes, and which labels its loss counts."""

    forward: Callable[..., Any]
    label_names: Collection[str]
    removes_unused: bool
    shifts_labels: bool  # the first label of a row is never predicted

    def make(self, batch: Any) -> Inputs:
        """Return the model's inputs. A batch of only fillers keeps them, and has a weight of 0."""
        _check_batch(batch)
        valid = batch["valid"]
        if valid.any() and not valid.all() and not is_packed(batch):  # a filler pack is mere padding
            batch = {name: _keep_rows(value, valid) for name, value in batch.items()}
        inputs = Inputs(self._choose_fields(batch))
        inputs.bookkeeping = {name: batch[name] for name in BOOKKEEPING if name in batch}
        labels = inputs.get("labels")
        if isinstance(labels, Tensor):
            predicted = labels[..., 1:] if self.shifts_labels else labels
            inputs.weight = int((inputs.get("shift_labels", predicted) != IGNORED).sum())
        else:
            inputs.weight = len(batch["idx"])
        if not valid.any():
            inputs.weight = 0
        return inputs

    def for_bare_call(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Return the inputs without what only a loss needs, since a user's own loss may have taken that out."""
        parameters = inspect.signature(self.forward).parameters
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        required = {name for name, each in parameters.items() if each.default is each.empty}
        unwanted = {"labels", *self.label_names} - required
        return {name: inputs[name] for name in inputs.keys() - unwanted if takes_any or name in parameters}

    def _choose_fields(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        parameters = inspect.signature(self.forward).parameters
        names = {*parameters, *self.label_names, "labels"}
        if any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
            names.update([*BOUNDARIES, "shift_labels"])  # which signatures do not show
        if not self.removes_unused:
            names.update(batch.keys() - {*BOOKKEEPING, *BOUNDARIES})
        chosen = {name: value for name, value in batch.items() if name in names}
        if not chosen:
            raise SettingsError(
                f"The model's forward() takes {some(parameters)}, but the batch has only {some(batch)}. "
                "Return the model's inputs from TTSDataset(layout=function)."
            )
        return chosen


def with_some_labels(inputs: Inputs) -> Inputs:
    """Give inputs of no weight made-up labels. Every rank must run the model, and a mean over no labels is NaN."""
    if inputs.weight:
        return inputs
    changed = copy(inputs)
    for name in ("labels", "shift_labels"):
        if isinstance(inputs.get(name), Tensor):
            changed[name] = inputs[name].masked_fill(inputs[name] == IGNORED, 0)
    return changed


def is_packed(batch: Mapping[str, Any]) -> bool:
    """Tell whether a row of the batch may hold several utterances."""
    return "sequence_ids" in batch


def find_time_axis(value: Any, packs_and_length: Sequence[int]) -> int | None:
    """Return the axis of a packed tensor that counts tokens: 1 for logits, and 2 for [packs, codebooks, length]."""
    packs, length = packs_and_length
    if isinstance(value, Tensor) and value.shape[:1] == (packs,) and length in value.shape[1:]:
        return value.shape.index(length, 1)
    return None


def _check_batch(batch: Any) -> None:
    if not isinstance(batch, Mapping) or "valid" not in batch or "idx" not in batch:
        raise SettingsError(
            f"The Trainer needs each batch as a dict with `valid` and `idx`, but got a {type(batch).__name__} without "
            "them. Return a dict of the model's inputs from TTSDataset(layout=function), and let the Trainer make "
            "the loader."
        )
    labels, rows = batch.get("labels"), len(batch["valid"])
    if isinstance(labels, Tensor) and len(labels) != rows:
        raise SettingsError(
            f"The layout function made {counted(len(labels), 'row')} of labels from a batch of {rows}, so the Trainer "
            "cannot tell which rows are fillers. Keep one row for each utterance, or use TTSDataset(packing=...)."
        )


def _keep_rows(value: Any, valid: Tensor) -> Any:
    """Return a field without its fillers, if it has an entry for each row."""
    if isinstance(value, Tensor) and value.shape[:1] == valid.shape:
        return value[valid]
    if isinstance(value, list) and len(value) == len(valid):
        return list(compress(value, valid))
    if isinstance(value, Mapping):
        return {name: _keep_rows(each, valid) for name, each in value.items()}
    return value
