"""Eight float32 numbers that a kernel adds and multiplies as one, in the CPU's vector registers.

The compiler finds vectors by itself only in loops over a few arrays, and an FFT's butterfly touches eight places. Each
lane is rounded as a single number would be, so results do not depend on the CPU. A place counts the numbers of a
contiguous array as if it were flat, and nothing here checks the bounds unless it says so.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import NDArray

from ttsstream.dsp.jit import inlined, kernel, subroutine

LANES = 8
Lanes = Any  # exists only inside kernels
Floats = NDArray[np.float32]
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)
_PAGE = 1024  # floats
_MANTISSA_BITS = 23
_BITS_OF_ROOT_HALF = int(np.float32(math.sqrt(0.5)).view(np.int32))
_LN2_HEAD = 355 / 512  # has so few bits that its product with an exponent is exact
_LN2_TAIL = math.log(2) - _LN2_HEAD
# Three rounds of shuffles transpose 8 × 8 numbers. Each round mixes the rows that lie this far apart, in two ways.
_TRANSPOSITION = (
    (2, [0, 8, 1, 9, 4, 12, 5, 13], [2, 10, 3, 11, 6, 14, 7, 15]),
    (1, [0, 8, 1, 9, 4, 12, 5, 13], [2, 10, 3, 11, 6, 14, 7, 15]),
    (4, [0, 1, 2, 3, 8, 9, 10, 11], [4, 5, 6, 7, 12, 13, 14, 15]),
)


class _LanesType(types.Type):  # type: ignore[misc]
    pass


_lanes = _LanesType("ttsstream_lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _address(context: Any, builder: Any, kind: Any, array: Any, place: Any) -> Any:
    if kind.layout != "C":
        raise TypeError("Lanes need a C-contiguous array.")
    start = builder.gep(context.make_array(kind)(context, builder, array).data, [place])
    return builder.bitcast(start, ir.VectorType(context.get_data_type(kind.dtype), LANES).as_pointer())


def _load(_typing: Any, array: Any, place: Any) -> Any:
    """Define `load(array, place)`, which reads eight neighbours of a float32 or int16 array."""

    def emit(context: Any, builder: Any, _: Any, given: Any) -> Any:
        values = builder.load(_address(context, builder, array, *given), align=1)
        return builder.sitofp(values, _VECTOR) if array.dtype == types.int16 else values

    return _lanes(array, types.intp), emit


def _store(_typing: Any, array: Any, place: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, given: Any) -> Any:
        builder.store(given[2], _address(context, builder, array, *given[:2]), align=4)
        return context.get_dummy_value()

    return types.none(array, types.intp, _lanes), emit


def _spread(_typing: Any, number: Any) -> Any:
    """Define `spread(number)`, which puts the number into every lane."""

    def emit(_context: Any, builder: Any, _: Any, given: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), given[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, _INTEGERS(None))

    return _lanes(types.float32), emit


def _pick(_typing: Any, value: Any, lane: Any) -> Any:
    """Define `pick(value, lane)`, which returns the number in one lane."""
    return types.float32(_lanes, types.intp), lambda _context, builder, _, given: builder.extract_element(*given)


def _sqrt(_typing: Any, value: Any) -> Any:
    kind, name = ir.FunctionType(_VECTOR, [_VECTOR]), f"llvm.sqrt.v{LANES}f32"
    return _lanes(_lanes), lambda _context, builder, _, given: builder.call(
        cgutils.get_or_insert_function(builder.module, kind, name), given
    )


def _at_least(_typing: Any, value: Any, floor: Any) -> Any:
    """Define `at_least(value, floor)`, which keeps a NaN."""
    return _lanes(_lanes, _lanes), lambda _context, builder, _, given: builder.select(
        builder.fcmp_ordered("<", *given), given[1], given[0]
    )


def _split_exponent(_typing: Any, value: Any) -> Any:
    """Define `split_exponent(value)`, which returns m and e of a positive, normal m · 2^e, with √½ ≤ m < √2."""

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        bits, shift = builder.bitcast(given[0], _INTEGERS), _INTEGERS([_MANTISSA_BITS] * LANES)
        exponent = builder.ashr(builder.sub(bits, _INTEGERS([_BITS_OF_ROOT_HALF] * LANES)), shift)
        mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, shift)), _VECTOR)
        return context.make_tuple(builder, signature.return_type, [mantissa, builder.sitofp(exponent, _VECTOR)])

    return types.UniTuple(_lanes, 2)(_lanes), emit


def _transpose(_typing: Any, rows: Any) -> Any:
    """Define `transpose(rows)`, which returns the eight columns of a tuple of eight rows."""

    def emit(context: Any, builder: Any, _: Any, given: Any) -> Any:
        values = cgutils.unpack_tuple(builder, given[0])
        for distance, low, high in _TRANSPOSITION:
            for row in range(LANES):
                if not row & distance:
                    pair = values[row], values[row + distance]
                    values[row] = builder.shuffle_vector(*pair, _INTEGERS(low))
                    values[row + distance] = builder.shuffle_vector(*pair, _INTEGERS(high))
        return context.make_tuple(builder, rows, values)

    return rows(rows), emit


def _define(operation: Callable[..., Any], instruction: str) -> None:
    type_callable(operation)(lambda _: lambda left, right: _lanes if left == right == _lanes else None)
    lower_builtin(operation, _lanes, _lanes)(lambda _context, builder, _, given: getattr(builder, instruction)(*given))


load, store, spread, pick = map(intrinsic, (_load, _store, _spread, _pick))
sqrt, at_least, split_exponent, transpose = map(intrinsic, (_sqrt, _at_least, _split_exponent, _transpose))
_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")


@kernel
def allocate(vectors: int) -> Floats:
    """Return room for that many vectors, which starts on a page, so that no vector lies in two cache lines."""
    room = np.empty(vectors * LANES + _PAGE, np.float32)
    return room[-np.int64(room.ctypes.data) // 4 % _PAGE :]


@inlined
def log(value: Lanes) -> Lanes:
    """Return the natural logarithm of positive, normal numbers, and NaN for an infinity or a NaN.

    This is the series ln m = 2 · (s + s³/3 + s⁵/5 + ...) with s = (m − 1) / (m + 1). A library's logarithm would
    differ from one CPU to the next.
    """
    mantissa, exponent = split_exponent(value)
    s = (mantissa - spread(1)) / (mantissa + spread(1))
    square = s * s
    series = spread(2 / 3) + square * (spread(2 / 5) + square * (spread(2 / 7) + square * spread(2 / 9)))
    small_terms = s * square * series + (exponent * spread(_LN2_TAIL) + value * spread(0))
    return exponent * spread(_LN2_HEAD) + (s + s + small_terms)


@inlined
def store_before(array: Floats, place: int, value: Lanes, end: int) -> None:
    """Store those lanes into a flat array that fall before the place `end`."""
    if place + LANES <= end:
        store(array, place, value)
    else:
        for lane in range(end - place):
            array[np.uint64(place + lane)] = pick(value, lane)


@inlined
def load_columns(array: NDArray[Any], place: int, stride: int) -> tuple[Lanes, ...]:
    """Return the columns of the 8 × 8 numbers whose rows start at `place`, `place + stride`, and so on."""
    rows = (
        load(array, place),
        load(array, place + stride),
        load(array, place + 2 * stride),
        load(array, place + 3 * stride),
        load(array, place + 4 * stride),
        load(array, place + 5 * stride),
        load(array, place + 6 * stride),
        load(array, place + 7 * stride),
    )
    return transpose(rows)  # type: ignore[no-any-return]


@subroutine
def interleave(
    audio: NDArray[Any], gain: np.float32, reflected: int, first: int, stride: int, count: int, out: Floats
) -> None:
    """Put `count` samples from `first + lane * stride` on into each lane of `out`, times the gain.

    The audio goes on beyond each end with `reflected` samples of its mirror image, and then with zeros.
    `out` needs room for `count` vectors, rounded up to a multiple of eight.
    """
    tiles = -(-count // LANES)
    if first >= 0 and first + (LANES - 1) * stride + tiles * LANES <= len(audio):
        for tile in range(tiles):
            _store_scaled(out, tile, load_columns(audio, first + tile * LANES, stride), gain)
        return
    for row in range(tiles * LANES):
        lane = row % LANES
        _copy_padded(audio, reflected, first + lane * stride + row - lane, out, row * LANES)
    for tile in range(tiles):
        _store_scaled(out, tile, load_columns(out, tile * LANES * LANES, LANES), gain)


@inlined
def _store_scaled(out: Floats, tile: int, vectors: tuple[Lanes, ...], gain: np.float32) -> None:
    for i in range(LANES):
        store(out, (tile * LANES + i) * LANES, vectors[i] * spread(gain))


@inlined
def _copy_padded(audio: NDArray[Any], reflected: int, begin: int, out: Floats, place: int) -> None:
    """Copy the eight samples from `begin` on, which may lie beyond the audio's ends."""
    if 0 <= begin <= len(audio) - LANES:
        store(out, place, load(audio, begin))
        return
    store(out, place, spread(0))
    last = len(audio) - 1
    for sample in range(max(begin, -reflected), min(begin + LANES, len(audio) + reflected)):
        at = abs(sample)
        while at > last > 0:
            at = abs(2 * last - at)
        if at <= last:
            out[np.uint64(place + sample - begin)] = audio[np.uint64(at)]
