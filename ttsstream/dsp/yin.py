"""YIN's normalized difference function, in the three forms that librosa has given it.

After de Cheveigné and Kawahara 2002, JASA 111(4). Sums run in the precision that librosa uses, mostly float32,
because its rounding decides quiet frames.
"""

from collections.abc import Iterator
from typing import TypeVar

import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from ttsstream.dsp.jit import kernel
from ttsstream.dsp.lanes import LANES  # loops over a multiple of this many lags run in whole vectors

BLOCK_FRAMES = 128
TAPS = 8  # samples that are multiplied for each load and store of the totals
MOST_PRODUCTS = 600_000  # for each hop; beyond this, two FFTs of the frame take less time
TINY = float(np.finfo(np.float64).tiny)
Float = TypeVar("Float", np.float32, np.float64)


def normalized_differences(
    audio: NDArray[np.float32], *, flavor: str, frame_length: int, hop_length: int, longest_lag: int
) -> Iterator[NDArray[np.float64]]:
    """Yield blocks [frames, longest_lag + 1] that dip towards 0 at the lags where a frame repeats itself."""
    half = frame_length // 2
    padded = np.pad(audio, (half, frame_length - half), mode="reflect" if flavor == "0.8" else "constant")
    frames, lags = 1 + len(audio) // hop_length, -(-(longest_lag + 1) // LANES) * LANES
    for first in range(0, frames, BLOCK_FRAMES):
        starts = np.arange(min(BLOCK_FRAMES, frames - first)) * hop_length
        stretch = padded[first * hop_length :][: starts[-1] + frame_length]
        if flavor == "0.11":
            if hop_length * lags <= MOST_PRODUCTS:
                marks = np.union1d(starts, starts + frame_length)
                correlation = _autocorrelate_in_pieces(stretch, marks, frame_length, hop_length, lags)
            else:
                correlation = _autocorrelate_by_fft(sliding_window_view(stretch, frame_length)[::hop_length], lags)
            yield _whole_frame_differences(stretch, hop_length, correlation, longest_lag)
        else:
            firsts, ends = starts + (flavor == "0.9"), starts + half + 1
            # Frames overlap, so one running sum over the stretch is less work than FFTs of each.
            marks = np.union1d(firsts, ends)
            sums = _running_correlation(stretch.astype(np.float64), marks, lags)
            windows = sums[marks.searchsorted(ends)] - sums[marks.searchsorted(firsts)]
            yield _half_frame_differences(stretch, hop_length, half, windows, longest_lag)


def _autocorrelate_by_fft(frames: NDArray[np.float32], lags: int) -> NDArray[np.float32]:
    size = scipy.fft.next_fast_len(frames.shape[1] + lags, real=True)  # long enough that no wanted lag wraps around
    result = np.empty((len(frames), lags), np.float32)
    for first in range(0, len(frames), 16):  # few enough to stay in the cache
        spectrum = scipy.fft.rfft(frames[first : first + 16], size)
        spectrum.real, spectrum.imag = spectrum.real**2 + spectrum.imag**2, 0
        result[first : first + 16] = scipy.fft.irfft(spectrum, size)[:, :lags]
    return result


@kernel
def _autocorrelate_in_pieces(
    x: NDArray[np.float32], marks: NDArray[np.int64], frame_length: int, hop: int, lags: int
) -> NDArray[np.float32]:
    """Return each frame's Σ x_j·x_{j+τ} as [frames, lags]. `marks` are the samples at which frames start or end.

    The products whose later sample lies between two marks are made once, for all the frames that share them.
    Nothing is subtracted, so a quiet frame keeps its precision beside a loud one.
    """
    frames = 1 + (len(x) - frame_length) // hop
    result, total = np.zeros((frames, lags), np.float32), np.empty(lags, np.float32)
    later = np.zeros(len(x) + lags, np.float32)
    for m in range(len(marks) - 1):
        begin, end = marks[m], marks[m + 1]
        later[begin:end] = x[begin:end]
        total.fill(0)
        done = end
        # The frames that hold this piece, the last one first: each adds a hop of earlier samples to the total.
        for t in range(min(begin // hop, frames - 1), max(-1, (end - 1 - frame_length) // hop), -1):
            first = max(t * hop, begin - lags)
            _add_products(x[first:done], later[first:], begin - first, end - first, total)
            done = first
            row = result[t]
            for lag in range(lags):
                row[lag] += total[lag]
        later[begin:end] = 0
    return result


@kernel
def _running_correlation(x: NDArray[np.float64], marks: NDArray[np.int64], lags: int) -> NDArray[np.float64]:
    """Return Σ_{j<mark} x_j·x_{j+τ} as [marks, lags]."""
    x = np.concatenate((x, np.zeros(lags)))
    sums, total, done = np.empty((len(marks), lags)), np.zeros(lags), 0
    for m, mark in enumerate(marks):
        _add_products(x[done:mark], x[done:], 0, len(x), total)
        for lag in range(lags):
            sums[m, lag] = total[lag]
        done = mark
    return sums


@kernel
def _add_products(x: NDArray[Float], y: NDArray[Float], begin: int, end: int, totals: NDArray[Float]) -> None:
    """Add Σ_j x_j·y_{j+τ} to totals[τ]. `y` must be 0 outside begin..end, which spares the lags that lead there."""
    whole = len(x) // TAPS * TAPS
    for j in range(0, whole, TAPS):
        low, high = max(0, begin - j - TAPS + 1) // LANES * LANES, -(-(end - j) // LANES) * LANES
        earlier, later, part = x[j:], y[j + low :], totals[low:high]
        for k in range(len(part)):
            products = earlier[0] * later[k]
            for i in range(1, TAPS):
                products += earlier[i] * later[k + i]
            part[k] += products
    for j in range(whole, len(x)):
        sample, later = x[j], y[j:]
        for k in range(len(totals)):
            totals[k] += sample * later[k]


@kernel
def _whole_frame_differences(
    audio: NDArray[np.float32], hop: int, correlation: NDArray[np.float32], longest_lag: int
) -> NDArray[np.float64]:
    """d(τ) = 2·(r(0) − r(τ)) − Σ_{j<τ} x_j², over its running mean. librosa leaves the last term out at τ = 1."""
    result, totals = np.empty((len(correlation), longest_lag + 1)), np.empty(longest_lag + 1)
    for t in range(len(correlation)):
        x, r, row = audio[t * hop :], correlation[t], result[t]
        energy = total = np.float32(0)
        for lag in range(1, longest_lag + 1):
            energy += x[lag - 1] * x[lag - 1]
            difference = np.float32(2) * (r[0] - r[lag]) - (energy if lag > 1 else np.float32(0))
            total += difference
            row[lag], totals[lag] = difference, total
        _divide_by_running_mean(row, totals)
    return result


@kernel
def _half_frame_differences(
    audio: NDArray[np.float32], hop: int, half: int, correlation: NDArray[np.float64], longest_lag: int
) -> NDArray[np.float64]:
    """d(τ) = e(0) + e(τ) − 2·r(τ), over its running mean; e(τ) is the energy of the half frame after sample τ."""
    result, totals = np.empty((len(correlation), longest_lag + 1)), np.empty(longest_lag + 1)
    for t in range(len(correlation)):
        x, r, row = audio[t * hop :], correlation[t], result[t]
        behind, ahead, total = x[0] * x[0], np.float32(0), 0.0
        for j in range(half + 1):
            ahead += x[j] * x[j]
        first_energy, later = _significant(ahead - behind), x[half:]
        for lag in range(1, longest_lag + 1):
            behind += x[lag] * x[lag]
            ahead += later[lag] * later[lag]
            row[lag] = np.float32(first_energy + _significant(ahead - behind)) - 2 * _significant(r[lag])
            totals[lag] = total = total + row[lag]
        _divide_by_running_mean(row, totals)
    return result


@kernel
def _significant(value: float) -> float:
    return value if abs(value) >= 1e-6 else 0.0


@kernel
def _divide_by_running_mean(differences: NDArray[np.float64], totals: NDArray[np.float64]) -> None:
    differences[0] = 1
    for lag in range(1, len(differences)):
        differences[lag] /= totals[lag] / lag + TINY
