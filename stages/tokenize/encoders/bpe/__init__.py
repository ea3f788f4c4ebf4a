"""Our own BPE: from UTF-8 straight to the ids of `tokenizers` or SentencePiece.

definitions    which tokenizer files it covers, read into a `Model`
tables         a `Model` as the arrays that the kernel reads
phrases        the fast path: cut text into *phrases* where that is plainly safe, and look them up in a cache
gaps           where text without spaces can be cut
exact          a phrase that the cache lacks: added tokens, `nfc`, `splits` into *words*, and `merges`
"""
