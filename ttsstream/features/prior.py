"""The alignment prior, as [frames, tokens]."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ttsstream.dsp.prior import alignment_prior, coarse_size, kept_size
from ttsstream.features.audio import FRAME_COUNT
from ttsstream.features.feature import Feature
from ttsstream.features.text import TOKEN_COUNT
from ttsstream.features.utterance import Utterance

if TYPE_CHECKING:
    from torch import Tensor

    from ttsstream.features.device_batch import DeviceBatch


def _on_host(utterance: Utterance) -> NDArray[np.float32] | None:
    room = utterance.rooms.get("attn_prior")
    return alignment_prior(utterance.frames, utterance.compute(TOKEN_COUNT), utterance.recipe.prior, room)


def _on_device(batch: "DeviceBatch") -> "Tensor":
    from ttsstream.dsp import prior_torch

    settings, frames, tokens = batch.recipe.prior, batch.lengths["frames"], batch.lengths["tokens"]
    size = batch.padded["frames"], batch.padded["tokens"]
    if settings.kind == "exact":
        return prior_torch.beta_binomial(frames, tokens - 1, settings.scaling, size)
    sizes = batch.compute(SIZES).unbind(1)
    return prior_torch.interpolated_prior(settings.kind, sizes[:2], (frames, tokens), sizes[2:], size)


def _sizes(utterance: Utterance) -> NDArray[np.int64]:
    """Return the sizes that an interpolated prior is resized between. They need float64, which a device may lack."""
    size = utterance.frames, utterance.compute(TOKEN_COUNT)
    kept = kept_size(*size) if utterance.recipe.prior.kind == "fastpitch" else size
    return np.array([*coarse_size(*size), *kept], np.int64)


SIZES = Feature(
    "_prior_sizes", _sizes, inputs=(FRAME_COUNT, TOKEN_COUNT), is_on=lambda recipe: recipe.prior.kind != "exact"
)
FEATURES = (
    Feature(
        "attn_prior",
        _on_host,
        inputs=(FRAME_COUNT, TOKEN_COUNT, SIZES),
        settings=("prior.kind", "prior.scaling"),
        axes=("frames", "tokens"),
        on_device=_on_device,
        is_on=lambda recipe: recipe.prior.kind != "none" and recipe.has_tokens,
    ),
)
