"""Filtered magnitude spectra of overlapping frames, eight frames at a time, one in each lane of a vector.

A real frame of 2n samples is read as n complex numbers, and goes through Cooley and Tukey's FFT in place. All that
follows the one transposition of the audio runs in whole vectors and in the CPU's first cache. That is over twice as
fast as the same work around SciPy's FFT. Unsigned indices spare a look-up the test for a negative one.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ttsstream.dsp.jit import kernel
from ttsstream.dsp.lanes import LANES, Lanes, load, spread, sqrt, store

BLOCK_FRAMES = 4 * LANES  # transposed at a time
Floats = NDArray[np.float32]
Complex = tuple[Lanes, Lanes]


class FftPlan(NamedTuple):
    radices: NDArray[np.int64]  # their product is n
    turns: Floats  # [2n, (real, imaginary)]: exp(−2πi·k / 2n)
    places: NDArray[np.int64]  # [n + 1]: where the FFT leaves each bin


class Filters(NamedTuple):
    weights: Floats  # [filters, bins]
    first_bins: NDArray[np.int64]
    end_bins: NDArray[np.int64]


@lru_cache(maxsize=8)
def fft_plan(frame_length: int) -> FftPlan:
    size = frame_length // 2
    radices: list[int] = []
    for radix in (4, *range(2, size + 1)):
        while size % radix == 0:
            size, radices = size // radix, [radix, *radices]
    places = np.arange(frame_length // 2).reshape(radices).T.ravel()  # the digits of a bin's number, reversed
    turns = np.exp(-2j * np.pi * np.arange(frame_length) / frame_length).astype(np.complex64)
    return FftPlan(np.array(radices, np.int64), turns.view(np.float32).reshape(-1, 2), np.r_[places, 0])


@kernel
def filtered_spectra(
    audio: NDArray[Any],
    gain: float,
    hop: int,
    reflect: bool,
    window: Floats,
    plan: FftPlan,
    filters: Filters,
    power: int,
    margin: int,
    frames: int,
    epsilon: float,
) -> Floats:
    """Return [filters, frames]: the weighted sums of each frame's magnitudes √(re² + im² + ε) to that power.

    The first frame starts `margin` samples before the audio.
    """
    size = len(window)
    result = np.empty((len(filters.weights), frames), np.float32)
    columns = np.empty((min(hop, size), BLOCK_FRAMES + (size - 1) // hop), np.float32)
    work, spare = _aligned(size * LANES), _aligned(size * LANES)
    for start in range(0, frames, BLOCK_FRAMES):
        _transpose(audio, np.float32(gain), start * hop - margin, hop, reflect, columns)
        for first in range(start, min(start + BLOCK_FRAMES, frames), LANES):
            _cut_frames(columns, first - start, window, work)
            _transform(work, plan, spare)
            _magnitudes(work, plan, filters.end_bins.max(), power, np.float32(epsilon), spare)
            _apply(filters, spare, result, first)
    return result


@kernel
def _aligned(size: int) -> Floats:
    """Return an empty array that starts on a cache line, so that each complex vector fills one."""
    room = np.empty(size + 16, np.float32)
    return room[-np.int64(room.ctypes.data) // 4 % 16 :][:size]


@kernel
def _transpose(audio: NDArray[Any], gain: np.float32, first: int, hop: int, reflect: bool, columns: Floats) -> None:
    """Put a hop into each column, so that the same sample of neighbouring frames lies side by side."""
    rows, last = len(columns), len(audio) - 1
    for column in range(columns.shape[1]):
        begin = first + column * hop
        if 0 <= begin <= len(audio) - rows:
            samples = audio[begin:]
            for row in range(rows):
                columns[row, column] = np.float32(samples[row]) * gain
            continue
        for row in range(rows):
            at = begin + row
            while reflect and last > 0 and not 0 <= at <= last:
                at = -at if at < 0 else 2 * last - at
            columns[row, column] = np.float32(audio[at]) * gain if 0 <= at <= last else 0


@kernel
def _cut_frames(columns: Floats, column: int, window: Floats, work: Floats) -> None:
    rows, width = columns.shape
    for hops, begin in enumerate(range(0, len(window), rows)):
        part = window[begin : begin + rows]
        for row in range(len(part)):
            store(work, (begin + row) * LANES, load(columns, row * width + column + hops) * spread(part[row]))


@kernel
def _transform(work: Floats, plan: FftPlan, spare: Floats) -> None:
    """Decimate in frequency: each stage splits every stretch into `radix` shorter ones."""
    n = stretch = len(plan.turns) // 2
    for radix in plan.radices:
        part, stretches = stretch // radix, n // stretch
        if radix == 4:
            _split_in_four(work, plan.turns, part, stretches)
        elif radix == 2:
            _split_in_two(work, plan.turns, part, stretches)
        else:
            _split(work, plan.turns, radix, part, stretches, spare)
        stretch = part


@kernel
def _split_in_four(work: Floats, turns: Floats, part: int, stretches: int) -> None:
    for stretch in range(stretches):
        for j in range(part):
            at = j + 4 * part * stretch
            even_sum, even_difference = _butterfly(_get(work, at), _get(work, at + 2 * part))
            odd_sum, (real, imaginary) = _butterfly(_get(work, at + part), _get(work, at + 3 * part))
            zeroth, second = _butterfly(even_sum, odd_sum)
            first = even_difference[0] + imaginary, even_difference[1] - real
            third = even_difference[0] - imaginary, even_difference[1] + real
            if j:  # else the turns are all 1
                first = _times(first, _turn(turns, 2 * j * stretches))
                second = _times(second, _turn(turns, 4 * j * stretches))
                third = _times(third, _turn(turns, 6 * j * stretches))
            _put(work, at, zeroth)
            _put(work, at + part, first)
            _put(work, at + 2 * part, second)
            _put(work, at + 3 * part, third)


@kernel
def _split_in_two(work: Floats, turns: Floats, part: int, stretches: int) -> None:
    for j in range(part):
        turn = _turn(turns, 2 * j * stretches)
        for stretch in range(stretches):
            at = j + 2 * part * stretch
            total, difference = _butterfly(_get(work, at), _get(work, at + part))
            _put(work, at, total)
            _put(work, at + part, _times(difference, turn))


@kernel
def _split(work: Floats, turns: Floats, radix: int, part: int, stretches: int, spare: Floats) -> None:
    """Do one stage of the FFT for any radix, by the definition of the transform."""
    for stretch in range(stretches):
        for j in range(part):
            at = j + radix * part * stretch
            for i in range(radix):
                _put(spare, i, _get(work, at + i * part))
            for k in range(radix):
                total, step, angle = _get(spare, 0), 2 * k * part * stretches, 0
                for i in range(1, radix):
                    angle += step - len(turns) * (angle + step >= len(turns))
                    total = _butterfly(total, _times(_get(spare, i), _turn(turns, angle)))[0]
                _put(work, at + k * part, _times(total, _turn(turns, 2 * k * j * stretches)))


@kernel
def _magnitudes(work: Floats, plan: FftPlan, bins: int, power: int, epsilon: np.float32, out: Floats) -> None:
    """Bins k and n − k hold the spectra of the even and of the odd samples, which together make the frame's."""
    n = len(plan.turns) // 2
    for k in range(bins):
        real, imaginary = _get(work, plan.places[k])
        mirrored_real, mirrored_imaginary = _get(work, plan.places[np.uint64(n - k)])
        even = real + mirrored_real, imaginary - mirrored_imaginary
        odd = imaginary + mirrored_imaginary, mirrored_real - real
        real, imaginary = _butterfly(even, _times(odd, _turn(plan.turns, k)))[0]
        square = (real * real + imaginary * imaginary) * spread(0.25) + spread(epsilon)
        store(out, k * LANES, square if power == 2 else sqrt(square))


@kernel
def _apply(filters: Filters, magnitudes: Floats, result: Floats, first: int) -> None:
    """Write the filters' sums for eight frames. A row's last vector is copied lane by lane, to stay in that row."""
    frames, last = result.shape[1], np.empty(LANES, np.float32)
    for band in range(len(result)):
        total = spread(0.0)
        for k in range(filters.first_bins[band], filters.end_bins[band]):
            total = total + spread(filters.weights[band, np.uint64(k)]) * load(magnitudes, k * LANES)
        if first + LANES <= frames:
            store(result, band * frames + first, total)
            continue
        store(last, 0, total)
        for lane in range(frames - first):
            result[band, first + lane] = last[lane]


@kernel
def _get(work: Floats, place: int) -> Complex:
    return load(work, 2 * place * LANES), load(work, (2 * place + 1) * LANES)


@kernel
def _put(work: Floats, place: int, value: Complex) -> None:
    store(work, 2 * place * LANES, value[0])
    store(work, (2 * place + 1) * LANES, value[1])


@kernel
def _turn(turns: Floats, angle: int) -> Complex:
    return spread(turns[np.uint64(angle), 0]), spread(turns[np.uint64(angle), 1])


@kernel
def _butterfly(a: Complex, b: Complex) -> tuple[Complex, Complex]:
    return (a[0] + b[0], a[1] + b[1]), (a[0] - b[0], a[1] - b[1])


@kernel
def _times(a: Complex, b: Complex) -> Complex:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]
