"""The mel, the contours and the prior of a whole padded batch, in torch, as the host's kernels give them.

Nothing here reads a tensor's values on the host, or computes in anything wider than float32. What lies beyond a row's
own length is finite but meaningless, until `masked` clears it.
"""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ttsstream.dsp.mel import filterbank, hann_window
from ttsstream.dsp.prior import COARSE_SCALING, coarse_size
from ttsstream.recipe.model import F0, EnergyKind, Mel

FAR = 2.0**23  # frames; float32 still counts exactly here


def masked(values: Tensor, lengths: Tensor, axis: int = -1) -> Tensor:
    """Return the values with zeros beyond each row's length on that axis."""
    places = _places(values.shape[axis], lengths)
    return values.masked_fill(_along(places >= lengths[:, None], axis, values.ndim), 0)


def log_mel(audio: Tensor, lengths: Tensor, sample_rate: int, settings: Mel, real_only: bool) -> Tensor:
    """Return [rows, n_mels, 1 + samples // hop_length], for audio [rows, samples] that is padded with zeros."""
    analysis, bank = _tables(sample_rate, settings, real_only, audio.device)
    frames = _centred(audio, lengths, settings).unfold(1, settings.n_fft, settings.hop_length)
    if real_only:
        real, imaginary = (frames @ analysis).chunk(2, dim=2)
    else:
        spectrum = torch.fft.rfft(frames * analysis)[..., : bank.shape[1]]
        real, imaginary = spectrum.real, spectrum.imag
    power = torch.addcmul(real * real, imaginary, imaginary)
    mel = (bank @ (power if settings.power == 2 else power.sqrt_()).mT).contiguous()
    if settings.compression == "log":
        return mel.clamp_(min=settings.floor).log_()
    return mel.log1p_() if settings.compression == "log1p" else mel


def energy(log_mel: Tensor, kind: EnergyKind) -> Tensor:
    if kind == "norm":
        return log_mel.square().sum(dim=1).sqrt()
    return log_mel.mean(dim=1) if kind == "mean" else (log_mel.mean(dim=1) + 20) / 20


def standardized(values: Tensor, mean: Tensor, std: Tensor, voiced: Tensor) -> Tensor:
    return (values - mean[:, None]) / std.masked_fill(std == 0, 1)[:, None] * voiced


def scaled_f0(hertz: Tensor, settings: F0, *, mean: Tensor, std: Tensor) -> Tensor:
    voiced, f0 = hertz > 0, hertz
    if settings.scale == "log":
        f0 = hertz.masked_fill(hertz < float(np.float32(settings.fmin)), 1).log()
    elif settings.scale == "standard":
        f0 = standardized(hertz, mean, std, voiced)
    if settings.distance_transform:
        distance = torch.minimum(_frames_since(voiced), _frames_since(voiced.flip(1)).flip(1))
        f0 = f0 - distance.clamp(min=1).log() * voiced.any(dim=1, keepdim=True)
    return f0


def beta_binomial(rows: Tensor, n: Tensor, scaling: float, size: tuple[int, int]) -> Tensor:
    """Return [len(rows), *size], where row i = 1..rows is the pmf over 0..n that the host's kernel describes."""
    rows, n = rows[:, None, None], n[:, None, None]
    i, k = torch.minimum(_places(size[0], rows)[:, None] + 1, rows), _places(size[1], rows)
    alpha, beta, left = scaling * i.float(), scaling * (rows + 1 - i).float(), (n - k).clamp(min=1).float()
    rises = (left * (k.float() + alpha) / ((k + 1).float() * (left - 1 + beta))).log()  # from the term k to the next
    # Summed outward from the mean, the logarithms that matter stay small. float32's lgamma would lose three digits.
    above = k >= n * i // (rows + 1)
    upward = functional.pad((rises * above).cumsum(2), (1, -1))
    downward = (rises * ~above).flip(2).cumsum(2).flip(2)
    return (upward - downward).masked_fill(k > n, -torch.inf).softmax(2)


def interpolated_prior(
    kind: str, coarse: tuple[Tensor, Tensor], wanted: tuple[Tensor, Tensor], size: tuple[int, int]
) -> Tensor:
    """Return [rows, *size]. `coarse` and `wanted` give each row's frames and tokens, before and after stretching."""
    (frames, tokens), (most_frames, most_tokens) = coarse, coarse_size(*size)
    if kind == "radmmm":
        prior = beta_binomial(frames, tokens - 1, COARSE_SCALING[kind], (most_frames, most_tokens))
    else:
        prior = beta_binomial(tokens, frames, COARSE_SCALING[kind], (most_tokens, most_frames + 1)).mT
    prior = _stretched(_stretched(prior, 1, frames, wanted[0], size[0]), 2, tokens, wanted[1], size[1])
    prior = masked(prior, wanted[1])
    return prior / prior.sum(dim=2, keepdim=True) if kind == "radmmm" else prior


def _stretched(values: Tensor, axis: int, old: Tensor, new: Tensor, size: int) -> Tensor:
    """Interpolate each row linearly from its `old` length to its `new` one. Whole numbers keep the places exact."""
    old, new = old[:, None], new[:, None]
    places, steps = torch.minimum(_places(size, old), new - 1) * (old - 1), (new - 1).clamp(min=1)
    before = torch.minimum(places // steps, old - 2)
    weights = (places - before * steps).float() / steps.float()
    index = _along(before, axis, 3).expand(*values.shape[:axis], size, *values.shape[axis + 1 :])
    return torch.lerp(values.gather(axis, index), values.gather(axis, index + 1), _along(weights, axis, 3))


def _centred(audio: Tensor, lengths: Tensor, settings: Mel) -> Tensor:
    """Add half a frame before each row's first sample and after its own last one."""
    half = settings.n_fft // 2
    padded = functional.pad(audio, (half, half))
    if settings.padding == "zeros":
        return padded
    outward, period = _places(half, lengths), (2 * lengths[:, None] - 2).clamp(min=1)
    edges = torch.cat([(-1 - outward).expand(len(audio), half), lengths[:, None] + outward], dim=1)
    mirrored = torch.minimum(edges.abs() % period, period - edges.abs() % period)
    return padded.scatter_(1, edges + half, audio.gather(1, mirrored))


def _frames_since(marked: Tensor) -> Tensor:
    frames = _places(marked.shape[1], marked).float()
    return frames - frames.expand_as(marked).masked_fill(~marked, -FAR).cummax(dim=1).values


def _places(count: int, beside: Tensor) -> Tensor:
    return torch.arange(count, device=beside.device)


def _along(values: Tensor, axis: int, axes: int) -> Tensor:
    """Give [rows, places] this many axes, with the places on that one."""
    return values.view(*values.shape, *[1] * (axes - 2)).movedim(1, axis)


@lru_cache(maxsize=16)
def _tables(sample_rate: int, settings: Mel, real_only: bool, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the window, or the windowed Fourier basis, and the filterbank, both up to the last bin that is used.

    They are no module's buffers, which `half()` would round and DistributedDataParallel would send at each step.
    """
    analysis, bank = hann_window(settings), filterbank(sample_rate, settings)
    bank = bank[:, : 1 + np.flatnonzero(bank.any(axis=0)).max(initial=0)]
    if real_only:
        angles = np.outer(np.arange(settings.n_fft), np.arange(bank.shape[1])) * (2 * np.pi / settings.n_fft)
        analysis = np.hstack([np.cos(angles), np.sin(angles)]) * analysis[:, None]
    first, second = (
        torch.from_numpy(table.astype(np.float32)).to(device, non_blocking=True) for table in (analysis, bank)
    )
    return first, second
