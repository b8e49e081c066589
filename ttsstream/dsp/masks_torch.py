"""Places in a padded batch, in torch. Nothing here reads a tensor's values on the host."""

import torch
from torch import Tensor

FAR = 2.0**23  # float32 still counts exactly here


def mask_padding(values: Tensor, lengths: Tensor, axis: int = -1, pad: float = 0) -> Tensor:
    """Return the values with `pad` beyond each row's length on that axis."""
    return values.masked_fill(
        on_axis(positions(values.shape[axis], lengths) >= lengths[:, None], axis, values.ndim), pad
    )


def distance_from_marks(marked: Tensor) -> Tensor:
    """Return how far each place of [rows, places] is from the last marked one."""
    every = positions(marked.shape[1], marked).float()
    return every - every.expand_as(marked).masked_fill(~marked, -FAR).cummax(dim=1).values


def positions(count: int, beside: Tensor) -> Tensor:
    return torch.arange(count, device=beside.device)


def on_axis(values: Tensor, axis: int, axes: int) -> Tensor:
    """Give [rows, places] this many axes, with the places on that one."""
    return values.view(*values.shape, *[1] * (axes - 2)).movedim(1, axis)
