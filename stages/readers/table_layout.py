"""Works out a CSV file's delimiter, header row and column names from its first bytes."""

import csv
import io
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass

from stages.readers import fields
from stages.readers.decoding import HEAD_BYTES, Text, invalid_bytes
from stages.readers.parts import BadRecord, File
from stages.readers.settings import ReadSettings

DELIMITERS = ",;\t"
SAMPLE_ROWS = 100

csv.field_size_limit(2**31 - 1)  # `max_record_bytes` is the limit instead


@dataclass(frozen=True)
class Layout:
    delimiter: str
    names: tuple[str, ...]  # "0", "1", ... without a header
    has_lf: bool  # if not, lines end with CR alone
    header_row: int | None = None  # from 1
    start: int = 0  # the offset of the first row of data
    lines: int = 0  # the number of LFs before it


def cells_of(line: str, delimiter: str) -> list[str]:
    return next(csv.reader((line,), delimiter=delimiter, strict=True)) if '"' in line else line.split(delimiter)


def head_rows(head: bytes, delimiter: str) -> Iterator[tuple[list[str], int]]:
    """The rows that the head holds whole, each with the number of characters up to its end."""
    text = head.decode(errors="surrogateescape")
    stream = io.StringIO(text, newline="")
    for cells in csv.reader(iter(stream.readline, ""), delimiter=delimiter):
        if stream.tell() < len(text) or len(head) < HEAD_BYTES:
            yield cells, stream.tell()


def layout_of(file: File, text: Text) -> Layout:
    delimiters = file.settings.delimiter or DELIMITERS
    if not text.head.strip() and len(text.head) < HEAD_BYTES:
        return Layout(delimiters[0], (), has_lf=True)
    return (_with_header if file.settings.header else _without_header)(file, text, delimiters)


def _with_header(file: File, text: Text, delimiters: str) -> Layout:
    """The first row, under any delimiter, that names the fields to read. Of two such, the one with more cells."""
    settings, head = file.settings, text.head
    shapes = fields.SHAPES_OF_UNIT[settings.unit]
    searches = [enumerate(head_rows(head, delimiter), 1) for delimiter in delimiters]
    try:
        for rows in itertools.zip_longest(*searches):
            named = [
                (len(row[1][0]), -place, row)
                for place, row in enumerate(rows)
                if row and fields.match(shapes, row[1][0], settings.text)
            ]
            if named:
                _, place, (number, (names, characters)) = max(named)
                fields.plan_for(tuple(names), settings)
                start = len(head.decode(errors="surrogateescape")[:characters].encode(errors="surrogateescape"))
                return Layout(
                    delimiters[-place], tuple(names), b"\n" in head, number, start, head.count(b"\n", 0, start)
                )
    except BadRecord as cause:
        raise file.error(f"in the header, {cause}.") from None
    names = _likely_names(file, head)
    if re.search("[\udc80-\udcff]", "".join(names)):
        raise file.error(f"in the header, {invalid_bytes(text.found)}.")
    raise file.error(
        f"no row is a header: {fields.no_fields(names, settings)}.\n"
        "If the file has no header, set `header = false`. If its columns are not split right, set `delimiter`."
    )


def _likely_names(file: File, head: bytes) -> list[str]:
    try:
        return likely_table(head, file.settings)[1]
    except BadRecord as cause:
        raise file.error(f"in the header, {cause}.") from None


def likely_table(head: bytes, settings: ReadSettings) -> tuple[str, list[str], list[list[str]]]:
    """For messages and suggestions: the delimiter that splits the most rows alike, the header, and some rows."""
    samples = {delimiter: _sample(head, delimiter) for delimiter in settings.delimiter or DELIMITERS}
    tables = {}
    for delimiter, rows in samples.items():
        widths = [len(cells) for cells in rows]
        usual = max(widths, key=widths.count, default=0)
        tables[delimiter] = [cells for cells in rows if len(cells) == usual > 1]
    delimiter = max(tables, key=lambda delimiter: len(tables[delimiter]))
    rows = tables[delimiter] or samples[delimiter]
    if not settings.header:
        return delimiter, [str(column) for column in range(len(rows[0]) if rows else 0)], rows
    for other, found in samples.items():
        for place, cells in enumerate(found):
            if fields.shape_of(set(cells)):
                return other, cells, found[place + 1 :]
    place = next((place for place, cells in enumerate(rows) if sum(map(bool, cells)) > 1), 0)  # past any title
    return delimiter, rows[place] if rows else [], rows[place + 1 :]


def _sample(head: bytes, delimiter: str) -> list[list[str]]:
    rows = (cells for cells, _ in head_rows(head, delimiter) if any(map(str.strip, cells)))
    return list(itertools.islice(rows, SAMPLE_ROWS))


def _without_header(file: File, text: Text, delimiters: str) -> Layout:
    """The delimiter is the only one that splits the first row and gives most rows as many cells."""
    widths = {delimiter: [len(cells) for cells in _sample(text.head, delimiter)] for delimiter in delimiters}
    fitting = [d for d, found in widths.items() if found and found[0] > 1 and 2 * found.count(found[0]) > len(found)]
    exact = [d for d in fitting if len(set(widths[d])) == 1]
    if len(exact or fitting) > 1:
        choices = " or ".join(map(repr, exact or fitting))
        raise file.error(f"the columns could be split at {choices}.\nSet `delimiter` on the source.")
    delimiter = (exact or fitting or delimiters)[0]
    if not widths[delimiter] and len(text.head) == HEAD_BYTES:
        raise file.error(f"no row ends in the first {HEAD_BYTES:,} bytes.\nGive the file a header row.")
    width = widths[delimiter][0] if widths[delimiter] else 1
    if file.settings.text is None and width > 1:
        raise file.error(f"the file has {width} columns.\nSay which holds the text, from 0, as in `text = 0`.")
    for key, column in (("text", file.settings.text), ("id", file.settings.id)):
        if column and int(column) >= width:
            raise file.error(
                f"`{key} = {column}` is past the last column, which is {width - 1}.\n"
                "Columns count from 0. If they are not split right, set `delimiter`."
            )
    return Layout(delimiter, tuple(map(str, range(width))), b"\n" in text.head)
