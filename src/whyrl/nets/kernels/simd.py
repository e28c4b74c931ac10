"""SIMD vectors of float32 for Numba kernels. Each element of a vector is called a lane.

Numba vectorises a loop only through memory, so it cannot keep a tile of a matrix product in registers. These
intrinsics can, and LLVM maps them to whatever vector instructions the processor has. Arrays must be
contiguous, indices are flat, and no bounds are checked. A `width` must be a compile-time constant.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

WIDTH = 8  # lanes in a vector, unless a function takes a `width`


class _Lanes(types.Type):
    """The Numba type of a vector of `width` float32 values."""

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
    """Return the address of element `values[1]` of the contiguous array `values[0]`."""
    array = context.make_array(signature.args[0])(context, builder, values[0])
    return builder.gep(array.data, [values[1]])


def _shuffle(builder: Any, lanes: Any, indices: list[int]) -> Any:
    return builder.shuffle_vector(
        lanes, lanes, ir.Constant(ir.VectorType(ir.IntType(32), len(indices)), indices)
    )


def _load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    address = _address(context, builder, signature, values)
    return builder.load(builder.bitcast(address, signature.return_type.vector.as_pointer()), align=4)


def _broadcast(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    element, lanes_type = builder.load(_address(context, builder, signature, values)), signature.return_type
    first = builder.insert_element(ir.Constant(lanes_type.vector, None), element, ir.IntType(32)(0))
    return _shuffle(builder, first, [0] * lanes_type.width)


@intrinsic
def load(_: Any, array: Any, start: Any) -> Any:
    """Return the WIDTH elements of `array` from `start` on."""
    return _Lanes(WIDTH)(array, types.intp), _load


@intrinsic(prefer_literal=True)
def load_wide(_: Any, array: Any, start: Any, width: Any) -> Any:
    """Return the `width` elements of `array` from `start` on."""
    return _Lanes(width.literal_value)(array, types.intp, width), _load


@intrinsic
def broadcast(_: Any, array: Any, index: Any) -> Any:
    """Return one element of `array` in each of WIDTH lanes."""
    return _Lanes(WIDTH)(array, types.intp), _broadcast


@intrinsic(prefer_literal=True)
def broadcast_wide(_: Any, array: Any, index: Any, width: Any) -> Any:
    """Return one element of `array` in each of `width` lanes."""
    return _Lanes(width.literal_value)(array, types.intp, width), _broadcast


@intrinsic(prefer_literal=True)
def zeros(_: Any, width: Any) -> Any:
    """Return a vector of zeros."""
    lanes_type = _Lanes(width.literal_value)
    return lanes_type(width), lambda *_: ir.Constant(lanes_type.vector, None)


@intrinsic
def store(_: Any, array: Any, start: Any, lanes: Any) -> Any:
    """Write a vector to `array` from `start` on."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = builder.bitcast(_address(context, builder, signature, values), lanes.vector.as_pointer())
        builder.store(values[2], address, align=4)
        return context.get_dummy_value()

    return types.void(array, types.intp, lanes), build


@intrinsic
def add(_: Any, left: Any, right: Any) -> Any:
    """Return `left + right`."""
    return left(left, left), lambda context, builder, signature, values: builder.fadd(*values)


@intrinsic
def multiply_add(_: Any, left: Any, right: Any, addend: Any) -> Any:
    """Return `left * right + addend`, fused where the processor can."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        function_type = ir.FunctionType(left.vector, [left.vector] * 3)
        fused = builder.module.declare_intrinsic(f"llvm.fmuladd.v{left.width}f32", fnty=function_type)
        return builder.call(fused, values)

    return left(left, left, left), build


@intrinsic
def dot(_: Any, left: Any, right: Any) -> Any:
    """Return the dot product of two vectors whose width is a power of two."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        terms, indices = builder.fmul(*values), list(range(left.width))
        while len(indices) > 1:
            half = len(indices) // 2
            terms = builder.fadd(
                _shuffle(builder, terms, indices[:half]), _shuffle(builder, terms, indices[half:])
            )
            indices = indices[:half]
        return builder.extract_element(terms, ir.IntType(32)(0))

    return types.float32(left, left), build
