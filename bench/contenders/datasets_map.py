"""Hugging Face `datasets.map`: batched, a process on each core, Arrow in and out.

Arguments: TOKENIZER UNIT OUT FILE...
"""

import json
import sys

import datasets
import numpy as np
import pyarrow as pa

from bench.contenders import encoders
from bench.contenders.paragraphs import CORES, split


def tokenize(batch: pa.Table, tokenizer: str, unit: str, dtype: str) -> pa.Table:
    texts = split(batch["text"])[0] if unit == "paragraph" else batch["text"]
    rows = encoders.load(tokenizer)(texts.to_pylist())
    offsets = np.append(0, np.cumsum(np.fromiter(map(len, rows), np.int32, len(rows))))
    return pa.table({"input_ids": pa.ListArray.from_arrays(offsets, np.concatenate(rows).astype(dtype))})


if __name__ == "__main__":
    tokenizer, unit, out, *files = sys.argv[1:]
    datasets.disable_progress_bars()
    text = datasets.Dataset.from_parquet(files, cache_dir=out, columns=["text"])
    tokens = text.with_format("arrow").map(
        tokenize,
        fn_kwargs={"tokenizer": tokenizer, "unit": unit, "dtype": encoders.dtype_of(tokenizer)},
        batched=True,
        num_proc=CORES,
        remove_columns=["text"],
        new_fingerprint="tokens",
    )
    print(json.dumps({"tokens": sum(len(chunk.flatten()) for chunk in tokens.data["input_ids"].chunks)}))
