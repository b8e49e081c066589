"""Warns a model that would wait for cuDNN at each new shape of our batches."""

import logging
import os
from functools import cache

import torch

from ttsstream.loading.reader import Reader

# torch's scaled_dot_product_attention tries cuDNN first on these GPUs (H100, B200) with a later cuDNN than this.
COMPUTE_CAPABILITIES = (9, 10)
LAST_CUDNN_THAT_IS_NOT_PREFERRED = 91500


def warn_of_attention_plans(reader: Reader) -> None:
    """Warn on rank 0 if the batches vary in shape, and this process's GPU would plan attention anew for each shape."""
    options = reader.plan.options
    has_fixed_shapes = options.shapes.max_shapes or options.pack_length or reader.view.recipe.segment.samples
    if not reader.rank and not has_fixed_shapes and _prefers_cudnn_attention():
        _warn_once()


def _prefers_cudnn_attention() -> bool:
    if not torch.cuda.is_initialized() or torch.version.hip or os.environ.get("TORCH_CUDNN_SDPA_DEPRIORITIZED") == "1":
        return False
    return (
        torch.cuda.get_device_capability()[0] in COMPUTE_CAPABILITIES
        and (torch.backends.cudnn.version() or 0) > LAST_CUDNN_THAT_IS_NOT_PREFERRED
        and hasattr(torch.backends.cuda, "cudnn_sdp_enabled")
        and torch.backends.cuda.cudnn_sdp_enabled()
    )


@cache
def _warn_once() -> None:
    logging.getLogger("ttsstream").warning(
        "These batches come in many shapes. On this GPU, scaled_dot_product_attention in half precision builds a cuDNN "
        "plan for each new shape, which takes about a second. If your model has attention, call "
        "torch.backends.cuda.enable_cudnn_sdp(False), or give the dataset shapes=Shapes(max_shapes=16)."
    )
