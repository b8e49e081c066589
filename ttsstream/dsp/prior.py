"""The beta-binomial alignment prior of Badlani et al. 2021, arXiv:2108.10447, and two trainers' approximations."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from ttsstream.dsp.jit import kernel
from ttsstream.recipe.model import Prior

NEGLIGIBLE = 1e-50  # relative to a row's centre; float32 holds it as 0
COARSE_SCALING = {"radmmm": 0.05, "fastpitch": 1.0}


def alignment_prior(
    frames: int, tokens: int, settings: Prior, out: NDArray[np.float32] | None = None
) -> NDArray[np.float32] | None:
    """Return how likely each mel frame is to belong to each token, as [frames, tokens]; None for the kind "none".

    Rows sum to 1, except FastPitch's. Only the exact kind uses `scaling`: a smaller one widens the diagonal.
    """
    if settings.kind == "none":
        return None
    if out is not None:
        out[:frames, :tokens] = alignment_prior(frames, tokens, settings)
        return out[:frames, :tokens]
    if settings.kind == "exact":
        return _beta_binomial(frames, tokens - 1, settings.scaling)
    coarse = _coarse_prior(settings.kind, *coarse_size(frames, tokens))
    prior = _resize(coarse, frames, tokens)
    if settings.kind == "radmmm":
        prior *= 1 / np.einsum("ij->i", prior)[:, None]  # three times as fast as `sum` on rows this short
    else:
        kept_frames, kept_tokens = kept_size(frames, tokens)
        prior[kept_frames:] = prior[:, kept_tokens:] = 0
    return prior


def coarse_size(frames: int, tokens: int) -> tuple[int, int]:
    """Return the size of the prior that the two trainers compute, and then stretch to this one."""
    return max(1, round((frames + 1) / 100)) * 100, max(1, round((tokens + 1) / 20)) * 20


def kept_size(frames: int, tokens: int) -> tuple[int, int]:
    """Return the part of FastPitch's prior that is not zero.

    Rounding can push the last place past the end, where `scipy.ndimage.zoom` gives 0. FastPitch trains on that.
    """

    def kept_length(new: int, old: int) -> int:
        return new - ((new - 1) * ((old - 1) / max(new - 1, 1)) > old - 1)

    coarse_frames, coarse_tokens = coarse_size(frames, tokens)
    return kept_length(frames, coarse_frames), kept_length(tokens, coarse_tokens)


@lru_cache(maxsize=32)  # a batch's lengths are alike, so it needs only a few
def _coarse_prior(kind: str, frames: int, tokens: int) -> NDArray[np.float32]:
    if kind == "radmmm":
        return _beta_binomial(frames, tokens - 1, COARSE_SCALING[kind])
    return np.ascontiguousarray(_beta_binomial(tokens, frames, COARSE_SCALING[kind])[:, :-1].T)


@kernel
def _beta_binomial(rows: int, n: int, scaling: float) -> NDArray[np.float32]:
    """Return [rows, n + 1], where row i = 1..rows is the pmf with α = scaling·i and β = scaling·(rows + 1 − i)."""
    result = np.empty((rows, n + 1), np.float32)
    terms = np.empty(n + 1)
    for row in range((rows + 1) // 2):
        alpha, beta = scaling * (row + 1), scaling * (rows - row)
        # Neighbouring terms have a closed-form ratio. Walking out from the mean keeps every term in range.
        centre = n * (row + 1) // (rows + 1)
        terms[:] = 0
        terms[centre] = total = term = 1.0
        for k in range(centre, n):
            term *= (n - k) * (k + alpha) / ((k + 1) * (n - k - 1 + beta))
            if term < NEGLIGIBLE:
                break
            terms[k + 1] = term
            total += term
        term = 1.0
        for k in range(centre - 1, -1, -1):
            term *= (k + 1) * (n - k - 1 + beta) / ((n - k) * (k + alpha))
            if term < NEGLIGIBLE:
                break
            terms[k] = term
            total += term
        upper, mirrored, scale = result[row], result[rows - 1 - row], 1 / total
        for k in range(n + 1):
            upper[k] = mirrored[n - k] = terms[k] * scale
    return result


@kernel
def _resize(source: NDArray[np.float32], rows: int, columns: int) -> NDArray[np.float32]:
    """Interpolate linearly, corner to corner, as `scipy.ndimage.zoom` does at order 1."""
    above, down = _taps(source.shape[0], rows)
    left, across = _taps(source.shape[1], columns)
    result = np.empty((rows, columns), np.float32)
    line = np.empty(source.shape[1], np.float32)
    left = left.astype(np.uint32)  # spares each look-up the test for a negative index
    for i in range(rows):
        upper, lower, out = source[above[i]], source[above[i] + 1], result[i]
        upper_weight, lower_weight = down[i, 0], down[i, 1]
        for j in range(len(line)):
            line[j] = upper_weight * upper[j] + lower_weight * lower[j]
        for j in range(columns):
            out[j] = across[j, 0] * line[left[j]] + across[j, 1] * line[left[j] + np.uint32(1)]
    return result


@kernel
def _taps(old: int, new: int) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
    """Return, for each new position, the old one before it and the weights of that one and the next."""
    before, weights = np.empty(new, np.int64), np.empty((new, 2), np.float32)
    for i in range(new):
        place = i * ((old - 1) / max(new - 1, 1))
        before[i] = min(int(place), old - 2)
        weights[i, 1] = min(place - before[i], 1.0)
        weights[i, 0] = 1 - weights[i, 1]
    return before, weights
