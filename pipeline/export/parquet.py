"""The rows of all epochs in training order, as Hugging Face models take them: `input_ids` and unshifted `labels`.

Rows are cropped as in training and not padded. Memory is that of one row group.
"""

from collections.abc import Iterator
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.export.job import Job, Written
from pipeline.kinds.maps.rows import Arm
from pipeline.loader.index import Located
from stages.errors import InputError

FILE_TOKENS = 1 << 27
GROUP_TOKENS = 1 << 20
_MOST_GROUP_ROWS = 1 << 15
_SCHEMA = pa.schema({"input_ids": pa.list_(pa.int32()), "labels": pa.list_(pa.int32())})


def _rows(arm: Arm, located: Located) -> pa.Table:
    lengths = located.size + 1
    offsets = np.append(0, np.cumsum(lengths))
    columns, tokens = np.empty((2, offsets[-1]), np.int64), arm.gather(located).tokens
    tokens.lay(lengths, offsets[:-1], arm.pad_id, columns[0])
    tokens.lay_targets(located.size, offsets[:-1] + 1, columns[1])  # which leaves -100 at each row's first token
    return pa.table([pa.ListArray.from_arrays(offsets, column) for column in columns.astype(np.int32)], schema=_SCHEMA)


def _row_groups(job: Job, arm: Arm) -> Iterator[tuple[int, pa.Table]]:
    """Each with the number of its file."""
    rows = tokens = 0
    while rows < len(arm.index):
        upcoming = arm.index.span(rows, min(rows + _MOST_GROUP_ROWS, len(arm.index)))
        through = np.cumsum(Located(*upcoming).size + 1)
        count = max(1, int(np.searchsorted(through, GROUP_TOKENS, "right")))
        yield tokens // FILE_TOKENS, _rows(arm, Located(*upcoming[:, :count]))
        rows, tokens = rows + count, tokens + int(through[count - 1])
        job.progress(rows / len(arm.index))


def write(job: Job) -> Written:
    arm = job.arm
    if not isinstance(arm, Arm):
        raise InputError(
            f"`{arm.name}` is a stream, which has no last row and no order apart from its batches.\n"
            "Use `--format uint16` or `--format megatron`."
        )
    for number, groups in groupby(_row_groups(job, arm), lambda group: group[0]):
        # `datasets` takes files with such names for the split `train`, and passes over the manifest.
        path = job.folder / f"train-{number:05}.parquet"
        with path.open("wb") as file, pq.ParquetWriter(file, _SCHEMA, compression="zstd") as writer:
            for _, group in groups:
                writer.write_table(group)

    epochs, written = arm.locked.artifacts.epochs.manifest.epochs, {}
    for source in dict.fromkeys(arm.sources):
        places = [place for place, name in enumerate(arm.sources) if name == source]
        counts: dict[str, object] = {
            "rows": sum(epoch.windows[place] for epoch in epochs for place in places),
            "targets": sum(epoch.targets[place] for epoch in epochs for place in places),
        }
        written[source] = counts
    note = "The rows of all epochs are in training order. To keep it, train for one epoch and do not shuffle."
    return Written(True, written, [note])
