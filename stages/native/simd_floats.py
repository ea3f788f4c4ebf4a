"""Vectors of 8 numbers that a kernel keeps in registers.

numba has no such type, and LLVM will not make one out of an array that a loop shifts. These are LLVM's portable
vectors, which it maps to whatever the processor has, with the same results on each. They work only inside kernels.
"""

from typing import Any

from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic, models, register_model

from stages.native.pointers import in_every_lane, locate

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
    """Make a vector with `value` in every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return in_every_lane(builder, context.get_value_type(signature.return_type), arguments[0])

    return Vector(value)(value), generate


@intrinsic
def load(typing_context: Any, array: Any, start: Any = None) -> Any:
    """Load `array[start:start + WIDTH]` from a contiguous array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = context.get_value_type(signature.return_type)
        return builder.load(locate(context, builder, array, arguments[0], arguments[1], kind), align=1, typ=kind)

    return Vector(array.dtype)(array, types.uint64), generate


@intrinsic
def store(typing_context: Any, array: Any, start: Any, lanes: Any = None) -> Any:
    """Store the lanes in `array[start:start + WIDTH]` of a contiguous array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(
            arguments[2], locate(context, builder, array, arguments[0], arguments[1], arguments[2].type), align=1
        )

    return types.void(array, types.uint64, Vector(array.dtype)), generate


@intrinsic
def add(typing_context: Any, left: Any, right: Any = None) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return (builder.fadd if isinstance(left.dtype, types.Float) else builder.add)(*arguments)

    return left(left, left), generate


@intrinsic
def where_greater(typing_context: Any, left: Any, right: Any, then: Any, otherwise: Any = None) -> Any:
    """Compute `then if left > right else otherwise` in each lane. `left` and `right` hold floats."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", arguments[0], arguments[1]), *arguments[2:])

    return then(left, left, then, then), generate


@intrinsic
def first(typing_context: Any, lanes: Any = None) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.extract_element(arguments[0], _INT32(0))

    return lanes.dtype(lanes), generate


@intrinsic
def shift(typing_context: Any, lanes: Any, following: Any = None) -> Any:
    """Drop the first lane, and append `following[0]`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.shuffle_vector(*arguments, _indices(range(1, WIDTH + 1)))

    return lanes(lanes, lanes), generate
