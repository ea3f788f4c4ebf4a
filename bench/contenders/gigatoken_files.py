"""gigatoken's `encode_files` on all cores, with the ids and their counts saved. Arguments: TOKENIZER OUT FILE..."""

import json
import sys

import awkward
import gigatoken
import numpy as np

if __name__ == "__main__":
    tokenizer, out, *files = sys.argv[1:]
    rows = gigatoken.Tokenizer(tokenizer).encode_files(gigatoken.ParquetFileSource(files))
    ids = awkward.to_numpy(awkward.flatten(rows))
    np.save(f"{out}/tokens.npy", ids if ids.max() >> 16 else ids.astype(np.uint16))
    np.save(f"{out}/counts.npy", awkward.to_numpy(awkward.num(rows)))
    print(json.dumps({"tokens": len(ids)}))
