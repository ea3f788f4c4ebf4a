"""Turn rows of Python values into `Records`. This path defines what a record means, and faster ones must agree."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np

from stages.native.spans import Spans
from stages.readers import fields, parts, plans
from stages.readers.examples import before_revision_4, dialects
from stages.readers.examples.names import example_fields
from stages.readers.examples.record import read_example
from stages.readers.fields import FieldNames, kind_of
from stages.readers.parts import BadRecord, Part, Row
from stages.readers.post_training.record import read_record
from stages.readers.records import Dialogue, Records, Tally
from stages.readers.row_texts import texts_of
from stages.readers.settings import ReadSettings, dotted_names
from stages.revisions import TokensRevision

RECORD_OVERHEAD = 64  # added to each record's size, so that a batch of empty records is bounded too


class Record(msgspec.Struct):
    texts: list[bytes]
    id: bytes
    example: Dialogue | None
    plan: FieldNames


def collect(part: Part, tally: Tally, rows: Iterable[Row]) -> Iterator[Records]:
    """Read the part's next rows, and yield the good records in batches."""
    settings, dotted = part.file.settings, dotted_names(part.file.settings)
    numbers: list[int] = []
    batch: list[Record] = []
    size = 0
    for row in rows:
        number = tally.records
        tally.records += 1
        try:
            record = interpret(fields.widened(row, dotted) if dotted and isinstance(row, dict) else row, settings)
        except BadRecord as cause:
            reject(part, tally, number, cause)
            continue
        if not batch:
            note_fields(tally, record.plan)
        numbers.append(number)
        batch.append(record)
        size += sum(map(len, record.texts)) + len(record.id) + RECORD_OVERHEAD
        if size >= parts.BATCH_BYTES:
            yield _records(numbers, batch, settings)
            numbers, batch, size = [], [], 0
    if batch:
        yield _records(numbers, batch, settings)


def reject(part: Part, tally: Tally, number: int, cause: BadRecord) -> None:
    if part.file.settings.on_error != "skip":
        raise part.bad_record(number, cause) from None
    tally.skipped += 1


def note_fields(tally: Tally, plan: FieldNames) -> None:
    """Keep the field names of a part's first good record, for the manifest."""
    tally.found.setdefault("fields", dict(plan))


def interpret(row: Row, settings: ReadSettings) -> Record:
    if isinstance(row, BadRecord):
        raise row
    try:
        texts, example, plan = _read(row, settings)
        return Record(list(map(str.encode, texts)), id_text(row, plan).encode(), example, plan)
    except UnicodeEncodeError as error:
        surrogate = ord(error.object[error.start])
        raise BadRecord(f"the text holds a lone surrogate, \\u{surrogate:04x}, which is half of a character") from None


def _read(row: dict[str, Any] | list[Any], settings: ReadSettings) -> tuple[list[str], Dialogue | None, FieldNames]:
    plan = {} if isinstance(row, list) else _plan(row, settings)
    if not settings.has_dialogues:
        return texts_of(row, plan, settings), None, plan
    ours, names = dialects.translate(row, plan) if settings.revision >= TokensRevision.DIALECTS else (row, plan)
    if settings.serves_records:
        dialogue: Dialogue = read_record(ours, names, settings)
    else:
        dialogue = (read_example if settings.reads_examples else before_revision_4.read_example)(ours, names)
    dialogue.in_dialect = ours is not row
    if not dialogue.is_plain:
        dialogue.structure()  # raises at a lone surrogate
    return dialogue.texts(), dialogue, plan


def _plan(row: dict[str, Any], settings: ReadSettings) -> FieldNames:
    """Choose the fields of this row that are read."""
    # In a table of mixed shapes each example has the fields of all, so those that are not null are tried first.
    filled = [key for key, value in row.items() if value is not None]
    if settings.serves_records:
        with suppress(BadRecord):
            return plans.plan_for(tuple(filled), settings)
    elif settings.reads_examples and (plan := example_fields(tuple(filled), settings)):
        return plan
    try:
        return plans.plan_for(tuple(row), settings)
    except BadRecord as cause:
        arrays = [key for key, value in row.items() if isinstance(value, list) and value]
        splits = [key for key in arrays if isinstance(row[key][0], dict | list)]
        if splits and settings.format in ("json", "jsonl") and settings.split is None and not plans.has_a_shape(row):
            hint = f'. If the records are in the array {fields.shown(splits[0])}, name it with `split = "NAME"`'
            raise BadRecord(f"{cause}{hint}") from None
        raise


def id_text(row: Any, plan: FieldNames) -> str:
    """Return the row's id as text, which is empty if it has none."""
    if "id" not in plan or (value := row[plan["id"]]) is None:
        return ""
    if isinstance(value, (str, int)) and not isinstance(value, bool):
        return str(value)
    raise BadRecord(
        f"the id {fields.shown(plan['id'])} is {kind_of(value)}, not a string or an integer. "
        'Name another field with `id = "NAME"`, or set `id = ""` to identify documents by their text'
    )


def _records(numbers: list[int], batch: list[Record], settings: ReadSettings) -> Records:
    return Records(
        numbers=np.array(numbers, np.int64),
        texts=_spans([text for record in batch for text in record.texts]),
        bounds=np.cumsum([0, *(len(record.texts) for record in batch)]),
        ids=_spans([record.id for record in batch]),
        examples=[record.example for record in batch if record.example] if settings.has_dialogues else None,
    )


def _spans(texts: list[bytes]) -> Spans:
    edges = np.cumsum([0, *map(len, texts)])
    return Spans(np.frombuffer(b"".join(texts), np.uint8), edges[:-1], edges[1:])


def whole_batch(tally: Tally, plan: FieldNames, texts: Spans, counts: Any, ids: Spans | None = None) -> Records:
    """Make a batch of the part's next records, which are all good. Record `i` owns the next `counts[i]` texts."""
    note_fields(tally, plan)
    bounds = np.append(0, np.cumsum(counts))
    return Records(next_numbers(tally, len(counts)), texts, bounds, ids or no_ids(len(counts)))


def next_numbers(tally: Tally, count: int) -> np.ndarray:
    """Add `count` records to the tally, and return their numbers."""
    tally.records += count
    return np.arange(tally.records - count, tally.records, dtype=np.int64)


def no_ids(count: int) -> Spans:
    return Spans(np.empty(0, np.uint8), np.zeros(count, np.int64), np.zeros(count, np.int64))
