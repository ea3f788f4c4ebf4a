"""Cutting a stream of text into blocks of whole records, in memory bounded by one part and one record.

A format supplies only a scanner, which says where its records end.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from stages.readers import parts
from stages.readers.parts import File

# Takes the chunks of a stream in turn, and gives the place in each just past every record's end.
Scanner = Callable[[np.ndarray], np.ndarray]
LF = 10


@dataclass(frozen=True)
class Block:
    """Record `i`, with whatever closes it, is `data[edges[i]:edges[i + 1]]`."""

    data: np.ndarray  # uint8
    edges: np.ndarray  # int64
    line: int  # the number of line ends in the file before `data`
    record: int = 0  # the number of records before it, blank ones included
    unclosed: bool = False  # the stream ended without closing the last record

    def line_at(self, offset: int) -> int:
        return self.line + count_lines(self.data[:offset]) + 1


def count_lines(data: np.ndarray) -> int:
    return int(np.count_nonzero(data == LF))


def line_ends(chunk: np.ndarray) -> np.ndarray:
    return np.flatnonzero(chunk == LF) + 1


def cut_blocks(file: File, chunks: Iterable[bytes], scan: Scanner, *, line: int = 0, hint: str = "") -> Iterator[Block]:
    """A block ends with the first record that brings it to `PART_BYTES`. There is always at least one."""
    pieces: list[np.ndarray] = []
    ends: list[np.ndarray] = []
    size = 0  # of `pieces`
    dropped = 0  # bytes left out of `pieces`, from records too large to keep
    open_bytes = 0  # of the record that has not ended yet
    lines_read, record = line, 0

    def block(unclosed: bool = False) -> Block:
        data = pieces[0] if len(pieces) == 1 else np.concatenate([np.empty(0, np.uint8), *pieces])
        return Block(data, np.concatenate([np.zeros(1, np.int64), *ends]), line, record, unclosed)

    for chunk in chunks:
        data = np.frombuffer(chunk, np.uint8)
        found = scan(data)
        if open_bytes > file.settings.max_record_bytes + 2:  # a closing CRLF does not count
            if file.settings.on_error != "skip":
                place = f"line {block().line_at(size - open_bytes)}"
                raise file.bad_record(place, f"{parts.too_large(file.settings)}{hint}")
            if not len(found):  # what is kept of the record is enough to have it skipped
                dropped += len(data)
                lines_read += count_lines(data)
                continue
        while (full := int(np.searchsorted(found, parts.PART_BYTES - size - dropped))) < len(found):
            end = int(found[full])
            pieces.append(data[:end])
            ends.append(found[: full + 1] + size)
            lines_read += count_lines(data[:end])
            done = block()
            pieces, ends, size, dropped, open_bytes = [], [], 0, 0, 0
            line, record = lines_read, record + len(done.edges) - 1
            data, found = data[end:], found[full + 1 :] - end
            yield done
        pieces.append(data)
        ends.append(found + size)
        size += len(data)
        lines_read += count_lines(data)
        open_bytes = len(data) - int(found[-1]) if len(found) else open_bytes + len(data)
    if open_bytes:
        ends.append(np.array([size], np.int64))
    if size or not record:
        yield block(unclosed=open_bytes > 0)


def batches(edges: np.ndarray) -> Iterator[tuple[int, int]]:
    """Runs of records, as first and stop, of about `BATCH_BYTES` each. Record `i` has the size between two edges."""
    first, count = 0, len(edges) - 1
    while first < count:
        stop = int(np.searchsorted(edges, edges[first] + parts.BATCH_BYTES))
        stop = min(stop, count, first + (1 << 16))
        yield first, stop
        first = stop


def spans_of(edges: np.ndarray) -> Iterator[tuple[int, int]]:
    """The start and end of each record."""
    for first, stop in batches(edges):
        yield from itertools.pairwise(edges[first : stop + 1].tolist())


def with_lf(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """CRLF and CR as LF, also where a chunk ends between the two."""
    after_cr = False
    for chunk in filter(None, chunks):
        joins = after_cr and chunk.startswith(b"\n")
        after_cr = chunk.endswith(b"\r")
        yield (chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in chunk else chunk)[joins:]
