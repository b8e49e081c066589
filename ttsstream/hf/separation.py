"""Finds out whether a model keeps the sequences of a pack apart, by running it on two tiny packs."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ttsstream.audio.user_code import seeded
from ttsstream.errors import SettingsError

LENGTH = 4  # of each sequence
# The packs end in the same sequence, so its outputs may differ only by rounding.
PACKS = ((1, 1, 1, 1, 1, 2, 1, 2), (2, 2, 2, 2, 1, 2, 1, 2))
# As shares of the largest output. A mixture of experts does not round equal tokens alike.
TOLERANCE, HALF_PRECISION_TOLERANCE = 1e-4, 2e-2


def check_separation(model: Any, inputs: Mapping[str, Any], *, mixed_precision: bool) -> None:
    """Refuse a model whose outputs for a sequence depend on the sequence before it in the pack.

    `inputs` are those of a real packed batch, on the model's device. A model passes unchecked if it takes no token ids,
    or returns nothing for each token. The model is left in evaluation mode, and the random generators as they were.
    """
    name = getattr(model, "main_input_name", "input_ids")
    tokens = inputs.get(name)
    if not isinstance(tokens, Tensor) or tokens.is_floating_point():
        return
    devices = [] if tokens.device.type == "cpu" else [tokens.device]
    model.eval()
    with torch.no_grad(), seeded(0), torch.random.fork_rng(devices, device_type=tokens.device.type):
        outputs = model(**_make_packs(inputs, name))

    for output in _list_outputs(outputs):
        if isinstance(output, Tensor) and output.shape[:2] == (len(PACKS), 2 * LENGTH):
            first, second = output[:, LENGTH:].float().nan_to_num(posinf=0, neginf=0)
            is_coarse = mixed_precision or any(each.dtype.itemsize < 4 for each in model.parameters())
            tolerance = HALF_PRECISION_TOLERANCE if is_coarse else TOLERANCE
            if (first - second).abs().max() > tolerance * first.abs().max():
                raise SettingsError(
                    f"{type(model).__name__} does not keep the sequences of a pack apart: its outputs for one "
                    "sequence change with the sequence before it, although position_ids restart. Use padded batches, "
                    "without packing=, or a model that masks its attention by position_ids, such as Llama or Qwen."
                )
            return


def _make_packs(inputs: Mapping[str, Any], tokens_name: str) -> dict[str, Any]:
    """Return inputs like these for `PACKS`. Any further array repeats its first token's value."""
    tokens = inputs[tokens_name]
    shape = len(PACKS), 2 * LENGTH
    ids = tokens.new_tensor(PACKS)
    bounds = torch.arange(0, ids.numel() + 1, LENGTH, dtype=torch.int32, device=tokens.device)
    made = {
        "position_ids": torch.arange(LENGTH, device=tokens.device).repeat(len(PACKS), 2),
        "cu_seq_lens_q": bounds,
        "cu_seq_lens_k": bounds,
        "max_length_q": LENGTH,
        "max_length_k": LENGTH,
    }
    packs = {}
    for name, value in inputs.items():
        if name in made:
            packs[name] = made[name]
        elif isinstance(value, Tensor) and value.shape[:2] == tokens.shape[:2]:
            further = value.shape[2:]  # such as codebooks
            source = ids.reshape(shape + (1,) * len(further)) if name in (tokens_name, "labels") else value[:1, :1]
            packs[name] = source.expand(*shape, *further).to(value.dtype).contiguous()
        else:
            packs[name] = value
    return packs


def _list_outputs(outputs: Any) -> list[Any]:
    if isinstance(outputs, Mapping):
        return list(outputs.values())
    return list(outputs) if isinstance(outputs, tuple | list) else [outputs]
