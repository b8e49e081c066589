"""The magnitude spectra of eight frames at once, with one frame in each lane of a vector.

A real frame of 2n samples is read as n complex numbers, and goes through Cooley and Tukey's FFT in place. A complex
number is two neighbouring vectors. The radix-8 loops hold no branch and read their tables in order, which lets the
compiler keep a butterfly in registers. Unsigned indices spare a look-up the test for a negative one.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ttsstream.dsp.jit import inlined, subroutine
from ttsstream.dsp.lanes import LANES, Floats, Lanes, load, spread, sqrt, store

ROOT_HALF = math.sqrt(0.5)
Complex = tuple[Lanes, Lanes]
Four = tuple[Complex, Complex, Complex, Complex]


class FftPlan(NamedTuple):
    """The tables for frames of 2n samples. Those of floats hold pairs, such as a real and an imaginary part."""

    radices: NDArray[np.int64]  # of the passes; their product is n
    window: Floats  # n pairs, halved, in the order in which the first pass reads the frame
    twiddles: Floats  # for one pass after another, [part, radix] pairs: exp(−2πi·j·k / (part·radix))
    turns: Floats  # 2n pairs: exp(−2πi·k / 2n)
    places: NDArray[np.int64]  # [n + 1]: where the last pass leaves each bin


def plan_fft(window: Floats) -> FftPlan:
    """Return the tables for frames that are as long as this window."""
    n = part = len(window) // 2
    radices, twiddles = [], []
    for radix in (8, 4, *range(2, n + 1)):
        while part % radix == 0:
            part //= radix
            radices.append(radix)
            twiddles.append(np.outer(np.arange(part), np.arange(radix)).ravel() / (part * radix))
    if radices[0] == 8:
        window = window.reshape(8, -1, 2).transpose(1, 0, 2).ravel()
    places = np.arange(n).reshape(radices).T.ravel()  # the digits of a bin's number, reversed
    return FftPlan(
        radices=np.array(radices, np.int64),
        window=window * np.float32(0.5),  # `take_magnitudes` would have to halve each bin
        twiddles=_go_round_circle(np.concatenate(twiddles)),
        turns=_go_round_circle(np.arange(2 * n) / (2 * n)),
        places=np.r_[places, 0],
    )


def _go_round_circle(shares: NDArray[Any]) -> Floats:
    """Return exp(−2πi·share) as pairs. Rounding first makes the zeros exact, whichever library gives the sines."""
    return np.asarray(np.exp(-2j * np.pi * shares).round(12).astype(np.complex64).view(np.float32))


@subroutine
def transform(frame: Floats, plan: FftPlan, work: Floats, spare: Floats) -> None:
    """Put the FFT of the windowed frame into `work`. Each pass splits every stretch into `radix` shorter ones.

    A first pass of radix 8 leaves eight pieces, and each is finished while it is in the CPU's first cache.
    """
    n = len(plan.window) // 2
    if plan.radices[0] == 8:
        _window_and_split_in_eight(frame, plan.window, plan.twiddles, work)
        length, radices, later_twiddles = n // 8, plan.radices[1:], plan.twiddles[2 * n :]
    else:
        for place in range(n):
            _put(work, place, _get_windowed(frame, place, plan.window, place))
        length, radices, later_twiddles = n, plan.radices, plan.twiddles
    for begin in range(0, n, length):
        piece, part, stretches, twiddles = work[2 * begin * LANES :], length, 1, later_twiddles
        for radix in radices:
            part //= radix
            if radix == 8 and part == 1:
                _finish_in_eight(piece, twiddles, stretches)
            elif radix == 8:
                _split_in_eight(piece, twiddles, part, stretches)
            elif radix == 4:
                _split_in_four(piece, twiddles, part, stretches)
            elif radix == 2:
                _split_in_two(piece, twiddles, part, stretches)
            else:
                _split(piece, twiddles, part, stretches, radix, plan.turns, spare)
            stretches, twiddles = stretches * radix, twiddles[2 * part * radix :]


@subroutine
def take_magnitudes(work: Floats, plan: FftPlan, bins: int, power: int, epsilon: np.float32, out: Floats) -> None:
    """Put √(re² + im² + ε) of at least the first `bins` bins into `out`, to the power 1 or 2.

    The FFT's bins k and n − k hold the spectra of the even and of the odd samples, which make the frame's k and n − k.
    """
    n = len(plan.window) // 2
    for piece in range(8):  # every eighth bin lies in the same piece
        for k in range(piece, n // 2 + 1, 8):
            real, imaginary = _get(work, plan.places[np.uint64(k)])
            mirrored_real, mirrored_imaginary = _get(work, plan.places[np.uint64(n - k)])
            even = real + mirrored_real, imaginary - mirrored_imaginary
            odd = imaginary + mirrored_imaginary, mirrored_real - real
            low, high = _butterfly(even, _multiply(odd, _spread_pair(plan.turns, k)))
            store(out, k * LANES, _measure(low, power, epsilon))
            if n - k < bins:
                store(out, (n - k) * LANES, _measure(high, power, epsilon))


@subroutine
def _window_and_split_in_eight(frame: Floats, window: Floats, twiddles: Floats, work: Floats) -> None:
    part = len(window) // 16
    for j in range(part):
        even = _transform_four(
            _get_windowed(frame, j, window, 8 * j),
            _get_windowed(frame, j + 2 * part, window, 8 * j + 2),
            _get_windowed(frame, j + 4 * part, window, 8 * j + 4),
            _get_windowed(frame, j + 6 * part, window, 8 * j + 6),
        )
        odd = _transform_four(
            _get_windowed(frame, j + part, window, 8 * j + 1),
            _get_windowed(frame, j + 3 * part, window, 8 * j + 3),
            _get_windowed(frame, j + 5 * part, window, 8 * j + 5),
            _get_windowed(frame, j + 7 * part, window, 8 * j + 7),
        )
        _join_halves(even, odd, work, j, part, twiddles, 8 * j, True)


@subroutine
def _split_in_eight(work: Floats, twiddles: Floats, part: int, stretches: int) -> None:
    for stretch in range(stretches):
        for j in range(part):
            at = j + 8 * part * stretch
            even, odd = _transform_four_at(work, at, 2 * part), _transform_four_at(work, at + part, 2 * part)
            _join_halves(even, odd, work, at, part, twiddles, 8 * j, True)


@inlined
def _finish_in_eight(work: Floats, twiddles: Floats, stretches: int) -> None:
    """Do the last pass, whose twiddles are all 1."""
    for at in range(0, 8 * stretches, 8):
        _join_halves(
            _transform_four_at(work, at, 2), _transform_four_at(work, at + 1, 2), work, at, 1, twiddles, 0, False
        )


@inlined
def _split_in_four(work: Floats, twiddles: Floats, part: int, stretches: int) -> None:
    for stretch in range(stretches):
        for j in range(part):
            at = j + 4 * part * stretch
            bins = _transform_four_at(work, at, part)
            _put(work, at, bins[0])
            for k in range(1, 4):
                _put_bin(work, at, part, k, bins[k], twiddles, 4 * j, part > 1)


@inlined
def _split_in_two(work: Floats, twiddles: Floats, part: int, stretches: int) -> None:
    for stretch in range(stretches):
        for j in range(part):
            at = j + 2 * part * stretch
            total, difference = _butterfly(_get(work, at), _get(work, at + part))
            _put(work, at, total)
            _put_bin(work, at, part, 1, difference, twiddles, 2 * j, part > 1)


@subroutine
def _split(work: Floats, twiddles: Floats, part: int, stretches: int, radix: int, turns: Floats, spare: Floats) -> None:
    """Do one pass for any radix, by the definition of the transform."""
    circle = len(turns) // 2
    for stretch in range(stretches):
        for j in range(part):
            at = j + radix * part * stretch
            for i in range(radix):
                _put(spare, i, _get(work, at + i * part))
            for k in range(radix):
                total, step, angle = _get(spare, 0), k * (circle // radix), 0
                for i in range(1, radix):
                    angle += step if angle + step < circle else step - circle
                    total = _butterfly(total, _multiply(_get(spare, i), _spread_pair(turns, angle)))[0]
                _put_bin(work, at, part, k, total, twiddles, radix * j, part > 1)


@inlined
def _join_halves(
    even: Four, odd: Four, work: Floats, at: int, part: int, twiddles: Floats, row: int, turned: bool
) -> None:
    """Store the transform of eight points, from the transforms of the even and of the odd ones."""
    low, high = _butterfly(even[0], odd[0])
    _put(work, at, low)
    _put_bin(work, at, part, 4, high, twiddles, row, turned)
    low, high = _quarter_butterfly(even[2], odd[2])
    _put_bin(work, at, part, 2, low, twiddles, row, turned)
    _put_bin(work, at, part, 6, high, twiddles, row, turned)
    low, high = _butterfly(even[1], _turn_an_eighth(odd[1]))
    _put_bin(work, at, part, 1, low, twiddles, row, turned)
    _put_bin(work, at, part, 5, high, twiddles, row, turned)
    low, high = _quarter_butterfly(even[3], _turn_an_eighth(odd[3]))
    _put_bin(work, at, part, 3, low, twiddles, row, turned)
    _put_bin(work, at, part, 7, high, twiddles, row, turned)


@inlined
def _put_bin(
    work: Floats, at: int, part: int, k: int, value: Complex, twiddles: Floats, row: int, turned: bool
) -> None:
    """Store bin k of a small transform, times its twiddle if it is `turned`. The last pass needs none."""
    _put(work, at + k * part, _multiply(value, _spread_pair(twiddles, row + k)) if turned else value)


@inlined
def _transform_four_at(work: Floats, at: int, step: int) -> Four:
    return _transform_four(_get(work, at), _get(work, at + step), _get(work, at + 2 * step), _get(work, at + 3 * step))


@inlined
def _transform_four(a: Complex, b: Complex, c: Complex, d: Complex) -> Four:
    even_sum, even_difference = _butterfly(a, c)
    odd_sum, odd_difference = _butterfly(b, d)
    zeroth, second = _butterfly(even_sum, odd_sum)
    first, third = _quarter_butterfly(even_difference, odd_difference)
    return zeroth, first, second, third


@inlined
def _get(work: Floats, place: int) -> Complex:
    return load(work, 2 * place * LANES), load(work, (2 * place + 1) * LANES)


@inlined
def _get_windowed(frame: Floats, place: int, window: Floats, pair: int) -> Complex:
    samples, weights = _get(frame, place), _spread_pair(window, pair)
    return samples[0] * weights[0], samples[1] * weights[1]


@inlined
def _put(work: Floats, place: int, value: Complex) -> None:
    store(work, 2 * place * LANES, value[0])
    store(work, (2 * place + 1) * LANES, value[1])


@inlined
def _spread_pair(table: Floats, pair: int) -> Complex:
    return spread(table[np.uint64(2 * pair)]), spread(table[np.uint64(2 * pair + 1)])


@inlined
def _butterfly(a: Complex, b: Complex) -> tuple[Complex, Complex]:
    """Return a + b and a − b."""
    return (a[0] + b[0], a[1] + b[1]), (a[0] - b[0], a[1] - b[1])


@inlined
def _quarter_butterfly(a: Complex, b: Complex) -> tuple[Complex, Complex]:
    """Return a − i·b and a + i·b."""
    return (a[0] + b[1], a[1] - b[0]), (a[0] - b[1], a[1] + b[0])


@inlined
def _turn_an_eighth(a: Complex) -> Complex:
    """Return a · exp(−2πi / 8)."""
    return (a[0] + a[1]) * spread(ROOT_HALF), (a[1] - a[0]) * spread(ROOT_HALF)


@inlined
def _multiply(a: Complex, b: Complex) -> Complex:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


@inlined
def _measure(value: Complex, power: int, epsilon: np.float32) -> Lanes:
    square = value[0] * value[0] + value[1] * value[1] + spread(epsilon)
    return square if power == 2 else sqrt(square)
