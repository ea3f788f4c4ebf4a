"""Megatron's indexed data sets. The `.bin` is headerless, and its `.idx` gives the type of id and the documents.

An index is a header, then int32[sequences] of lengths, int64[sequences] of byte offsets, and int64[documents + 1] of
each document's first sequence. It is read whole: some 40 bytes of memory for each sequence.
"""

import struct

import numpy as np

from stages.errors import InputError
from stages.files.inputs import InputFile
from stages.tokenize.raw.parts import StoredIds

_HEADER = struct.Struct("<9sQBQQ")  # magic, version, the code of the dtype, sequences, document bounds
_DTYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2"}


def read_index(file: InputFile, index: InputFile) -> tuple[StoredIds, np.ndarray]:
    """The ids in `file`, and where each document ends among them."""

    def refusal(cause: str) -> InputError:
        return InputError(f"{index.name} {cause}.\nDownload or write it again, together with {file.name}.")

    data = index.path.read_bytes()
    index.check_unchanged()
    _, version, code, sequences, bounds = _HEADER.unpack(data[: _HEADER.size].ljust(_HEADER.size, b"\0"))
    if len(data) < _HEADER.size + 12 * sequences + 8 * bounds:
        raise refusal("is truncated")
    if version != 1 or code not in _DTYPES:
        raise refusal(f"has version {version} and type {code}, but only version 1 with integer ids is read")
    width = np.dtype(_DTYPES[code]).itemsize
    lengths = np.frombuffer(data, "<i4", sequences, _HEADER.size)
    pointers = np.frombuffer(data, "<i8", sequences, _HEADER.size + 4 * sequences)
    firsts = np.frombuffer(data, "<i8", bounds, _HEADER.size + 12 * sequences)
    offsets = np.append(0, np.cumsum(lengths, dtype=np.int64))
    if offsets[-1] * width != file.pin.size:
        raise refusal(f"describes {offsets[-1] * width:,} bytes of tokens, but {file.name} has {file.pin.size:,}")
    in_order = (np.diff(firsts, prepend=0, append=sequences) >= 0).all()
    if not in_order or (lengths < 0).any() or (pointers != offsets[:-1] * width).any():
        raise refusal("is damaged: its sequences do not follow one another")
    # Some writers close no document. Each sequence after the last bound then stands alone.
    closed = firsts[1:] if bounds and not firsts[0] else firsts
    unclosed = offsets[(int(firsts[-1]) if bounds else 0) + 1 :]
    return StoredIds(file.path, _DTYPES[code], 0, int(offsets[-1])), np.append(offsets[closed], unclosed)
