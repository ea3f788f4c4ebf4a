"""litdata's `optimize` with SentencePiece and a worker on each core. Arguments: TOKENIZER OUT FILE...

It is handed the tokens of a thousand documents as one item, which spares it its cost for each item.
"""

import json
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import litdata
import numpy as np
import pyarrow.parquet as pq

from bench.contenders import encoders
from bench.contenders.paragraphs import CORES, split


def tokenize(number: int, files: list[str], tokenizer: str) -> Iterator[np.ndarray]:
    for batch in pq.ParquetFile(files[number]).iter_batches(1000, columns=["text"], use_threads=False):
        yield np.concatenate(encoders.load(tokenizer)(split(batch["text"])[0].to_pylist())).astype(np.uint16)


if __name__ == "__main__":
    tokenizer, out, *files = sys.argv[1:]
    litdata.optimize(
        partial(tokenize, files=files, tokenizer=tokenizer),
        inputs=list(range(len(files))),  # given paths, it would first copy the files
        output_dir=out,
        chunk_bytes="64MB",
        item_loader=litdata.TokensLoader(),
        num_workers=CORES,
        start_method="fork",
        verbose=False,
    )
    chunks = json.loads((Path(out) / "index.json").read_text())["chunks"]
    print("\n" + json.dumps({"tokens": sum(chunk["dim"] for chunk in chunks)}))
