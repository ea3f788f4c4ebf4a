"""Compile kernels with numba, and cache their machine code under a digest of all that goes into it.

Importing numba takes half a second, so only modules of kernels import this one, and they are imported late.
"""

import hashlib
import logging
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event

F = TypeVar("F", bound=Callable[..., Any])
Globals = dict[str, Any]

_NEWEST_TRIED = (0, 68)  # with a later numba, the shortcuts through its private parts are not used
# numba's cache ignores NUMBA_BOUNDSCHECK. As a constant here it enters every digest, so checked code is cached apart.
_CHECKS_BOUNDS = bool(numba.config.BOUNDSCHECK)

if numba.version_info.short <= _NEWEST_TRIED:
    from stages.native import link_only


def kernel(function: F) -> F:
    """Compile a function on its first call, run it without the GIL, and cache its code for later processes.

    @kernel
    def total(values: np.ndarray) -> int:
        return values.sum()
    """
    # numba watches only the kernel's own file, but it names the cache's files after the function.
    function.__qualname__ += "_" + source_digest(function.__globals__, globals())
    jit = partial(numba.njit, nogil=True, no_cfunc_wrapper=True, error_model="numpy")
    try:
        # Where the install is read-only, numba falls back to the user's cache folder.
        compiled: Any = jit(cache=True)(function)
    except RuntimeError:  # no folder at all is writable
        return cast(F, jit()(function))
    if numba.version_info.short <= _NEWEST_TRIED:
        compiled._cache.load_overload = partial(_load_without_compiler, compiled._cache)
        compiled._compilation_chain_init_hook = lambda: None  # it would import other packages' plug-ins for numba
    return cast(F, compiled)


def _cache_folder(compiled: Any) -> str | None:
    return compiled.stats.cache_path if hasattr(compiled, "stats") else None


def is_cached(compiled: Any) -> bool:
    """Tell whether some process has compiled a kernel, for any types, and stored its code."""
    folder = _cache_folder(compiled)
    return bool(folder and any(Path(folder).glob(f"*.{compiled.__qualname__}-*.nbi")))


def awaits_caching(compiled: Any) -> bool:
    """Tell whether a kernel has never been compiled, and has a folder in which other processes would find its code."""
    return bool(_cache_folder(compiled)) and not is_cached(compiled)


class _Announcer(event.Listener):
    """Log the module of each function that numba starts to compile, so that a command can explain the wait."""

    def on_start(self, started: Any) -> None:
        logging.getLogger(__name__).debug("Compiling a function of %s", started.data["dispatcher"].py_func.__module__)

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _Announcer())


def _load_without_compiler(cache: Any, signature: Any, context: Any) -> Any:
    """Load a cached kernel without setting up numba's compiler, which takes 0.4 s of every process.

    Cached code needs only numba's runtime, and a miss still sets up the rest. This uses private parts of numba.
    """
    from numba.core.runtime import rtsys

    rtsys.initialize(context)
    with cache._guard_against_spurious_io_errors():
        return cache._load_overload(signature, context)


def inline(function: F) -> F:
    """Compile a small helper into each kernel that calls it."""
    return cast(F, numba.njit(inline="always", error_model="numpy")(function))


def subroutine(function: F, *, inline: bool = False) -> F:
    """Compile a function that only kernels call. Unlike with `inline`, it is compiled once and not for each call.

    numba compiles it again for each plain `int` constant that it is passed, so pass constants as `np.int64`.
    """
    options: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": inline}
    if numba.version_info.short <= _NEWEST_TRIED:
        options["pipeline_class"] = link_only.LinkOnlyCompiler
    return cast(F, numba.njit(error_model="numpy", **options)(function))


def inlined_subroutine(function: F) -> F:
    """Compile a subroutine that LLVM always puts into its caller, so that a hot call does not copy its tuples."""
    return subroutine(function, inline=True)


def source_digest(*modules: Globals) -> str:
    """Hash all that numba may compile into the kernels of these modules.

    A helper counts by the source of its module, followed to any depth, and a constant by its value. Only what a module
    has defined or imported so far is seen, so constants must stand before the kernels that use them.
    """
    seen: set[str] = set()
    parts = [part for module in modules for part in _describe_module(module, seen)]
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:16]


def _describe_module(module: Globals, seen: set[str]) -> Iterator[bytes]:
    if "__file__" not in module or module["__name__"] in seen:
        return
    seen.add(module["__name__"])
    yield _file_digest(module["__file__"])
    packages = ("stages", module["__name__"].partition(".")[0])
    for name, value in list(module.items()):
        if isinstance(value, ModuleType):
            if value.__name__.partition(".")[0] in packages:
                yield from _describe_module(vars(value), seen)
        elif not name.startswith("__"):
            yield from _describe_value(value, seen)


def _describe_value(value: Any, seen: set[str]) -> Iterator[bytes]:
    if isinstance(value, int | float | str | bytes | np.generic | np.dtype):
        yield repr(value).encode()
    elif isinstance(value, np.ndarray):
        yield f"{value.dtype}{value.shape}".encode() + value.tobytes()
    elif isinstance(value, tuple):
        for item in value:
            yield from _describe_value(item, seen)
    elif isinstance(value, type) and issubclass(value, tuple):  # kernels find a named tuple's fields by position
        yield repr(getattr(value, "_fields", ())).encode()
    elif type(value).__module__.startswith("numba.") and hasattr(value, "__wrapped__"):  # a helper or an intrinsic
        yield from _describe_module(value.__wrapped__.__globals__, seen)


@cache
def _file_digest(path: str) -> bytes:
    return hashlib.sha256(Path(path).read_bytes()).digest()
