"""Each library's fastest way from texts to ids, loaded once in each worker."""

import re
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np


@cache
def load(path: str) -> Callable[[list[str]], list[np.ndarray]]:
    """On one thread, since the peers run a process on each core. A `tokenizer.json` needs tokenizers 1.0."""
    if path.endswith(".model"):
        import sentencepiece

        model = sentencepiece.SentencePieceProcessor(model_file=path)
        return lambda texts: model.encode(texts, add_bos=True, add_eos=True, num_threads=1, return_type="numpy")
    import tokenizers

    tokenizers.set_max_threads(1)
    compiled = tokenizers.Tokenizer.from_file(path).compile()
    encode = partial(compiled.encode_batch, encode_special_tokens=True)  # as plain text, like ours
    return lambda texts: [np.from_dlpack(encoding.ids_dlpack) for encoding in encode(texts)]


def dtype_of(path: str) -> str:
    """The narrowest for its ids. A tokenizer.json of over 65,536 tokens has that id in its text."""
    return "uint32" if path.endswith(".json") and re.search(rb": ?65536\b", Path(path).read_bytes()) else "uint16"
