"""JSON Lines and JSON, told apart by content."""

import itertools
from collections.abc import Iterator

from stages.readers import blocks, shapes
from stages.readers.decoding import open_text
from stages.readers.json_values import WHITESPACE, parse
from stages.readers.parts import File, Part, Row, Wanted
from stages.readers.records import Records, Tally


def cut(file: File) -> Iterator[Part]:
    text = open_text(file)
    for block in blocks.cut_blocks(file, text.chunks, blocks.line_ends):
        yield Part(file, {"format": "jsonl", **text.found}, block)


def read(part: Part, tally: Tally) -> Iterator[Records]:
    return shapes.collect(part, tally, rows(part, bool))


def rows(part: Part, wanted: Wanted) -> Iterator[Row]:
    block = part.body
    for start, end in blocks.spans_of(block.edges):
        if raw := block.data[start:end].tobytes().strip(WHITESPACE):
            yield parse(raw, part.found)


def locate(part: Part, number: int) -> str:
    block = part.body
    starts = (s for s, e in blocks.spans_of(block.edges) if block.data[s:e].tobytes().strip(WHITESPACE))
    return f"line {block.line_at(next(itertools.islice(starts, number, None)))}"
