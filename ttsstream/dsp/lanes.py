"""Eight float32 numbers that a kernel adds and multiplies as one, in the CPU's vector registers.

The compiler finds vectors by itself only in loops over a few arrays, and an FFT's butterfly touches eight places. Each
lane is rounded as a single number would be, so results do not depend on the CPU. numba's cache misses edits to this
file: touch the files that use it.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 8
Lanes = Any  # exists only inside kernels
_VECTOR = ir.VectorType(ir.FloatType(), LANES)


class _LanesType(types.Type):  # type: ignore[misc]
    pass


_lanes = _LanesType("ttsstream_lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _address(context: Any, builder: Any, kind: Any, array: Any, place: Any) -> Any:
    start = builder.gep(context.make_array(kind)(context, builder, array).data, [place])
    return builder.bitcast(start, _VECTOR.as_pointer())


def _load(_typing: Any, array: Any, place: Any) -> Any:
    """Define `load(array, place)`, which reads eight neighbours of a float32 array without checking the bounds."""
    return _lanes(array, types.intp), lambda context, builder, _, given: builder.load(
        _address(context, builder, array, *given), align=4
    )


def _store(_typing: Any, array: Any, place: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, given: Any) -> Any:
        builder.store(given[2], _address(context, builder, array, *given[:2]), align=4)
        return context.get_dummy_value()

    return types.none(array, types.intp, _lanes), emit


def _spread(_typing: Any, number: Any) -> Any:
    """Define `spread(number)`, which puts the number into every lane."""

    def emit(_context: Any, builder: Any, _: Any, given: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), given[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))

    return _lanes(types.float32), emit


def _sqrt(_typing: Any, value: Any) -> Any:
    kind, name = ir.FunctionType(_VECTOR, [_VECTOR]), f"llvm.sqrt.v{LANES}f32"
    return _lanes(_lanes), lambda _context, builder, _, given: builder.call(
        cgutils.get_or_insert_function(builder.module, kind, name), given
    )


def _define(operation: Callable[..., Any], instruction: str) -> None:
    type_callable(operation)(lambda _: lambda left, right: _lanes if left == right == _lanes else None)
    lower_builtin(operation, _lanes, _lanes)(lambda _context, builder, _, given: getattr(builder, instruction)(*given))


load, store, spread, sqrt = map(intrinsic, (_load, _store, _spread, _sqrt))
_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
