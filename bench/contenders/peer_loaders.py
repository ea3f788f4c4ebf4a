"""Other loaders over a file of uint16 rows, each with no worker. Arguments: KIND ROWS SCRATCH [cold]

Each converts the rows to its own format first, and then gives an endless series of int64 batches.
"""

import sys
from collections.abc import Iterator
from itertools import chain, count, islice, repeat
from pathlib import Path
from typing import Any

import numpy as np

from bench.contenders.batch_loop import BATCH, COLD_BATCHES, CONTEXT, evict, report, timed

WIDTH = CONTEXT + 1
SECONDS = 1.5


def _rows(file: Path) -> np.ndarray:
    """A plain array, since indexing a `memmap` is slower."""
    return np.asarray(np.memmap(file, np.uint16, "r")).reshape(-1, WIDTH)


def _shuffled(length: int) -> np.ndarray:
    """The rows of each batch."""
    return np.random.default_rng(0).permutation(length)[: length - length % BATCH].reshape(-1, BATCH)


def _endless(batches: Any) -> Iterator[Any]:
    return chain.from_iterable(repeat(batches))


def gather(file: Path, scratch: Path) -> Iterator[np.ndarray]:
    rows = _rows(file)
    return (rows.take(chosen, axis=0).astype(np.int64) for chosen in _endless(_shuffled(len(rows))))


def gather_loader(file: Path, scratch: Path) -> Iterator[Any]:
    from torch.utils.data import DataLoader

    rows = _rows(file)
    loader = DataLoader(rows, None, sampler=_shuffled(len(rows)), collate_fn=lambda batch: batch.astype(np.int64))
    return _endless(loader)


def memmap(file: Path, scratch: Path) -> Iterator[Any]:
    import torch

    class Rows(torch.utils.data.Dataset):
        def __len__(self) -> int:
            return len(rows)

        def __getitem__(self, row: int) -> torch.Tensor:
            return torch.from_numpy(rows[row].astype(np.int64))

    rows = _rows(file)
    torch.set_num_threads(1)
    return _endless(torch.utils.data.DataLoader(Rows(), batch_sampler=_shuffled(len(rows)).tolist()))


def datatrove(file: Path, scratch: Path) -> Iterator[Any]:
    """It is made for files that were shuffled when they were written."""
    import torch
    from datatrove.utils.dataset import DatatroveFileDataset

    torch.set_num_threads(1)
    dataset = DatatroveFileDataset(str(file), CONTEXT)
    starts = _endless(range(0, len(dataset) - BATCH + 1, BATCH))
    return (torch.stack([dataset[row]["input_ids"] for row in range(start, start + BATCH)]) for start in starts)


def datasets(file: Path, scratch: Path) -> Iterator[np.ndarray]:
    import pyarrow as pa
    from datasets import Dataset, load_from_disk

    column = pa.FixedSizeListArray.from_arrays(_rows(file).reshape(-1), WIDTH)
    Dataset(pa.table({"ids": column}), fingerprint="rows").save_to_disk(scratch / "rows")
    dataset = load_from_disk(str(scratch / "rows")).with_format("arrow")
    tables = (dataset[chosen] for chosen in _endless(_shuffled(len(dataset)).tolist()))
    return (table["ids"].combine_chunks().flatten().to_numpy().reshape(-1, WIDTH).astype(np.int64) for table in tables)


def litdata(file: Path, scratch: Path) -> Iterator[np.ndarray]:
    from litdata import StreamingDataset, TokensLoader
    from litdata.streaming import Cache

    cache = Cache(str(scratch), chunk_bytes="64MB", item_loader=TokensLoader())
    for number, tokens in enumerate(np.array_split(_rows(file), 100)):
        cache[number] = tokens.reshape(-1)
    cache.done()
    cache.merge()
    rows = _endless(StreamingDataset(str(scratch), item_loader=TokensLoader(WIDTH), shuffle=True))
    return (np.array(list(islice(rows, BATCH)), np.int64) for _ in count())


def grain(file: Path, scratch: Path) -> Iterator[np.ndarray]:
    from grain import MapDataset, ReadOptions

    rows = MapDataset.source(_rows(file)).shuffle(seed=0).repeat()
    batches = rows.batch(BATCH, batch_fn=lambda chosen: np.array(chosen, np.int64))
    return iter(batches.to_iter_dataset(ReadOptions(num_threads=0, prefetch_buffer_size=0)))


LOADERS = {loader.__name__: loader for loader in (gather, gather_loader, memmap, datatrove, datasets, litdata, grain)}


def _is_right(batch: Any, file: Path) -> bool:
    """Whether it has the shape and type of a batch, and each of its rows is one of the file's."""
    rows, weights = np.asarray(batch), np.random.default_rng(0).integers(1, 1 << 40, WIDTH)
    known = np.concatenate([part @ weights for part in np.array_split(_rows(file), 100)])
    return rows.shape == (BATCH, WIDTH) and rows.dtype == np.int64 and bool(np.isin(rows @ weights, known).all())


if __name__ == "__main__":
    kind, file, scratch, cold = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]), sys.argv[4:]
    batches = LOADERS[kind](file, scratch)
    if cold:
        evict([file])
        result = timed(map(len, islice(batches, COLD_BATCHES)))
    else:
        file.read_bytes()
        timed(map(len, batches), SECONDS / 3)
        result = timed(map(len, batches), SECONDS)
    report(result | {"right": _is_right(next(batches), file)})
