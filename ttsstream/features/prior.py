"""The alignment prior, as [frames, tokens]."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ttsstream.dsp.prior import alignment_prior, coarse_size, kept_size
from ttsstream.features.example import Example
from ttsstream.features.feature import Feature

if TYPE_CHECKING:
    from torch import Tensor

    from ttsstream.features.device_batch import DeviceBatch


def _on_host(example: Example) -> NDArray[np.float32] | None:
    return alignment_prior(example.frames, len(example.tokens), example.recipe.prior)


def _on_device(batch: "DeviceBatch") -> "Tensor":
    from ttsstream.dsp import prior_torch

    settings, frames, tokens = batch.recipe.prior, batch.lengths["frames"], batch.lengths["tokens"]
    size = batch.padded["frames"], batch.padded["tokens"]
    if settings.kind == "exact":
        return prior_torch.beta_binomial(frames, tokens - 1, settings.scaling, size)
    sizes = batch[SIZES].unbind(1)
    return prior_torch.interpolated_prior(settings.kind, sizes[:2], (frames, tokens), sizes[2:], size)


def _sizes(example: Example) -> NDArray[np.int64]:
    """These hang on how float64 rounds, which a device may not have."""
    size = example.frames, len(example.tokens)
    kept = kept_size(*size) if example.recipe.prior.kind == "fastpitch" else size
    return np.array([*coarse_size(*size), *kept], np.int64)


SIZES = Feature("_prior_sizes", _sizes, is_on=lambda recipe: recipe.prior.kind != "exact")
FEATURES = (
    Feature(
        "attn_prior",
        _on_host,
        ("frames", "tokens"),
        _on_device,
        needs=(SIZES,),
        is_on=lambda recipe: recipe.prior.kind != "none" and recipe.has_tokens,
    ),
)
