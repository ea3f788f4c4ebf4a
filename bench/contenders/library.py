"""The fastest batch encoding of tokenizers 1.0, alone: no ids are fetched or stored. Arguments: TOKENIZER HOW FILE...

HOW is `pool`, for the library's own threads, or `threads`, for a Python thread with its own files on each core.
"""

import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pyarrow.parquet as pq
import tokenizers


def encode(file: str) -> tuple[int, float]:
    """Its tokens, and the seconds spent in the library."""
    tokens, seconds = 0, 0.0
    for batch in pq.ParquetFile(file).iter_batches(1000, columns=["text"], use_threads=False):
        texts, started = batch["text"].to_pylist(), time.perf_counter()
        tokens += sum(map(len, compiled.encode_batch(texts, add_special_tokens=False)))
        seconds += time.perf_counter() - started
    return tokens, seconds


if __name__ == "__main__":
    tokenizer, how, *files = sys.argv[1:]
    threads = len(os.sched_getaffinity(0)) if how == "threads" else 1
    tokenizers.set_max_threads(1 if how == "threads" else None)
    compiled = tokenizers.Tokenizer.from_file(tokenizer).compile()
    with ThreadPoolExecutor(threads) as pool:
        tokens, seconds = map(sum, zip(*pool.map(encode, files), strict=True))
    print(json.dumps({"tokens": tokens, "seconds": seconds / threads}))
