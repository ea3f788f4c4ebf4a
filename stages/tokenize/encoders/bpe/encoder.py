"""Run the BPE kernel. Its tables are built on first use, so that decoding never imports numba."""

import threading
from typing import TYPE_CHECKING, Any

import numpy as np

from stages.native.spans import Spans
from stages.tokenize.encoders.bpe.definitions import Model
from stages.tokenize.encoders.bpe.rules import UNICODE

if TYPE_CHECKING:
    from stages.tokenize.encoders.bpe.cache import Cache
    from stages.tokenize.encoders.bpe.tables import Scratch, Tables

# The cuts of old locks. Whether a wrong cut takes effect depends on the cuts before it, so none of them may change.
# An apostrophe is never cut off letters anyway.
_OLD_CUTS: dict[str, Any] = {"first_opener": 0, "last_opener": 0, "alias_end": ord("'")}


class BpeKernel:
    """An encoder that threads may share. They share one cache too, so memory does not grow with the cores."""

    def __init__(self, model: Model, dtype: np.dtype, engine: str) -> None:
        self._model, self._dtype, self._unicode = model, dtype, UNICODE[engine]
        self._lock = threading.Lock()
        self._tables: Tables | None = None
        self._cache: Cache | None = None
        self._idle: list[Scratch] = []  # those that work with `_cache`

    def encode(
        self, spans: Spans, bos: int | None, eos: int | None, *, cuts_all_indents: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the ids and offsets that `Encoder.encode` describes. Only old locks need `cuts_all_indents`."""
        from stages.tokenize.encoders.bpe.cache import Cache
        from stages.tokenize.encoders.bpe.phrases import encode_spans
        from stages.tokenize.encoders.bpe.tables import Scratch

        with self._lock:
            if self._cache is None or self._cache.is_full:
                self._cache, self._idle = Cache.new(), []
            self._tables = self._tables or self._build_tables(self._cache)
            idle = self._idle
            scratch = idle.pop() if idle else Scratch.new(self._cache)
        tables = self._tables._replace(**_OLD_CUTS) if cuts_all_indents else self._tables
        encoded = encode_spans(tables, scratch, spans, bos, eos)
        idle.append(scratch)
        return encoded

    def _build_tables(self, cache: "Cache") -> "Tables":
        """Build the tables. On a first run, compile the main kernel before that, on tables of no token.

        Another process can then compile the kernels that fill the tables meanwhile.
        """
        from stages.native.jit import awaits_caching
        from stages.tokenize.encoders.bpe import phrases
        from stages.tokenize.encoders.bpe.tables import Scratch, build_tables

        if awaits_caching(phrases._encode):
            empty = Model(self._model.rules._replace(meta_space=False), [""], np.empty(0, np.int64), [], [])
            no_tables = build_tables(empty, self._dtype, self._unicode)
            phrases.encode_spans(no_tables, Scratch.new(cache), Spans.of([]), 0, 0)
        return build_tables(self._model, self._dtype, self._unicode)
