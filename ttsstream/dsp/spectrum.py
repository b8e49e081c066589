"""Filtered and compressed magnitude spectra of overlapping frames, in one kernel.

A block of up to 64 frames is cut into eight runs of neighbouring frames, one for each lane of a vector. Each step does
the next frame of every run. Between the transposition of the audio and that of the result, all work is in vectors.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ttsstream.dsp.fft import FftPlan, take_magnitudes, transform
from ttsstream.dsp.jit import inlined, kernel, subroutine
from ttsstream.dsp.lanes import (
    LANES,
    Floats,
    allocate,
    at_least,
    interleave,
    load,
    load_columns,
    log,
    spread,
    store,
    store_before,
)

UNCOMPRESSED, LOG, LOG1P = range(3)
HALF_A_PAGE = 512  # floats. A CPU stalls a load that follows a store to the same place in another page.


class Analysis(NamedTuple):
    """The numbers of a recipe's `mel` that the kernel needs."""

    hop: int
    margin: int  # the first frame starts this many samples before the audio
    reflected: int  # how many samples of padding at each end are a mirror image; the others are 0
    power: int
    epsilon: float
    compression: int
    floor: float


class Filters(NamedTuple):
    """Filters that each weigh a range of bins."""

    weights: Floats  # of one filter after another
    first_bins: NDArray[np.int64]
    end_bins: NDArray[np.int64]


@kernel
def write_spectra(
    audio: NDArray[Any], gain: float, frames: int, analysis: Analysis, plan: FftPlan, filters: Filters, out: Floats
) -> None:
    """Write [filters, frames] into the top left corner of `out`: the compressed sums of each frame's magnitudes."""
    size, hop, bands = len(plan.window), analysis.hop, len(filters.end_bins)
    bins = 0
    for end in filters.end_bins:
        bins = max(bins, end)
    advance = min(hop, size)  # samples between two frames belong to neither
    samples, sums = allocate(size + LANES * advance + LANES), allocate(LANES * bands)
    work, spare = allocate(size + HALF_A_PAGE // LANES)[HALF_A_PAGE:], allocate(size)
    for start in range(0, frames, LANES * LANES):
        steps = min(LANES, -(-(frames - start) // LANES))
        for step in range(steps):
            frame = samples[step * advance * LANES :]
            known = size - advance if step else 0  # shared with the frame before
            first, new = (start + step) * hop - analysis.margin + known, frame[known * LANES :]
            interleave(audio, np.float32(gain), analysis.reflected, first, steps * hop, size - known, new)
            transform(frame, plan, work, spare)
            take_magnitudes(work, plan, bins, analysis.power, np.float32(analysis.epsilon), spare)
            _apply_filters(filters, spare, sums[step * bands * LANES :])
        _compress(sums[: steps * bands * LANES], analysis.compression, np.float32(analysis.floor))
        _write_block(sums, bands, steps, start, frames, out)


@subroutine
def _apply_filters(filters: Filters, magnitudes: Floats, sums: Floats) -> None:
    weight = 0
    for band in range(len(filters.first_bins)):
        total = spread(0)
        for k in range(filters.first_bins[band], filters.end_bins[band]):
            total = total + spread(filters.weights[np.uint64(weight)]) * load(magnitudes, k * LANES)
            weight += 1
        store(sums, band * LANES, total)


@inlined
def _compress(sums: Floats, compression: int, floor: np.float32) -> None:
    for at in range(0, len(sums), LANES):
        value = load(sums, at)
        if compression == LOG:
            store(sums, at, log(at_least(value, spread(floor))))
        elif compression == LOG1P:
            rounded = value + spread(1)
            lost = value - (rounded - spread(1))
            store(sums, at, log(rounded) + lost / rounded)


@subroutine
def _write_block(sums: Floats, bands: int, steps: int, start: int, frames: int, out: Floats) -> None:
    """Transpose [steps, bands, lanes] into the rows of `out`. Each run overwrites what the one before has too much."""
    for band in range(bands):
        runs = load_columns(sums, band * LANES, bands * LANES)
        for lane in range(LANES):
            store_before(out[band], start + lane * steps, runs[lane], frames)
