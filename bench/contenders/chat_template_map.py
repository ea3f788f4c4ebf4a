"""Hugging Face `datasets.map` with `apply_chat_template`: batched, a process on each core, and no masks.

Arguments: TOKENIZER OUT FILE...
"""

import json
import sys

import datasets
import transformers

from bench.contenders.paragraphs import CORES

if __name__ == "__main__":
    folder, out, *files = sys.argv[1:]
    datasets.disable_progress_bars()
    # AutoTokenizer would drop the split at digits that the tokenizer.json has.
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    tokens = datasets.Dataset.from_json(files, cache_dir=out).map(
        lambda batch: {"input_ids": tokenizer.apply_chat_template(batch["messages"], return_dict=False)},
        batched=True,
        num_proc=CORES,
        remove_columns=["messages"],
        new_fingerprint="tokens",
    )
    print(json.dumps({"tokens": sum(len(chunk.flatten()) for chunk in tokens.data["input_ids"].chunks)}))
