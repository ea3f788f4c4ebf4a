"""Cutting a stream of text into blocks of whole records, in memory bounded by one part and one record.

A format only has to say where its records end.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from stages.readers import parts
from stages.readers.parts import File
from stages.spans import Spans

# A stream's chunks, each with the places in it just past the end of a record.
Scanned = Iterable[tuple[np.ndarray, np.ndarray]]
LF, CR, SPACE = b"\n\r "


@dataclass(frozen=True)
class Block:
    """Record `i`, with whatever closes it, is `data[edges[i]:edges[i + 1]]`."""

    data: np.ndarray  # uint8
    edges: np.ndarray  # int64
    line: int  # the number of line ends in the file before `data`
    unclosed: bool  # the stream ended without closing the last record
    first: int = 0  # the number of records in the file before `data`, blank ones included

    def line_at(self, offset: int) -> int:
        return self.line + count_lines(self.data[:offset]) + 1

    def records(self, closer: int | None = None) -> Iterator[Spans]:
        """Batches of raw records, each without its last `closer` bytes or, by default, without its line end."""
        for first, stop in batches(self.edges):
            starts, ends = self.edges[first:stop], self.edges[first + 1 : stop + 1]
            if closer is None:
                ends = ends - (self.data[ends - 1] == LF)
                ends -= (ends > starts) & (self.data[ends - 1] == CR)
            else:
                ends = ends - closer
            yield Spans(self.data, starts, ends)

    def filled_records(self, closer: int | None = None) -> Iterator[Spans]:
        """The same, less the records of no bytes."""
        batches = (raw.select(raw.ends > raw.starts) for raw in self.records(closer))
        return filter(len, batches)


def count_lines(data: np.ndarray) -> int:
    return int(np.count_nonzero(data == LF))


def line_ends(chunk: np.ndarray) -> np.ndarray:
    return np.flatnonzero(chunk == LF) + 1


def lines(chunks: Iterable[bytes]) -> Scanned:
    for chunk in chunks:
        data = np.frombuffer(chunk, np.uint8)
        yield data, line_ends(data)


def cut_blocks(file: File, scanned: Scanned, *, line: int = 0, hint: str = "") -> Iterator[Block]:
    """A block ends with the first record that brings it to `PART_BYTES`. There is always at least one."""
    pieces: list[np.ndarray] = []
    ends: list[np.ndarray] = []
    size = 0  # of `pieces`
    dropped = 0  # bytes left out of `pieces`, from records too large to keep
    open_bytes = 0  # of the record that has not ended yet
    lines_read, first = line, 0

    def block(unclosed: bool = False) -> Block:
        data = pieces[0] if len(pieces) == 1 else np.concatenate([np.empty(0, np.uint8), *pieces])
        return Block(data, np.concatenate([np.zeros(1, np.int64), *ends]), line, unclosed, first)

    for data, found in scanned:
        if open_bytes > file.settings.max_record_bytes + 2:  # a closing CRLF does not count
            if file.settings.on_error != "skip":
                raise file.bad_record(
                    f"line {line + _lines_before(pieces, size - open_bytes) + 1}",
                    f"{parts.too_large(file.settings)}{hint}",
                )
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
            line, first = lines_read, first + len(done.edges) - 1
            data, found = data[end:], found[full + 1 :] - end
            yield done
        pieces.append(data)
        ends.append(found + size)
        size += len(data)
        lines_read += count_lines(data)
        open_bytes = len(data) - int(found[-1]) if len(found) else open_bytes + len(data)
    if open_bytes:
        ends.append(np.array([size], np.int64))
    if size or not first:
        yield block(unclosed=open_bytes > 0)


def _lines_before(pieces: list[np.ndarray], offset: int) -> int:
    """The line ends before the first text at or after `offset`, counted without joining the pieces."""
    count = 0
    for piece in pieces:
        if offset < len(piece):
            return count + count_lines(piece[: offset + int(np.argmax(piece[offset:] > SPACE))])
        count += count_lines(piece)
        offset -= len(piece)
    return count


def batches(edges: np.ndarray) -> Iterator[tuple[int, int]]:
    """Runs of records, as first and stop, of about `BATCH_BYTES` each. Record `i` has the size between two edges."""
    first, count = 0, len(edges) - 1
    while first < count:
        stop = int(np.searchsorted(edges, edges[first] + parts.BATCH_BYTES))
        stop = min(stop, count, first + (1 << 16))
        yield first, stop
        first = stop


def each(raw: Spans) -> Iterator[tuple[int, memoryview]]:
    """The offset and the bytes of each record."""
    view = raw.data.data
    for start, end in zip(raw.starts.tolist(), raw.ends.tolist(), strict=True):
        yield start, view[start:end]
