"""The mel of a whole padded batch, in torch, as mel.py gives it. Beyond a row's length it is finite but meaningless."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ttsstream.dsp.masks_torch import positions
from ttsstream.dsp.mel import filterbank, hann_window, normalize_mel
from ttsstream.dsp.precision_torch import in_float32
from ttsstream.recipe.model import Mel

WITH_FFT = ("cpu", "cuda")  # devices
TINY = 1e-30  # under the root, whose slope at 0 is infinite


def log_mel(audio: Tensor, lengths: Tensor, sample_rate: int, settings: Mel, real_only: bool) -> Tensor:
    """Return [rows, n_mels, frames], for audio [rows, samples] that is padded with zeros."""
    analysis, bank = _tables(sample_rate, settings, real_only, audio.device)
    mel = (bank @ _magnitudes(audio, lengths, settings, analysis, bank.shape[1]).mT).contiguous()
    if settings.compression == "log":
        return mel.clamp_(min=settings.floor).log_()
    return mel.log1p_() if settings.compression == "log1p" else mel


def mel_of_whole_rows(audio: Tensor, sample_rate: int, settings: Mel) -> Tensor:
    """Return the normalized [..., n_mels, frames] of [..., samples]."""
    rows = audio.float().reshape(-1, audio.shape[-1])
    lengths = torch.full((len(rows),), rows.shape[1], device=rows.device)
    with in_float32(rows.device):
        mel = log_mel(rows, lengths, sample_rate, settings, rows.device.type not in WITH_FFT)
    return normalize_mel(mel, settings).reshape(*audio.shape[:-1], *mel.shape[1:])


def spectrogram(audio: Tensor, lengths: Tensor, settings: Mel, real_only: bool) -> Tensor:
    """Return [rows, n_fft // 2 + 1, frames]."""
    analysis, _ = _tables(None, settings, real_only, audio.device)
    return _magnitudes(audio, lengths, settings, analysis, settings.n_fft // 2 + 1).mT


def add_noise(mel: Tensor, key: int, frames: int, level: float) -> None:
    """Add to the first frames of one row. It has a generator of its own, so its batch makes no difference."""
    generator = torch.Generator(mel.device).manual_seed(key)
    mel[:, :frames] += mel.new_empty(len(mel), frames).normal_(std=level, generator=generator)


def _magnitudes(audio: Tensor, lengths: Tensor, settings: Mel, analysis: Tensor, bins: int) -> Tensor:
    frames = _with_margins(audio, lengths, settings).unfold(1, settings.n_fft, settings.hop_length)
    if analysis.ndim == 2:
        real, imaginary = (frames @ analysis).chunk(2, dim=2)
    else:
        spectrum = torch.fft.rfft(frames * analysis)[..., :bins]
        real, imaginary = spectrum.real, spectrum.imag
    power = torch.addcmul(real * real, imaginary, imaginary)
    if settings.epsilon or audio.requires_grad:
        power += settings.epsilon or TINY
    return power if settings.power == 2 else power.sqrt_()


def _with_margins(audio: Tensor, lengths: Tensor, settings: Mel) -> Tensor:
    """Pad before each row's first sample and after its own last one."""
    margin = settings.margin
    padded = functional.pad(audio, (margin, margin))
    if settings.padding == "zeros":
        return padded
    outward, period = positions(margin, lengths), (2 * lengths[:, None] - 2).clamp(min=1)
    edges = torch.cat([(-1 - outward).expand(len(audio), margin), lengths[:, None] + outward], dim=1)
    mirrored = torch.minimum(edges.abs() % period, period - edges.abs() % period)
    return padded.scatter_(1, edges + margin, audio.gather(1, mirrored))


@lru_cache(maxsize=16)
@torch.inference_mode(False)  # or a validation would leave tables that no gradient can pass
def _tables(sample_rate: int | None, settings: Mel, real_only: bool, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the window, or the windowed Fourier basis, and the filterbank, both up to the last bin that is used.

    They are no module's buffers, which `half()` would round and DistributedDataParallel would send at each step.
    """
    analysis = hann_window(settings)
    bank = filterbank(sample_rate, settings) if sample_rate else np.ones((1, settings.n_fft // 2 + 1))
    bank = bank[:, : 1 + np.flatnonzero(bank.any(axis=0)).max(initial=0)]
    if real_only:
        angles = np.outer(np.arange(settings.n_fft), np.arange(bank.shape[1])) * (2 * np.pi / settings.n_fft)
        analysis = np.hstack([np.cos(angles), np.sin(angles)]) * analysis[:, None]
    tables = [torch.from_numpy(table.astype(np.float32)).to(device, non_blocking=True) for table in (analysis, bank)]
    return tables[0], tables[1]
