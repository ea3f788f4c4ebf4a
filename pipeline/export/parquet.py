"""The rows of all epochs in training order, as Hugging Face models take them: `input_ids` and unshifted `labels`.

Rows are cropped as in training and not padded. Memory is that of one row group.
"""

from collections.abc import Iterator
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.export.job import Job, Written

FILE_TOKENS = 1 << 27
GROUP_TOKENS = 1 << 20
_SCHEMA = pa.schema({"input_ids": pa.list_(pa.int32()), "labels": pa.list_(pa.int32())})


def _row_groups(job: Job) -> Iterator[tuple[int, pa.Table]]:
    """Each with the number of its file."""
    rows, tokens, total = 0, 0, sum(use.windows or 0 for use in job.lookups.uses)
    for offsets, *columns in job.lookups.row_groups(GROUP_TOKENS):
        lists = [pa.ListArray.from_arrays(offsets, column.astype(np.int32)) for column in columns]
        yield tokens // FILE_TOKENS, pa.table(lists, schema=_SCHEMA)
        rows, tokens = rows + len(offsets) - 1, tokens + int(offsets[-1])
        job.progress(rows / total)


def write(job: Job) -> Written:
    for number, groups in groupby(_row_groups(job), lambda group: group[0]):
        # `datasets` takes files with such names for the split `train`, and passes over the manifest.
        path = job.folder / f"train-{number:05}.parquet"
        with path.open("wb") as file, pq.ParquetWriter(file, _SCHEMA, compression="zstd") as writer:
            for _, group in groups:
                writer.write_table(group)

    written: dict[str, dict[str, object]] = {}
    for source in job.lookups.arm.sources:
        uses = [use for use in job.lookups.uses if use.source == source]
        written[source] = {"rows": sum(u.windows or 0 for u in uses), "targets": sum(u.targets or 0 for u in uses)}
    note = "The rows of all epochs are in training order. To keep it, train for one epoch and do not shuffle."
    return Written(True, written, [note])
