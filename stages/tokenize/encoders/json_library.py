"""One interface to `tokenizers` 0.23 and 1.0, which calls each in its fastest way."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from stages.errors import require


class Library:
    def __init__(self, definition_json: str) -> None:
        tokenizers = require("tokenizers", extra="hf", purpose="A tokenizer.json")
        self.name = f"`tokenizers` {tokenizers.__version__}"
        self.tokenizer = tokenizers.Tokenizer.from_str(definition_json)
        self._compiled = hasattr(self.tokenizer, "compile")
        if self._compiled:
            # The caller has a worker on each core, and they do better alone than by sharing the library's pool.
            tokenizers.set_max_threads(1)
            self.tokenizer = self.tokenizer.compile()

    def encode(self, texts: Sequence[str], dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
        """The ids end to end (dtype[tokens]), and how many each text has (int64[texts])."""
        if self._compiled:
            encodings = self.tokenizer.encode_batch(texts, add_special_tokens=False)
            rows = [np.from_dlpack(encoding.ids_dlpack) for encoding in encodings]
            flat = np.concatenate([np.empty(0, dtype), *rows], dtype=dtype, casting="unsafe")
        else:
            encodings = self.tokenizer.encode_batch_fast(texts, add_special_tokens=False)
            flat = np.fromiter(chain.from_iterable(encoding.ids for encoding in encodings), dtype)
        return flat, np.fromiter(map(len, encodings), np.int64, len(encodings))
