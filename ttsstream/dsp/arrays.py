"""Arrays in the form that the kernels take, which check no bounds."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def prepare_audio(audio: NDArray[Any]) -> NDArray[Any]:
    """Return contiguous int16 or float32 audio. It is read-only, or numba would compile once more for that."""
    prepared = np.ascontiguousarray(audio, np.int16 if audio.dtype == np.int16 else np.float32).view()
    prepared.flags.writeable = False
    return prepared


def prepare_output(out: NDArray[np.float32] | None, rows: int, columns: int) -> NDArray[np.float32]:
    """Return a new [rows, columns], or else `out` if a kernel can write that much into its top left corner."""
    if out is None:
        return np.empty((rows, columns), np.float32)
    if out.dtype != np.float32 or not out.flags.c_contiguous or out.shape[0] < rows or out.shape[1] < columns:
        raise ValueError(f"`out` must be contiguous float32 of at least {rows, columns}, not {out.dtype} {out.shape}.")
    return out
