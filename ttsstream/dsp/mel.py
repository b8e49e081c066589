"""The log-mel spectrogram, the energy of its frames, and the way back to audio after Griffin and Lim 1984."""

from functools import lru_cache
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ttsstream.dsp.arrays import prepare_audio, prepare_output
from ttsstream.dsp.fft import FftPlan, plan_fft
from ttsstream.dsp.spectrum import LOG, LOG1P, UNCOMPRESSED, Analysis, Filters, write_spectra
from ttsstream.errors import import_extra
from ttsstream.recipe.model import EnergyKind, Mel

Values = TypeVar("Values")
COMPRESSIONS = {"none": UNCOMPRESSED, "log": LOG, "log1p": LOG1P}
GRIFFIN_LIM_ROUNDS = 60
LOUDEST = 1e12  # far above any recording; a diverging model's mel would overflow float32


def log_mel(
    audio: NDArray[Any], sample_rate: int, settings: Mel, gain: float = 1.0, out: NDArray[np.float32] | None = None
) -> NDArray[np.float32]:
    """Return the compressed mel spectrogram as [n_mels, frames]. `audio * gain` is in [-1, 1].

    Frames have a Hann window, and are by default centred as in librosa's `melspectrogram`.
    With `out`, such as a row of a padded batch, the result is written into that array's top left corner.
    """
    return _filter_spectra(audio, gain, sample_rate, settings, out)


def normalize_mel(mel: Values, settings: Mel) -> Values:
    """Return an array or a tensor with the recipe's mean and deviation taken out."""
    return mel if (settings.mean, settings.std) == (0, 1) else (mel - settings.mean) / settings.std  # type: ignore[operator, return-value]


def spectrogram(
    audio: NDArray[Any], settings: Mel, gain: float = 1.0, out: NDArray[np.float32] | None = None
) -> NDArray[np.float32]:
    """Return [n_fft // 2 + 1, frames]: what the mel's filters are applied to. `out` is as for `log_mel`."""
    return _filter_spectra(audio, gain, None, settings, out)


def hann_window(settings: Mel) -> NDArray[np.float32]:
    """Return [n_fft], with zeros on both sides of a shorter window."""
    window = np.zeros(settings.n_fft, np.float32)
    margin = (settings.n_fft - settings.win_length) // 2
    hann = np.hanning(settings.win_length + (settings.window == "periodic"))
    window[margin : margin + settings.win_length] = hann[: settings.win_length]
    return window


def filterbank(sample_rate: int, settings: Mel) -> NDArray[np.float32]:
    """Return the triangular filters, as [n_mels, n_fft // 2 + 1].

    This equals `librosa.filters.mel`, whose import alone would cost each worker two seconds.
    """
    ends = np.array([settings.fmin, settings.fmax or sample_rate / 2])
    if settings.scale == "htk":
        corners = np.geomspace(700 + ends[0], 700 + ends[1], settings.n_mels + 2) - 700
    else:  # Slaney's scale is linear up to 1 kHz, which is 15 mels, and logarithmic above
        log_step = np.log(6.4) / 27
        low, high = np.minimum(ends, 1000) * 0.015 + np.log(np.maximum(ends, 1000) / 1000) / log_step
        mels = np.linspace(low, high, settings.n_mels + 2)
        corners = np.minimum(mels, 15) / 0.015 * np.exp(log_step * np.maximum(mels - 15, 0))
    left, peak, right = corners[:-2, None], corners[1:-1, None], corners[2:, None]
    hertz = np.fft.rfftfreq(settings.n_fft, 1 / sample_rate)
    triangles = np.minimum((hertz - left) / (peak - left), (right - hertz) / (right - peak)).clip(min=0)
    return np.asarray(triangles * 2 / (right - left) if settings.norm == "slaney" else triangles, np.float32)


def _filter_spectra(
    audio: NDArray[Any], gain: float, sample_rate: int | None, settings: Mel, out: NDArray[np.float32] | None
) -> NDArray[np.float32]:
    analysis, plan, filters = _make_tables(sample_rate, settings)
    bands, frames = len(filters.first_bins), settings.frames(len(audio))
    out = prepare_output(out, bands, frames)
    write_spectra(prepare_audio(audio), float(gain), frames, analysis, plan, filters, out)
    return out[:bands, :frames]


@lru_cache(maxsize=8)
def _make_tables(sample_rate: int | None, settings: Mel) -> tuple[Analysis, FftPlan, Filters]:
    """Return the settings as the kernel takes them. Without a rate, each bin is an uncompressed filter of its own."""
    if sample_rate:
        bank = filterbank(sample_rate, settings)
        first_bins = (bank > 0).argmax(axis=1)
        filters = Filters(bank[bank > 0], first_bins, first_bins + (bank > 0).sum(axis=1))
    else:
        bins = np.arange(settings.n_fft // 2 + 1)
        filters = Filters(np.ones(len(bins), np.float32), bins, bins + 1)
    analysis = Analysis(
        hop=settings.hop_length,
        margin=settings.margin,
        reflected=max(settings.margin, 0) if settings.padding == "reflect" else 0,
        power=settings.power,
        epsilon=float(settings.epsilon),
        compression=COMPRESSIONS[settings.compression] if sample_rate else UNCOMPRESSED,
        floor=float(settings.floor),
    )
    return analysis, plan_fft(hann_window(settings)), filters


def energy(log_mel: NDArray[np.float32], kind: EnergyKind) -> NDArray[np.float32]:
    """Return [frames] from [n_mels, frames]: the mean of the bands, that mean as (mean + 20) / 20, or their L2 norm."""
    if kind == "norm":
        return np.asarray(np.sqrt(np.square(log_mel).sum(axis=0)))
    values: NDArray[np.float32] = np.add.reduce(log_mel)  # `mean` takes twice as long
    values /= len(log_mel)
    if kind == "scaled_mean":
        values += 20
        values /= 20
    return values


def griffin_lim(mel: NDArray[np.float32], sample_rate: int, settings: Mel) -> NDArray[np.float32]:
    """Return audio [samples] whose mel is close to `mel` [n_mels, frames], which is as a batch has it."""
    librosa = import_extra("librosa", "librosa", "Griffin-Lim")
    bands = mel.astype(np.float64) * settings.std + settings.mean
    if settings.compression != "none":
        bands = np.exp(bands.clip(max=np.log(LOUDEST))) - (settings.compression == "log1p")
    # The filters are the recipe's own, so least squares serves every scale and norm.
    spectrum = np.linalg.pinv(filterbank(sample_rate, settings), 1e-4) @ bands
    magnitudes = spectrum.clip(0, LOUDEST).astype(np.float32) ** (1 / settings.power)
    framing = {"n_fft": settings.n_fft, "hop_length": settings.hop_length, "window": hann_window(settings)}
    # Silent frames at both ends give the first and the last samples as many windows as all others have.
    edge = -(-settings.n_fft // settings.hop_length)
    padded = np.pad(magnitudes, ((0, 0), (edge, edge)))
    audio = librosa.griffinlim(padded, n_iter=GRIFFIN_LIM_ROUNDS, center=False, random_state=0, **framing)
    start = edge * settings.hop_length + settings.margin
    return np.asarray(audio[start : start + mel.shape[1] * settings.hop_length], np.float32)
