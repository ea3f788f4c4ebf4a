"""What the contenders that cut text into paragraphs have in common."""

import os

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

CORES = len(os.sched_getaffinity(0))


def split(texts: pa.Array | pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    """The stripped lines that are not empty, and for each the number of its text."""
    lines = pc.split_pattern(texts.combine_chunks() if isinstance(texts, pa.ChunkedArray) else texts, "\n")
    stripped = pc.utf8_trim_whitespace(lines.flatten())
    keep = pc.greater(pc.binary_length(stripped), 0)
    return stripped.filter(keep), pc.list_parent_indices(lines).filter(keep).to_numpy()
