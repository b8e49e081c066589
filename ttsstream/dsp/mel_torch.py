"""The mel of a whole padded batch, in torch, as mel.py gives it. Beyond a row's length it is finite but meaningless."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ttsstream.dsp.masks_torch import places
from ttsstream.dsp.mel import filterbank, hann_window
from ttsstream.recipe.model import Mel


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


def add_noise(mel: Tensor, key: int, frames: int, level: float) -> None:
    """Add to the first frames of one row. It has a generator of its own, so its batch makes no difference."""
    generator = torch.Generator(mel.device).manual_seed(key)
    mel[:, :frames] += mel.new_empty(len(mel), frames).normal_(std=level, generator=generator)


def _centred(audio: Tensor, lengths: Tensor, settings: Mel) -> Tensor:
    """Add half a frame before each row's first sample and after its own last one."""
    half = settings.n_fft // 2
    padded = functional.pad(audio, (half, half))
    if settings.padding == "zeros":
        return padded
    outward, period = places(half, lengths), (2 * lengths[:, None] - 2).clamp(min=1)
    edges = torch.cat([(-1 - outward).expand(len(audio), half), lengths[:, None] + outward], dim=1)
    mirrored = torch.minimum(edges.abs() % period, period - edges.abs() % period)
    return padded.scatter_(1, edges + half, audio.gather(1, mirrored))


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
