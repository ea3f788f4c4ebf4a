"""Files in which the ids lie end to end, after a header or none. Cutting one reads little but its header."""

import struct
from collections.abc import Iterator
from tokenize import TokenError

import numpy as np

from stages.errors import InputError
from stages.files.inputs import InputFile
from stages.tokenize import raw
from stages.tokenize.raw.parts import RawPart, StoredIds

_LLMC_HEADER_BYTES = 1024
_SEARCH_TOKENS = 1 << 16


def _truncated(file: InputFile, count: int) -> InputError:
    return InputError(
        f"{file.name} is truncated or damaged: its header promises {count:,} tokens, which does not fit its "
        f"{file.pin.size:,} bytes.\nDownload or write it again."
    )


def headerless(file: InputFile, dtype: str) -> StoredIds:
    size, stored = file.pin.size, np.dtype(dtype).newbyteorder("<")
    if not size or size % stored.itemsize:
        odd = "an odd size" if size % 2 else "a size that 4 does not divide"
        cause = f"has {odd} ({size:,} bytes), so it is no whole file of {dtype} tokens" if size else "is empty"
        raise InputError(f"{file.name} {cause}.\nWrite it again, or take it out of the source's `files`.")
    return StoredIds(file.path, stored.str, 0, size // stored.itemsize)


def llmc(file: InputFile, head: bytes) -> StoredIds:
    """The header is 256 int32: a magic number, a version and the count of tokens. Forks write uint32 under uint16's
    magic number, so the size tells the width."""
    version, count = struct.unpack_from("<2i", head.ljust(12, b"\0"), 4)
    for width in (2, 4) if version == 1 else (4,):
        if file.pin.size == _LLMC_HEADER_BYTES + count * width:
            return StoredIds(file.path, f"<u{width}", _LLMC_HEADER_BYTES, count)
    raise _truncated(file, count)


def npy(file: InputFile) -> tuple[StoredIds, np.ndarray | None]:
    """The ids, and for a matrix where each row ends."""
    try:
        array = np.lib.format.open_memmap(file.path, "r")  # refuses pickled objects
    except (ValueError, EOFError, SyntaxError, TypeError, TokenError) as error:  # its header is Python source
        raise InputError(
            f"{file.name} is truncated, or no array of numbers: {error}.\nSave the ids again as one array of integers."
        ) from None
    if array.dtype.kind not in "iu" or array.ndim not in (1, 2) or not array.flags.c_contiguous:
        raise InputError(
            f"{file.name} holds {array.dtype} in the shape {array.shape}, and no row or rows of ids.\n"
            "Save integers in one or two dimensions, in C order."
        )
    if array.offset + array.nbytes != file.pin.size:
        raise _truncated(file, array.size)
    ids = StoredIds(file.path, array.dtype.str, array.offset, array.size)
    return ids, array.shape[1] * np.arange(1, len(array) + 1) if array.ndim == 2 else None


def _after_last_eos(ids: StoredIds, eos_id: int) -> int:
    """All of them, if none is the EOS."""
    for stop in range(ids.count, 0, -_SEARCH_TOKENS):
        start = max(stop - _SEARCH_TOKENS, 0)
        if len(found := np.flatnonzero(ids.slice(start, stop).read() == eos_id)):
            return start + int(found[-1]) + 1
    return ids.count


def cut(name: str, format: str, ids: StoredIds, ends: np.ndarray | None, eos_id: int | None) -> Iterator[RawPart]:
    """`ends` has where each record ends, if the file tells. A part takes as many whole ones as fit."""
    ends = np.empty(0, np.int64) if ends is None else ends
    start = 0
    while start < ids.count:
        stop = min(start + raw.PART_TOKENS, ids.count)
        fitting = int(np.searchsorted(ends, stop, "right"))
        own, ends = ends[:fitting], ends[fitting:]
        if len(own) and own[-1] > start:
            stop = int(own[-1])
        else:
            if eos_id is not None and stop < ids.count:
                stop = start + _after_last_eos(ids.slice(start, stop), eos_id)
            own = np.append(own, stop)
        yield RawPart(name, format, ids.slice(start, stop), own - start, stop / ids.count)
        start = stop
