"""Raw token files: headerless little-endian uint16. They are cut and stored as shards like any other input, so that
a run needs nothing but artifacts, and cannot be touched by a later edit of the file."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from stages.errors import InputError
from stages.files.inputs import InputFile

PART_TOKENS = 1 << 25
_LFS_POINTER = b"version https://git-lfs"


@dataclass(frozen=True)
class RawPart:
    path: Path
    index: int
    last: bool
    progress: float

    def read(self) -> np.ndarray:
        return np.fromfile(self.path, "<u2", PART_TOKENS, offset=2 * PART_TOKENS * self.index)


def cut(file: InputFile) -> Iterator[RawPart]:
    size = file.pin.size
    with file.path.open("rb") as stream:
        if stream.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise InputError(f"{file.name} is a Git LFS pointer, not the data.\nRun `git lfs pull` to fetch the file.")
    if not size or size % 2:
        cause = f"has an odd size ({size:,} bytes), so it is no whole file of uint16 tokens" if size else "is empty"
        raise InputError(f"{file.name} {cause}.\nWrite it again, or take it out of the source's `files`.")
    count = -(-size // (2 * PART_TOKENS))
    for index in range(count):
        yield RawPart(file.path, index, index == count - 1, (index + 1) / count)
