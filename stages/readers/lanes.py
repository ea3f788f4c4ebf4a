"""Vector steps through the inside of a JSON string, for kernels. The caller makes sure that `LANES` bytes are there."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic

LANES = 32
_VECTOR = ir.VectorType(ir.IntType(8), LANES)


def _address(context: Any, builder: Any, signature: Any, arguments: Any, array: int) -> Any:
    """Of the element of that argument whose index is the next argument."""
    data = context.make_array(signature.args[array])(context, builder, arguments[array]).data
    return builder.bitcast(builder.gep(data, [arguments[array + 1]]), _VECTOR.as_pointer())


def _count_plain(builder: Any, lanes: Any) -> Any:
    quote, backslash, control = (
        builder.icmp_unsigned(test, lanes, ir.Constant(_VECTOR, [ord(character)] * LANES))
        for test, character in (("==", '"'), ("==", "\\"), ("<", " "))
    )
    special = builder.bitcast(builder.or_(builder.or_(quote, backslash), control), ir.IntType(LANES))
    return builder.zext(builder.cttz(special, ir.IntType(1)(0)), ir.IntType(64))


def _plain_run(typing_context: Any, source: Any, start: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _count_plain(builder, builder.load(_address(context, builder, signature, arguments, 0), align=1))

    return types.int64(source, types.int64), generate


def _copy_plain_run(typing_context: Any, source: Any, start: Any, target: Any, place: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = builder.load(_address(context, builder, signature, arguments, 0), align=1)
        builder.store(lanes, _address(context, builder, signature, arguments, 2), align=1)
        return _count_plain(builder, lanes)

    return types.int64(source, types.int64, target, types.int64), generate


# How many of the `LANES` bytes from `source[start]` come before the first quote, backslash or control character.
plain_run: Callable[[Any, int], int] = intrinsic(_plain_run)
# The same, and copies all `LANES` bytes to `target[place]`.
copy_plain_run: Callable[[Any, int, Any, int], int] = intrinsic(_copy_plain_run)
