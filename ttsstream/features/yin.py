"""YIN's normalized difference function, in the three forms that librosa has given it.

After de Cheveigné and Kawahara 2002, JASA 111(4). Sums run in the precision that librosa uses, mostly float32,
because its rounding decides quiet frames.
"""

from collections.abc import Iterator

import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from ttsstream.features.jit import kernel

BLOCK_FRAMES = 32
TINY = float(np.finfo(np.float64).tiny)


def normalized_differences(
    audio: NDArray[np.float32], *, flavor: str, frame_length: int, hop_length: int, longest_lag: int
) -> Iterator[NDArray[np.float64]]:
    """Yield blocks [frames, longest_lag + 1] that dip towards 0 at the lags where a frame repeats itself."""
    padded = np.pad(audio, frame_length // 2, mode="reflect" if flavor == "0.8" else "constant")
    all_frames = sliding_window_view(padded, frame_length)[::hop_length]
    # Long enough that no wanted lag wraps around.
    block = np.zeros((BLOCK_FRAMES, scipy.fft.next_fast_len(frame_length + longest_lag, real=True)), np.float32)
    for start in range(0, len(all_frames), BLOCK_FRAMES):
        count = min(BLOCK_FRAMES, len(all_frames) - start)
        stretch = padded[start * hop_length : (start + count - 1) * hop_length + frame_length]
        if flavor == "0.11":
            block[:count, :frame_length] = all_frames[start : start + count]
            spectrum = scipy.fft.rfft(block[:count])
            _square_magnitudes(spectrum.view(np.float32).ravel())
            correlation = scipy.fft.irfft(spectrum, block.shape[1])
            yield _whole_frame_differences(stretch, hop_length, correlation, longest_lag)
        else:
            starts = np.arange(count) * hop_length
            firsts, ends = starts + (flavor == "0.9"), starts + frame_length // 2 + 1
            # Frames overlap, so one running sum over the stretch is less work than FFTs of each.
            marks = np.union1d(firsts, ends)
            sums = _running_correlation(stretch.astype(np.float64), marks, longest_lag)
            correlation = sums[marks.searchsorted(ends)] - sums[marks.searchsorted(firsts)]
            yield _half_frame_differences(stretch, hop_length, frame_length // 2, correlation)


@kernel
def _square_magnitudes(pairs: NDArray[np.float32]) -> None:
    for k in range(len(pairs) // 2):
        pairs[2 * k] = pairs[2 * k] * pairs[2 * k] + pairs[2 * k + 1] * pairs[2 * k + 1]
        pairs[2 * k + 1] = 0


@kernel
def _running_correlation(x: NDArray[np.float64], marks: NDArray[np.int64], longest_lag: int) -> NDArray[np.float64]:
    """Return Σ_{j<mark} x_j·x_{j+τ} as [marks, longest_lag + 1]."""
    lags = -(-(longest_lag + 1) // 32) * 32  # whole vectors
    x = np.concatenate((x, np.zeros(lags)))
    sums, total = np.empty((len(marks), longest_lag + 1)), np.zeros(lags)
    j = 0
    for m in range(len(marks)):
        while j + 4 <= marks[m]:  # four samples for each load and store of the totals
            y = x[j:]
            a, b, c, d = y[0], y[1], y[2], y[3]
            for lag in range(lags):
                total[lag] += (a * y[lag] + b * y[lag + 1]) + (c * y[lag + 2] + d * y[lag + 3])
            j += 4
        while j < marks[m]:
            y = x[j:]
            for lag in range(lags):
                total[lag] += y[0] * y[lag]
            j += 1
        for lag in range(longest_lag + 1):
            sums[m, lag] = total[lag]
    return sums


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
    audio: NDArray[np.float32], hop: int, half: int, correlation: NDArray[np.float64]
) -> NDArray[np.float64]:
    """d(τ) = e(0) + e(τ) − 2·r(τ), over its running mean; e(τ) is the energy of the half frame after sample τ."""
    result, totals = np.empty_like(correlation), np.empty(correlation.shape[1])
    for t in range(len(correlation)):
        x, r, row = audio[t * hop :], correlation[t], result[t]
        behind, ahead, total = x[0] * x[0], np.float32(0), 0.0
        for j in range(half + 1):
            ahead += x[j] * x[j]
        first_energy, later = _significant(ahead - behind), x[half:]
        for lag in range(1, len(r)):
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
