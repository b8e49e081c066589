"""Computing in float32, whatever the trainer has set."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch


@contextmanager
def in_float32(device: torch.device) -> Iterator[None]:
    """Suspend autocast, and the TF32 or bfloat16 that a trainer may have allowed in float32's matrix products."""
    with ExitStack() as stack:
        with suppress(RuntimeError):  # this kind of device has no autocast
            stack.enter_context(torch.autocast(device.type, enabled=False))
        backends: Any = torch.backends
        if hasattr(backends, "fp32_precision"):
            for backend in (backends.cuda.matmul, backends.mkldnn.matmul):
                stack.callback(_restore_precision, backend, backend.fp32_precision)
        try:
            stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("highest")
        except RuntimeError:  # it was set for single backends, as torch allows from 2.9 on
            backends.cuda.matmul.fp32_precision = backends.mkldnn.matmul.fp32_precision = "ieee"
        yield


def _restore_precision(backend: Any, precision: str) -> None:
    backend.fp32_precision = "none"  # inherits it, as it may have done before
    if backend.fp32_precision != precision:
        backend.fp32_precision = precision
