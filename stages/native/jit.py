"""Compile kernels with numba, and cache their machine code under a digest of all that goes into it.

Importing numba takes half a second, so only modules of kernels import this one, and they are imported late.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from stages.native.source_digest import source_digest

F = TypeVar("F", bound=Callable[..., Any])

_NEWEST_TRIED = (0, 68)  # a later numba loads kernels its own, slower way


def kernel(function: F) -> F:
    """Compile on the first call, run without the GIL, and keep the machine code for the next process.

    @kernel
    def total(values: np.ndarray) -> int:
        return values.sum()
    """
    # numba watches only the kernel's own file, but it names the cache's files after the function.
    function.__qualname__ += "_" + source_digest(function.__globals__, globals())
    try:
        # Where the install is read-only, numba falls back to the user's cache folder.
        compiled: Any = numba.njit(nogil=True, cache=True, error_model="numpy")(function)
    except RuntimeError:  # no folder at all is writable
        return cast(F, numba.njit(nogil=True, error_model="numpy")(function))
    if numba.version_info.short <= _NEWEST_TRIED:
        compiled._cache.load_overload = partial(_load_without_compiler, compiled._cache)
    return cast(F, compiled)


def _load_without_compiler(cache: Any, signature: Any, context: Any) -> Any:
    """Our one use of numba's private parts. numba sets up its whole compiler before it looks in its cache, which takes
    0.4 s of every process. Machine code needs only the runtime, and a miss still sets up the rest."""
    from numba.core.runtime import rtsys

    rtsys.initialize(context)
    with cache._guard_against_spurious_io_errors():
        return cache._load_overload(signature, context)


def inline(function: F) -> F:
    """A small helper that is compiled into each kernel that calls it."""
    return cast(F, numba.njit(inline="always", error_model="numpy")(function))


def _prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        int32 = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
        builder.call(
            builder.module.declare_intrinsic("llvm.prefetch", [cgutils.voidptr_t], kind),
            [address, int32(0), int32(3), int32(1)],
        )

    return types.void(array, index), generate


# Inside a kernel, `prefetch(array, index)` starts loading that element into the cache.
prefetch: Callable[[Any, Any], None] = intrinsic(_prefetch)

# Inside a kernel, `memcpy(to, source, size)` copies between addresses.
memcpy: Any = types.ExternalFunction("memcpy", types.uintp(types.uintp, types.uintp, types.uintp))
