"""The rows of all epochs in training order, as Hugging Face models take them: `input_ids` and unshifted `labels`.

Rows are cropped as in training and not padded. Memory is that of one row group. `--full` looks up each row's document.
"""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.export.job import Job, Written
from pipeline.inspect.lookups import Lookups, RowGroup

FILE_TOKENS = 1 << 27
GROUP_TOKENS = 1 << 20
_SCHEMA = pa.schema({"input_ids": pa.list_(pa.int32()), "labels": pa.list_(pa.int32())})
_FULL_SCHEMA = pa.schema(
    [*_SCHEMA, ("attention_mask", pa.list_(pa.int8())), ("source", pa.string()), ("id", pa.string())]
)


def _lists(group: RowGroup, *columns: np.ndarray) -> list[pa.Array]:
    return [pa.ListArray.from_arrays(group.offsets, column.astype(np.int32)) for column in columns]


def _full_table(lookups: Lookups[Any], group: RowGroup, sources: list[str], first_tokens: np.ndarray) -> pa.Table:
    """A row's `id` is that of the document in which it starts, unless that is withdrawn."""
    ids: list[str | None] = [None] * len(sources)
    rows = np.flatnonzero(group.attention_mask[group.offsets[:-1]])
    for row in rows[np.argsort(first_tokens[rows])].tolist():  # so that each shard is opened once
        documents = lookups.documents.of(sources[row])
        ids[row] = documents.origin(documents.document_at(int(first_tokens[row]))).id
    lists = _lists(group, group.input_ids, group.labels, group.attention_mask)
    return pa.table([*lists, sources, ids], schema=_FULL_SCHEMA)


def _training_tables(job: Job) -> Iterator[pa.Table]:
    lookups, done, total = job.lookups, 0, sum(use.windows or 0 for use in job.lookups.uses)
    for group in lookups.row_groups(GROUP_TOKENS):
        rows = range(done, done := done + len(group.sources))
        if job.full:
            sources = [lookups.arm.sources[number] for number in group.sources.tolist()]
            yield _full_table(lookups, group, sources, lookups.first_tokens(rows))
        else:
            yield pa.table(_lists(group, group.input_ids, group.labels), schema=_SCHEMA)
        job.progress(done / total)


def _validation_tables(lookups: Lookups[Any], source: str) -> Iterator[pa.Table]:
    size, first_tokens = max(1, GROUP_TOKENS // (lookups.arm.context + 1)), lookups.validation_first_tokens(source)
    for number, batch in enumerate(lookups.arm.validation(source).batches(size, "hf")):
        real = batch["attention_mask"] > 0
        ids, labels, mask = (batch[name][real] for name in ("input_ids", "labels", "attention_mask"))
        group = RowGroup(np.append(0, real.sum(axis=1).cumsum()), ids, labels, mask, np.empty(0))
        yield _full_table(lookups, group, [source] * len(real), first_tokens[number * size :][:size])


def _write_split(job: Job, split: str, tables: Iterable[pa.Table]) -> None:
    tokens = 0

    def file_number(table: pa.Table) -> int:
        nonlocal tokens
        number, tokens = tokens // FILE_TOKENS, tokens + len(table["input_ids"].chunk(0).values)
        return number

    schema = _FULL_SCHEMA if job.full else _SCHEMA
    for number, groups in groupby(tables, file_number):
        # `datasets` takes files with such names for that split, and passes over the manifest.
        path = job.folder / f"{split}-{number:05}.parquet"
        with path.open("wb") as file, pq.ParquetWriter(file, schema, compression="zstd") as writer:
            for group in groups:
                writer.write_table(group)


def write(job: Job) -> Written:
    arm = job.lookups.arm
    _write_split(job, "train", _training_tables(job))
    names = list(arm.licenses) if job.full else arm.sources
    if job.full:
        _write_split(job, "validation", (table for name in names for table in _validation_tables(job.lookups, name)))

    written: dict[str, dict[str, object]] = {}
    for source in names:
        uses = [use for use in job.lookups.uses if use.source == source]
        written[source] = {"rows": sum(u.windows or 0 for u in uses), "targets": sum(u.targets or 0 for u in uses)}
        if job.full:
            written[source]["validation_rows"] = len(arm.validation(source))
    note = "The rows of all epochs are in training order. To keep it, train for one epoch and do not shuffle."
    return Written(True, written, [note])
