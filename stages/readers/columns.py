"""Records from Arrow columns."""

import numpy as np
import pyarrow as pa

from stages.spans import Spans


def spans(array: pa.Array) -> Spans:
    array = array.cast(pa.large_string()).fill_null("")
    _, offsets, data = array.buffers()
    edges = np.frombuffer(offsets, np.int64)[array.offset : array.offset + len(array) + 1]
    return Spans(np.frombuffer(data or b"", np.uint8), edges[:-1], edges[1:])
