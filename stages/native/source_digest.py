"""A digest of all that numba may compile into the kernels of a module. It costs a read of each file involved.

Helpers count by the source of their modules, followed to any depth. Constants count by their values, so an edit to a
module that only lends a number recompiles nothing unless the number changes.
"""

import hashlib
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

Globals = dict[str, Any]


def source_digest(*modules: Globals) -> str:
    """Of what these modules have defined or imported so far, which is why constants come before kernels."""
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
