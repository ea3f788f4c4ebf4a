"""Vectors of 8 numbers that a kernel keeps in registers.

numba has no such type, and LLVM will not make one out of an array that a loop shifts. These are LLVM's portable
vectors, which it maps to whatever the processor has, with the same results on each. They work only inside kernels.
"""

from typing import Any

from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic, models, register_model

WIDTH = 8  # 16 ran slower, even with AVX-512

_INT32 = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), WIDTH))


def _indices(values: Any) -> Any:
    return ir.Constant(ir.VectorType(_INT32, WIDTH), list(values))


@intrinsic
def spread(typing_context: Any, value: Any = None) -> Any:
    """`value` in every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        empty = ir.Constant(context.get_value_type(signature.return_type), None)
        return builder.shuffle_vector(
            builder.insert_element(empty, arguments[0], _INT32(0)), empty, _indices([0] * WIDTH)
        )

    return Vector(value)(value), generate


def _address(context: Any, builder: Any, array_type: Any, array: Any, start: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [start]), context.get_value_type(Vector(array_type.dtype)).as_pointer())


@intrinsic
def load(typing_context: Any, array: Any, start: Any = None) -> Any:
    """`array[start:start + WIDTH]`, from a contiguous array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, array, *arguments)
        return builder.load(address, align=1, typ=context.get_value_type(signature.return_type))

    return Vector(array.dtype)(array, types.uint64), generate


@intrinsic
def store(typing_context: Any, array: Any, start: Any, lanes: Any = None) -> Any:
    """`array[start:start + WIDTH] = lanes`, in a contiguous array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, array, *arguments[:2]), align=1)

    return types.void(array, types.uint64, Vector(array.dtype)), generate


@intrinsic
def add(typing_context: Any, left: Any, right: Any = None) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return (builder.fadd if isinstance(left.dtype, types.Float) else builder.add)(*arguments)

    return left(left, left), generate


@intrinsic
def where_greater(typing_context: Any, left: Any, right: Any, then: Any, otherwise: Any = None) -> Any:
    """Lane by lane, `then if left > right else otherwise`, comparing floats."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *arguments[:2]), *arguments[2:])

    return then(left, left, then, then), generate


@intrinsic
def first(typing_context: Any, lanes: Any = None) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.extract_element(arguments[0], _INT32(0))

    return lanes.dtype(lanes), generate


@intrinsic
def shift(typing_context: Any, lanes: Any, following: Any = None) -> Any:
    """`lanes[1:]`, then `following[0]`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.shuffle_vector(*arguments, _indices(range(1, WIDTH + 1)))

    return lanes(lanes, lanes), generate
