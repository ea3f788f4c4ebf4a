"""Parquet."""

from collections.abc import Iterator

import pyarrow.parquet as pq

from stages.readers import columns, fields, shapes
from stages.readers.parts import File, Part
from stages.readers.records import Records, Tally


def cut(file: File) -> Iterator[Part]:
    yield Part(file, {"format": "parquet"}, None)


def read(part: Part, tally: Tally) -> Iterator[Records]:
    with pq.ParquetFile(part.file.path) as source:
        plan = fields.plan_for(tuple(source.schema_arrow.names), part.file.settings)
        shapes.note_fields(tally, plan)
        for batch in source.iter_batches(1000, columns=list(plan.values()), use_threads=False):
            text = batch[plan["text"]]
            ids = columns.spans(batch[plan["id"]]) if "id" in plan else None
            yield shapes.text_records(tally, columns.spans(text), text.is_valid().to_numpy(zero_copy_only=False), ids)


def locate(part: Part, number: int) -> str:
    return f"record {number + 1}"
