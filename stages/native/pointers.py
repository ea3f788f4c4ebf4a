"""Kernels that are too large to inline whole: subroutines, and pointers to hand them in place of arrays.

An array costs a call seven arguments and two atomic counts, and each index a test for a negative one. A pointer costs
neither, and is indexed in the same way. It knows no length, and is valid only during the kernel's call.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

F = TypeVar("F", bound=Callable[..., Any])
Pointer = Any
# NumPy's casts, which kernels mix freely with plain numbers.
int64: Any = np.int64
uint32: Any = np.uint32
uint64: Any = np.uint64


def subroutine(function: F, *, inline: bool = False) -> F:
    """A function that only kernels call. It is compiled once, and again for each plain `int` constant that it is
    passed, so constants that travel are `np.int64`."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": inline, "error_model": "numpy"}
    return cast(F, numba.njit(**options)(function))


def merged_subroutine(function: F) -> F:
    """One that LLVM puts into its caller whatever its size, which spares a hot call from copying its tuples."""
    return subroutine(function, inline=True)


def _borrowed(kind: Any) -> Any:
    if isinstance(kind, types.BaseNamedTuple):
        return types.BaseTuple.from_types([_borrowed(field) for field in kind], kind.instance_class)
    if isinstance(kind, types.Array):
        return types.CPointer(types.uint8 if kind.dtype == types.boolean else kind.dtype)
    return kind


@intrinsic
def borrow(typing_context: Any, owner: Any = None) -> Any:
    """A contiguous array as a pointer, or a named tuple with all its arrays as pointers."""

    def convert(context: Any, builder: Any, kind: Any, value: Any) -> Any:
        if isinstance(kind, types.BaseNamedTuple):
            fields = [convert(context, builder, field, builder.extract_value(value, n)) for n, field in enumerate(kind)]
            return context.make_tuple(builder, _borrowed(kind), fields)
        return context.make_array(kind)(context, builder, value).data if isinstance(kind, types.Array) else value

    return _borrowed(owner)(owner), lambda context, builder, _, arguments: convert(context, builder, owner, *arguments)


def _element(builder: Any, arguments: Any, kind: Any) -> Any:
    """The address of `arguments[0][arguments[1]]`, as one of that kind."""
    return builder.bitcast(builder.gep(arguments[0], [arguments[1]]), kind.as_pointer())


@intrinsic
def read(typing_context: Any, pointer: Any, index: Any = None, dtype: Any = None) -> Any:
    """The number of that type whose bytes start at `pointer[index]`, aligned or not."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = context.get_value_type(signature.return_type)
        return builder.load(_element(builder, arguments, kind), align=1)

    return dtype.dtype(pointer, types.int64, dtype), generate


@intrinsic
def write(typing_context: Any, pointer: Any, index: Any = None, value: Any = None) -> Any:
    """The reverse of `read`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _element(builder, arguments, arguments[2].type), align=1)

    return types.void(pointer, types.int64, value), generate


@intrinsic
def copy(typing_context: Any, target: Any, to: Any, source: Any, start: Any, size: Any = None) -> Any:
    """Copy `size` bytes from `source[start]` on to `target[to]` on. They may overlap."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        ends = [_element(builder, arguments[at:], ir.IntType(8)) for at in (0, 2)]
        memmove = builder.module.declare_intrinsic("llvm.memmove", [ends[0].type, ends[1].type, ir.IntType(64)])
        builder.call(memmove, [*ends, arguments[4], ir.IntType(1)(0)])

    return types.void(target, types.int64, source, types.int64, types.int64), generate


@intrinsic
def fetch(typing_context: Any, pointer: Any, index: Any = None) -> Any:
    """Start loading `pointer[index]` into the processor's cache."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address, int32 = _element(builder, arguments, ir.IntType(8)), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, int32, int32, int32])
        prefetch = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(prefetch, [address, int32(0), int32(3), int32(1)])

    return types.void(pointer, types.int64), generate


@intrinsic
def between(typing_context: Any, text: Any, start: Any, low: Any, high: Any = None) -> Any:
    """A uint64 whose bit `k` says whether `low <= text[start + k] <= high`. It reads 64 bytes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector, zero = ir.VectorType(ir.IntType(8), 64), ir.IntType(32)(0)
        everywhere = ir.Constant(ir.VectorType(ir.IntType(32), 64), None)
        least, span = (
            builder.shuffle_vector(builder.insert_element(vector(None), byte, zero), vector(None), everywhere)
            for byte in (arguments[2], builder.sub(arguments[3], arguments[2]))
        )
        lanes = builder.load(_element(builder, arguments, vector), align=1)
        return builder.bitcast(builder.icmp_unsigned("<=", builder.sub(lanes, least), span), ir.IntType(64))

    return types.uint64(text, types.int64, types.uint8, types.uint8), generate


@intrinsic
def lowest_bit(typing_context: Any, bits: Any = None) -> Any:
    """The number of the lowest bit that is set, or 64."""
    return types.int64(types.uint64), lambda _, builder, __, arguments: builder.cttz(*arguments, ir.IntType(1)(0))


@intrinsic
def count_bits(typing_context: Any, bits: Any = None) -> Any:
    return types.int64(types.uint64), lambda _, builder, __, arguments: builder.ctpop(*arguments)
