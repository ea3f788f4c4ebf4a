"""Loaders that stream rows from S3 through a cache on disk. Arguments: NAME URL FOLDER CACHE_BYTES [STEP]

Each gives int64 inputs and targets. The clock starts after the imports, and includes opening and the first download.
With STEP, only that batch is read. `write` takes FOLDER with `rows.bin` in it, and makes the peers' files there.
"""

import sys
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from bench.contenders.batch_loop import report, timed

ARM, BATCH, CONTEXT = "spooled", 32, 2048
ROWS_PER_FILE = 1024  # as in our spool
fetched: list[int] = []  # the bytes of each of our downloads


def _split(rows: Iterable[Any]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    rest = (row for row in rows)  # `iter` on a StreamingDataset starts it again, and `islice` calls that
    while chosen := list(islice(rest, BATCH)):
        batch = np.array(chosen, np.int64)
        yield batch[:, :-1], batch[:, 1:]


def ours(url: str, folder: str, cache_bytes: int, step: int = 0) -> Iterator[Any]:
    import s3fs  # noqa: F401

    import pipeline.kinds.chunks.spool_rows  # noqa: F401
    from pipeline import open_arm
    from pipeline.transfer.object_store import UrlObjects

    read = UrlObjects.read

    def counted(*arguments: Any) -> Iterator[bytes]:
        for chunk in read(*arguments):
            fetched.append(len(chunk))
            yield chunk

    UrlObjects.read = counted  # type: ignore[method-assign,assignment]
    yield None
    for batch in open_arm(ARM, folder, url=url, cache_bytes=cache_bytes).batches(BATCH)[step:]:
        yield batch["input_ids"], batch["targets"]


def litdata(url: str, folder: str, cache_bytes: int) -> Iterator[Any]:
    from litdata import StreamingDataset, TokensLoader
    from litdata.streaming.downloader import _OBSTORE_CLIENT_OPTIONS

    _OBSTORE_CLIENT_OPTIONS["allow_http"] = True  # its fast client takes no option for a server without TLS
    yield None
    yield from _split(StreamingDataset(url, folder, TokensLoader(CONTEXT + 1), max_cache_size=cache_bytes))


def zephon(url: str, folder: str, cache_bytes: int) -> Iterator[Any]:
    from zephon import Pipeline
    from zephon.io import Dataset
    from zephon.work import StaticMixtureWorkSource

    yield None
    work = StaticMixtureWorkSource([Dataset.from_path("rows", url)], {"rows": 1.0}, chunk_size=ROWS_PER_FILE)
    cache = {"enabled": True, "root": folder, "limit_bytes": cache_bytes}
    batches = Pipeline(work).batch(microbatch_size=BATCH).options(io_options={"cache": cache})
    yield from _split(record.payload for batch in batches for record in batch.records)


def write(folder: Path) -> None:
    from litdata import TokensLoader
    from litdata.streaming import Cache

    rows = np.memmap(folder / "rows.bin", np.uint16, "r").reshape(-1, CONTEXT + 1)
    cache = Cache(
        str(folder / "litdata"), chunk_size=ROWS_PER_FILE * (CONTEXT + 1), item_loader=TokensLoader(CONTEXT + 1)
    )
    for number, row in enumerate(rows):
        cache[number] = np.asarray(row)
    cache.done()
    cache.merge()


if __name__ == "__main__":
    if sys.argv[1] == "write":
        write(Path(sys.argv[2]))
        sys.exit()
    name, url, folder, *numbers = sys.argv[1:]
    loaders: dict[str, Any] = {"ours": ours, "litdata": litdata, "zephon": zephon}
    batches, sums = loaders[name](url, folder, *map(int, numbers)), []
    next(batches)  # the imports

    def row_counts() -> Iterator[int]:
        for inputs, targets in islice(batches, 1 if len(numbers) > 1 else None):
            sums.append(int(inputs[:, 0].sum() + targets[:, -1].sum()))
            yield len(inputs)

    report(timed(row_counts()) | {"sum": sum(sums), "fetched": sum(fetched)})
