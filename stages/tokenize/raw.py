"""Raw token files: headerless little-endian uint16.

They are copied into shards like any other input, so that a run needs only artifacts and no later edit can touch it.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xxhash

from stages.errors import InputError
from stages.files.inputs import InputFile
from stages.files.lfs import refuse_lfs_pointer
from stages.tokenize.documents import digest_words
from stages.tokenize.readers.records import Tally
from stages.tokenize.shard_content import ShardContent

PART_TOKENS = 1 << 25


@dataclass(frozen=True)
class RawPart:
    path: Path
    index: int
    last: bool
    progress: float


def cut(file: InputFile) -> Iterator[RawPart]:
    size = file.pin.size
    refuse_lfs_pointer(file.path, file.name)
    if not size or size % 2:
        cause = f"has an odd size ({size:,} bytes), so it is no whole file of uint16 tokens" if size else "is empty"
        raise InputError(f"{file.name} {cause}.\nWrite it again, or take it out of the source's `files`.")
    count = -(-size // (2 * PART_TOKENS))
    for index in range(count):
        yield RawPart(file.path, index, index == count - 1, (index + 1) / count)


def content_of(part: RawPart) -> ShardContent:
    """The part as one document with one sequence."""
    tokens = np.fromfile(part.path, "<u2", PART_TOKENS, offset=2 * PART_TOKENS * part.index)
    digest = xxhash.xxh3_128_digest(tokens.data)
    content, zero = ShardContent(tokens.dtype), np.zeros(1, np.int64)
    content.add_documents(zero, zero, digest_words([digest]), [digest.hex().encode()], zero + 1)
    content.add_sequences(tokens, np.array([0, len(tokens)]))
    content.counts["largest_id"] = int(tokens.max(initial=0))
    content.end_part(Tally(records=1))
    return content
