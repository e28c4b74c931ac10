"""Several float32 values as one Numba value.

Numba vectorises a loop only through memory, so it cannot keep a tile of a matrix product in registers.
These operations can. LLVM maps them to whatever vector instructions the processor has.
A `width` has to be a constant.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

WIDTH = 8


class _Lanes(types.Type):
    def __init__(self, width: int) -> None:
        super().__init__(name=f"Lanes{width}")
        self.width = width

    @property
    def vector(self) -> ir.VectorType:
        return ir.VectorType(ir.FloatType(), self.width)


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, numba_type.vector)


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Of element `values[1]` of the contiguous array `values[0]`. No bounds are checked."""
    array = context.make_array(signature.args[0])(context, builder, values[0])
    return builder.gep(array.data, [values[1]])


def _picked(builder: Any, lanes: Any, places: list[int]) -> Any:
    return builder.shuffle_vector(
        lanes, lanes, ir.Constant(ir.VectorType(ir.IntType(32), len(places)), places)
    )


def _load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    address = _address(context, builder, signature, values)
    return builder.load(builder.bitcast(address, signature.return_type.vector.as_pointer()), align=4)


def _repeat(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    element, kind = builder.load(_address(context, builder, signature, values)), signature.return_type
    first = builder.insert_element(ir.Constant(kind.vector, None), element, ir.IntType(32)(0))
    return _picked(builder, first, [0] * kind.width)


@intrinsic
def load(_: Any, array: Any, start: Any) -> Any:
    return _Lanes(WIDTH)(array, types.intp), _load


@intrinsic(prefer_literal=True)
def load_wide(_: Any, array: Any, start: Any, width: Any) -> Any:
    return _Lanes(width.literal_value)(array, types.intp, width), _load


@intrinsic
def broadcast(_: Any, array: Any, index: Any) -> Any:
    """One element, in every lane."""
    return _Lanes(WIDTH)(array, types.intp), _repeat


@intrinsic(prefer_literal=True)
def broadcast_wide(_: Any, array: Any, index: Any, width: Any) -> Any:
    return _Lanes(width.literal_value)(array, types.intp, width), _repeat


@intrinsic(prefer_literal=True)
def zeros(_: Any, width: Any) -> Any:
    kind = _Lanes(width.literal_value)
    return kind(width), lambda *_: ir.Constant(kind.vector, None)


@intrinsic
def store(_: Any, array: Any, start: Any, lanes: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = builder.bitcast(_address(context, builder, signature, values), lanes.vector.as_pointer())
        builder.store(values[2], address, align=4)
        return context.get_dummy_value()

    return types.void(array, types.intp, lanes), build


@intrinsic
def add(_: Any, left: Any, right: Any) -> Any:
    return left(left, left), lambda context, builder, signature, values: builder.fadd(*values)


@intrinsic
def multiply_add(_: Any, left: Any, right: Any, addend: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        function_type = ir.FunctionType(left.vector, [left.vector] * 3)
        fused = cgutils.get_or_insert_function(
            builder.module, function_type, f"llvm.fmuladd.v{left.width}f32"
        )
        return builder.call(fused, values)

    return left(left, left, left), build


@intrinsic
def dot(_: Any, left: Any, right: Any) -> Any:
    """For a width that is a power of two."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        terms, places = builder.fmul(*values), list(range(left.width))
        while half := len(places) // 2:
            terms = builder.fadd(
                _picked(builder, terms, places[:half]), _picked(builder, terms, places[half:])
            )
            places = places[:half]
        return builder.extract_element(terms, ir.IntType(32)(0))

    return types.float32(left, left), build
