"""Eight float32 values as one Numba value.

Numba vectorises a loop only through memory, so it cannot keep a tile of a matrix product in registers.
These four operations can. LLVM maps them to whatever vector instructions the processor has.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

WIDTH = 8
_VECTOR = ir.VectorType(ir.FloatType(), WIDTH)


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


_LANES = _Lanes()


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Of element `values[1]` of the contiguous array `values[0]`. No bounds are checked."""
    array = context.make_array(signature.args[0])(context, builder, values[0])
    return builder.gep(array.data, [values[1]])


@intrinsic
def load(_: Any, array: Any, start: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = builder.bitcast(_address(context, builder, signature, values), _VECTOR.as_pointer())
        return builder.load(address, align=4)

    return _LANES(array, types.intp), build


@intrinsic
def store(_: Any, array: Any, start: Any, lanes: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = builder.bitcast(_address(context, builder, signature, values), _VECTOR.as_pointer())
        builder.store(values[2], address, align=4)
        return context.get_dummy_value()

    return types.void(array, types.intp, _LANES), build


@intrinsic
def repeat(_: Any, array: Any, index: Any) -> Any:
    """One element, in every lane."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        element = builder.load(_address(context, builder, signature, values))
        first = builder.insert_element(ir.Constant(_VECTOR, None), element, ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(ir.IntType(32), WIDTH), None))

    return _LANES(array, types.intp), build


@intrinsic
def multiply_add(_: Any, left: Any, right: Any, addend: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        function_type = ir.FunctionType(_VECTOR, [_VECTOR] * 3)
        fused = cgutils.get_or_insert_function(builder.module, function_type, f"llvm.fmuladd.v{WIDTH}f32")
        return builder.call(fused, values)

    return _LANES(_LANES, _LANES, _LANES), build
