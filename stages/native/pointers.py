"""Unchecked memory access inside kernels.

Passing an array to a subroutine costs seven arguments and two atomic counts, and each index is tested for a negative
value. A pointer from `borrow` costs neither, and is indexed like an array. It has no length, and is valid only during
the kernel's call. The functions here also take contiguous arrays, which they check under NUMBA_BOUNDSCHECK=1.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

Pointer = Any
# NumPy's casts, typed loosely because kernels mix them with plain numbers.
int64: Any = np.int64
uint32: Any = np.uint32
uint64: Any = np.uint64
_BYTE, _INT32, _INT64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)


def locate(context: Any, builder: Any, owner_type: Any, owner: Any, index: Any, kind: Any, size: Any = None) -> Any:
    """Generate the address of `owner[index]` as a pointer to the LLVM type `kind`, for an intrinsic to use.

    With bounds checks on, an array must hold `size` bytes from there on: by default, one value of that type.
    """
    if isinstance(owner_type, types.Array):
        array = context.make_array(owner_type)(context, builder, owner)
        owner = array.data
        if context.enable_boundscheck:
            start = builder.mul(index, array.itemsize)
            end = builder.add(start, _INT64(context.get_abi_sizeof(kind)) if size is None else size)
            limit = builder.add(builder.mul(array.nitems, array.itemsize), _INT64(1))
            for offset in (start, end):
                cgutils.do_boundscheck(context, builder, offset, limit)
    return builder.bitcast(builder.gep(owner, [index]), kind.as_pointer())


def _borrowed(kind: Any) -> Any:
    if isinstance(kind, types.BaseNamedTuple):
        return types.BaseTuple.from_types([_borrowed(field) for field in kind], kind.instance_class)
    if isinstance(kind, types.Array):
        return types.CPointer(types.uint8 if kind.dtype == types.boolean else kind.dtype)
    return kind


@intrinsic
def borrow(typing_context: Any, owner: Any = None) -> Any:
    """Turn a contiguous array into a pointer, or all the arrays of a named tuple into pointers."""

    def convert(context: Any, builder: Any, kind: Any, value: Any) -> Any:
        if isinstance(kind, types.BaseNamedTuple):
            fields = [convert(context, builder, field, builder.extract_value(value, n)) for n, field in enumerate(kind)]
            return context.make_tuple(builder, _borrowed(kind), fields)
        return context.make_array(kind)(context, builder, value).data if isinstance(kind, types.Array) else value

    return _borrowed(owner)(owner), lambda context, builder, _, arguments: convert(context, builder, owner, *arguments)


@intrinsic
def read(typing_context: Any, pointer: Any, index: Any = None, dtype: Any = None) -> Any:
    """Read a number of type `dtype` from the bytes at `pointer[index]`, aligned or not."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = context.get_value_type(signature.return_type)
        return builder.load(locate(context, builder, pointer, arguments[0], arguments[1], kind), align=1)

    return dtype.dtype(pointer, types.int64, dtype), generate


@intrinsic
def write(typing_context: Any, pointer: Any, index: Any = None, value: Any = None) -> Any:
    """Write the bytes of a number at `pointer[index]`, aligned or not."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(
            arguments[2], locate(context, builder, pointer, arguments[0], arguments[1], arguments[2].type), align=1
        )

    return types.void(pointer, types.int64, value), generate


@intrinsic
def copy(typing_context: Any, target: Any, to: Any, source: Any, start: Any, size: Any = None) -> Any:
    """Copy `size` bytes that start at `source[start]` to `target[to]`. The two ranges may overlap."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        into = locate(context, builder, target, arguments[0], arguments[1], _BYTE, arguments[4])
        out_of = locate(context, builder, source, arguments[2], arguments[3], _BYTE, arguments[4])
        memmove = builder.module.declare_intrinsic("llvm.memmove", [into.type, out_of.type, _INT64])
        builder.call(memmove, [into, out_of, arguments[4], ir.IntType(1)(0)])

    return types.void(target, types.int64, source, types.int64, types.int64), generate


@intrinsic
def claim(typing_context: Any, counter: Any, amount: Any = None) -> Any:
    """Add to the int64 `counter[0]` in one step, which no other thread can split, and return its value before that."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        place = locate(context, builder, counter, arguments[0], _INT64(0), _INT64)
        return builder.atomic_rmw("add", place, arguments[1], "monotonic")

    return types.int64(counter, types.int64), generate


@intrinsic
def publish(typing_context: Any, words: Any, index: Any, value: Any = None) -> Any:
    """Set the uint32 `words[index]`. A thread that follows the new value also finds all that was written before it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        place = locate(context, builder, words, arguments[0], arguments[1], _INT32)
        builder.store_atomic(arguments[2], place, "release", 4)

    return types.void(words, types.int64, types.uint32), generate


@intrinsic
def prefetch(typing_context: Any, pointer: Any, index: Any = None) -> Any:
    """Start loading `pointer[index]` into the processor's cache. An index out of bounds does no harm."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        is_array = isinstance(pointer, types.Array)
        data = context.make_array(pointer)(context, builder, arguments[0]).data if is_array else arguments[0]
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INT32, _INT32, _INT32])
        function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(function, [address, _INT32(0), _INT32(3), _INT32(1)])

    return types.void(pointer, types.int64), generate


def in_every_lane(builder: Any, vector: Any, value: Any) -> Any:
    """Generate a vector that has `value` in every lane."""
    first = builder.insert_element(vector(None), value, _INT32(0))
    return builder.shuffle_vector(first, vector(None), ir.VectorType(_INT32, vector.count)(None))


@intrinsic
def between(typing_context: Any, text: Any, start: Any, low: Any, high: Any = None) -> Any:
    """Test 64 bytes at once. Bit `k` of the result says whether `low <= text[start + k] <= high`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(_BYTE, 64)
        least, span = (
            in_every_lane(builder, vector, byte) for byte in (arguments[2], builder.sub(arguments[3], arguments[2]))
        )
        lanes = builder.load(locate(context, builder, text, arguments[0], arguments[1], vector), align=1)
        return builder.bitcast(builder.icmp_unsigned("<=", builder.sub(lanes, least), span), _INT64)

    return types.uint64(text, types.int64, types.uint8, types.uint8), generate


@intrinsic
def tagged(typing_context: Any, words: Any, start: Any, shift: Any, tag: Any = None) -> Any:
    """Test eight uint32 at once. Bit `k` of the result says whether `words[start + k] >> shift == tag`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(_INT32, 8)
        shifts, tags = (in_every_lane(builder, vector, number) for number in arguments[2:])
        lanes = builder.load(locate(context, builder, words, arguments[0], arguments[1], vector), align=4)
        equal = builder.icmp_unsigned("==", builder.lshr(lanes, shifts), tags)
        return builder.zext(builder.bitcast(equal, _BYTE), _INT64)

    return types.uint64(words, types.int64, types.uint32, types.uint32), generate


@intrinsic
def lowest_bit(typing_context: Any, bits: Any = None) -> Any:
    """Return the position of the lowest bit that is set, or 64 if none is."""
    return types.int64(types.uint64), lambda _, builder, __, arguments: builder.cttz(*arguments, ir.IntType(1)(0))


@intrinsic
def count_bits(typing_context: Any, bits: Any = None) -> Any:
    return types.int64(types.uint64), lambda _, builder, __, arguments: builder.ctpop(*arguments)
