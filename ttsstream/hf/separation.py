"""Finds out whether a model keeps a pack's sequences apart, by reversing one and watching the outputs for the next."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ttsstream.audio.user_code import seeded
from ttsstream.errors import SettingsError
from ttsstream.hf.inputs import find_time_axis

# A dense model repeats its outputs exactly. A mixture of experts rounds a token by how many others share its expert.
EXPERTS_TOLERANCE, EXPERTS_HALF_PRECISION_TOLERANCE = 1e-4, 2e-2  # as shares of the largest output


@dataclass(frozen=True)
class Trial:
    """A batch's tokens with one sequence reversed, and the place of the sequence after it."""

    tokens: Tensor
    pack: int
    watched: Tensor  # bool [length]


def plan_trial(tokens: Any, sequence_ids: Tensor) -> Trial | None:
    """Return a trial on the first pack that holds two sequences, or None if there is none."""
    axis = find_time_axis(tokens, sequence_ids.shape)
    for pack, owners in enumerate(sequence_ids if axis else ()):
        first, watched = (owners == owners[0]).nonzero()[:, 0], owners == owners[0] + 1
        changed = tokens.clone()
        row = changed.movedim(axis, 1)[pack]
        row[first] = row[first.flip(0)]
        if watched.any() and not torch.equal(changed, tokens):
            return Trial(changed, pack, watched)
    return None


def check_separation(
    model: Any, inputs: Mapping[str, Any], tokens_name: str, trial: Trial | None, *, mixed_precision: bool
) -> None:
    """Refuse a model whose outputs for a sequence depend on the sequence before it.

    A rank without a trial runs the model all the same, since a sharded model needs all ranks. A model that returns
    nothing for each token passes. The model is left in evaluation mode, and the random generators as they were.
    """
    tokens = inputs[tokens_name]
    changed = trial.tokens.to(tokens) if trial else tokens
    model.eval()
    before, after = (_watch(model, {**inputs, tokens_name: each}, each, trial) for each in (tokens, changed))
    if before is None or after is None:
        return
    if (before - after).abs().max() > _find_tolerance(model, mixed_precision) * before.abs().max():
        raise SettingsError(
            f"{type(model).__name__} does not keep the sequences of a pack apart: its outputs for one sequence change "
            "with the sequence before it. Use padded batches, without packing=, or a model that masks its attention "
            "by position_ids, such as Llama or Qwen, and give it no attention_mask."
        )


def _watch(model: Any, inputs: Mapping[str, Any], tokens: Tensor, trial: Trial | None) -> Tensor | None:
    """Run the model, and return the watched part of its first output that has a value for each token."""
    devices = [] if tokens.device.type == "cpu" else [tokens.device]
    with torch.no_grad(), seeded(0), torch.random.fork_rng(devices, device_type=tokens.device.type):
        outputs = model(**inputs)
    if trial is None:
        return None
    for output in _list_outputs(outputs):
        if axis := find_time_axis(output, (len(tokens), len(trial.watched))):
            part: Tensor = output.movedim(axis, 1)[trial.pack, trial.watched]
            return part.float().nan_to_num(posinf=0, neginf=0)
    return None


def _list_outputs(outputs: Any) -> list[Any]:
    if isinstance(outputs, Mapping):
        return list(outputs.values())
    return list(outputs) if isinstance(outputs, tuple | list) else [outputs]


def _find_tolerance(model: Any, mixed_precision: bool) -> float:
    if not any("expert" in name for name, _ in model.named_parameters()):
        return 0.0
    if mixed_precision or any(each.dtype.itemsize < 4 for each in model.parameters()):
        return EXPERTS_HALF_PRECISION_TOLERANCE
    return EXPERTS_TOLERANCE
