"""The priors of a whole padded batch, in torch, as prior.py gives them. Beyond a row's lengths they are meaningless."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from ttsstream.dsp.masks_torch import mask_padding, on_axis, positions
from ttsstream.dsp.prior import COARSE_SCALING, coarse_size


def beta_binomial(rows: Tensor, n: Tensor, scaling: float, size: tuple[int, int]) -> Tensor:
    """Return [len(rows), *size], where row i = 1..rows is the pmf over 0..n that the host's kernel describes."""
    rows, n = rows[:, None, None], n[:, None, None]
    i, k = torch.minimum(positions(size[0], rows)[:, None] + 1, rows), positions(size[1], rows)
    alpha, beta, left = scaling * i.float(), scaling * (rows + 1 - i).float(), (n - k).clamp(min=1).float()
    rises = (left * (k.float() + alpha) / ((k + 1).float() * (left - 1 + beta))).log()  # from the term k to the next
    # Summed outward from the mean, the logarithms that matter stay small. float32's lgamma would lose three digits.
    above = k >= n * i // (rows + 1)
    upward = functional.pad((rises * above).cumsum(2), (1, -1))
    downward = (rises * ~above).flip(2).cumsum(2).flip(2)
    return (upward - downward).masked_fill(k > n, -torch.inf).softmax(2)


def interpolated_prior(
    kind: str, coarse: Sequence[Tensor], wanted: Sequence[Tensor], kept: Sequence[Tensor], size: tuple[int, int]
) -> Tensor:
    """Return [rows, *size]. The others are each row's frames and tokens: before stretching, after it, and not zero."""
    (frames, tokens), (most_frames, most_tokens) = coarse, coarse_size(*size)
    if kind == "radmmm":
        prior = beta_binomial(frames, tokens - 1, COARSE_SCALING[kind], (most_frames, most_tokens))
    else:
        prior = beta_binomial(tokens, frames, COARSE_SCALING[kind], (most_tokens, most_frames + 1)).mT
    prior = _interpolate_rows(_interpolate_rows(prior, 1, frames, wanted[0], size[0]), 2, tokens, wanted[1], size[1])
    if kind == "fastpitch":
        return mask_padding(mask_padding(prior, kept[1]), kept[0], axis=1)
    prior = mask_padding(prior, wanted[1])
    return prior / prior.sum(dim=2, keepdim=True)


def _interpolate_rows(values: Tensor, axis: int, old: Tensor, new: Tensor, size: int) -> Tensor:
    """Interpolate each row linearly from its `old` length to its `new` one. Whole numbers keep the places exact."""
    old, new = old[:, None], new[:, None]
    targets, steps = torch.minimum(positions(size, old), new - 1) * (old - 1), (new - 1).clamp(min=1)
    before = torch.minimum(targets // steps, old - 2)
    weights = (targets - before * steps).float() / steps.float()
    index = on_axis(before, axis, 3).expand(*values.shape[:axis], size, *values.shape[axis + 1 :])
    return torch.lerp(values.gather(axis, index), values.gather(axis, index + 1), on_axis(weights, axis, 3))
