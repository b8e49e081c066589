"""The beta-binomial alignment prior of Badlani et al. 2021, arXiv:2108.10447, and two trainers' approximations."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from ttsstream.dsp.arrays import prepare_output
from ttsstream.dsp.jit import inlined, kernel
from ttsstream.dsp.lanes import LANES, Floats, load, pick, spread, store_before
from ttsstream.recipe.model import Prior

NEGLIGIBLE = 1e-50  # relative to a row's centre; float32 holds it as 0
COARSE_SCALING = {"radmmm": 0.05, "fastpitch": 1.0}


def alignment_prior(
    frames: int, tokens: int, settings: Prior, out: NDArray[np.float32] | None = None
) -> NDArray[np.float32] | None:
    """Return how likely each mel frame is to belong to each token, as [frames, tokens]; None for the kind "none".

    Rows sum to 1, except FastPitch's. Only the exact kind uses `scaling`: a smaller one widens the diagonal.
    With `out`, the result is written into that array's top left corner, and the rest may hold anything afterwards.
    """
    if settings.kind == "none":
        return None
    out = prepare_output(out, frames, tokens)
    prior = out[:frames, :tokens]
    if settings.kind == "exact":
        _write_beta_binomial(frames, tokens - 1, settings.scaling, out)
        return prior
    coarse_frames, coarse_tokens = coarse_size(frames, tokens)
    coarse = _coarse_prior(settings.kind, coarse_frames, coarse_tokens)
    _write_resized(coarse, coarse_tokens, frames, tokens, settings.kind == "radmmm", out)
    if settings.kind == "fastpitch":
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
def _coarse_prior(kind: str, frames: int, tokens: int) -> Floats:
    """Return [frames, tokens + LANES], whose last columns are zeros that a vector may read."""
    coarse = np.zeros((frames, tokens + LANES), np.float32)
    if kind == "radmmm":
        _write_beta_binomial(frames, tokens - 1, COARSE_SCALING[kind], coarse)
    else:
        transposed = np.empty((tokens, frames + 1), np.float32)
        _write_beta_binomial(tokens, frames, COARSE_SCALING[kind], transposed)
        coarse[:, :tokens] = transposed[:, :-1].T
    return coarse


@kernel
def _write_beta_binomial(rows: int, n: int, scaling: float, out: Floats) -> None:
    """Write [rows, n + 1], where row i = 1..rows is the pmf with α = scaling·i and β = scaling·(rows + 1 − i)."""
    terms, ratios, places = np.empty(n + 1), np.empty(n), np.arange(n + 1.0)
    for row in range((rows + 1) // 2):
        alpha, beta = scaling * (row + 1), scaling * (rows - row)
        # Neighbouring terms have a closed-form ratio. Walking out from the mean keeps every term in range.
        centre = n * (row + 1) // (rows + 1)
        for k in range(n):  # divides in vectors
            rise, fall = (n - places[k]) * (places[k] + alpha), (places[k] + 1) * (n - places[k] - 1 + beta)
            ratios[k] = (fall if k < centre else rise) / (rise if k < centre else fall)
        terms[:] = 0
        terms[centre] = total = term = 1.0
        for k in range(centre, n):
            term *= ratios[np.uint64(k)]
            if term < NEGLIGIBLE:
                break
            terms[np.uint64(k + 1)] = term
            total += term
        term = 1.0
        for k in range(centre - 1, -1, -1):
            term *= ratios[np.uint64(k)]
            if term < NEGLIGIBLE:
                break
            terms[np.uint64(k)] = term
            total += term
        upper, mirrored, scale = out[row], out[rows - 1 - row], 1 / total
        for k in range(n + 1):
            upper[k] = terms[k] * scale
        for k in range(n + 1):
            mirrored[k] = terms[np.uint64(n - k)] * scale


@kernel
def _write_resized(source: Floats, old_columns: int, rows: int, columns: int, normalize: bool, out: Floats) -> None:
    """Interpolate linearly, corner to corner, as `scipy.ndimage.zoom` does at order 1, and let rows sum to 1 if asked.

    The two widths are alike, so neighbouring columns mostly come from neighbouring ones. Up to eight of those are one
    vector. Its other lanes are overwritten by the next vector, or fall beyond the corner.
    """
    above, upper_weights, lower_weights = _find_taps(len(source), rows)
    left, left_weights, right_weights = _find_taps(old_columns, columns)
    starts, firsts, vectors = np.empty(columns, np.int64), np.empty(columns, np.int64), 0
    shares = np.zeros(source.shape[1], np.float32)  # of each old column in the sum of a new row
    for j in range(columns):
        if j == 0 or left[j] != left[j - 1] + 1 or j - starts[vectors - 1] == LANES:
            starts[vectors], firsts[vectors] = j, left[j]  # the vector's first new column, and its first old one
            vectors += 1
        shares[left[j]] += left_weights[j]
        shares[left[j] + 1] += right_weights[j]
    sums = np.empty(len(source), np.float32)
    for i in range(len(source) if normalize else 0):
        sums[i] = _weigh_row(source, i, shares, old_columns)

    flat = out.reshape(out.size)
    for i in range(rows):
        row, up, down = above[i], upper_weights[i], lower_weights[i]
        if normalize:
            total = up * sums[row] + down * sums[row + 1]
            up, down = up / total, down / total
        upper = row * source.shape[1]
        lower = upper + source.shape[1]
        for vector in range(vectors):
            j, k = starts[vector], firsts[vector]
            at_left = spread(up) * load(source, upper + k) + spread(down) * load(source, lower + k)
            at_right = spread(up) * load(source, upper + k + 1) + spread(down) * load(source, lower + k + 1)
            values = load(left_weights, j) * at_left + load(right_weights, j) * at_right
            store_before(flat, i * out.shape[1] + j, values, len(flat))


@inlined
def _weigh_row(source: Floats, row: int, weights: Floats, count: int) -> np.float32:
    """Return the dot product of a row and the weights, which both go on with zeros after `count` numbers."""
    sums, total = spread(0), np.float32(0)
    for at in range(0, count, LANES):
        sums = sums + load(source, row * source.shape[1] + at) * load(weights, at)
    for lane in range(LANES):
        total += pick(sums, lane)
    return total


@kernel
def _find_taps(old: int, new: int) -> tuple[NDArray[np.int64], Floats, Floats]:
    """Return, for each new position, the old one before it, that one's weight and the next one's.

    The weights go on with zeros that a vector may read.
    """
    before = np.empty(new, np.int64)
    weights, next_weights = np.zeros(new + LANES, np.float32), np.zeros(new + LANES, np.float32)
    for i in range(new):
        place = i * ((old - 1) / max(new - 1, 1))
        before[i] = min(int(place), old - 2)
        next_weights[i] = min(place - before[i], 1.0)
        weights[i] = 1 - next_weights[i]
    return before, weights, next_weights
