"""Decoding tokens so that a real special token can be told from text that spells one."""

import numpy as np

from pipeline.inspect.answers import Stretch
from stages.tokenize.encoders.base import Encoder


def stretch_of(encoder: Encoder, tokens: np.ndarray, supervised: bool) -> Stretch:
    text = encoder.decode(tokens, special=True)
    silent = [token for token in np.unique(tokens).tolist() if not encoder.decode([token])]
    spellings = {token: spelling for token in silent if (spelling := encoder.decode([token], special=True))}
    special, position, after = [], 0, 0
    for index in np.flatnonzero(np.isin(tokens, list(spellings))).tolist():
        spelling = spellings[int(tokens[index])]
        # Decoded by itself, the text before it may lose or gain a space.
        before = encoder.decode(tokens[after:index], special=True).strip()
        if (start := text.find(spelling, position + len(before))) >= 0:
            position, after = start + len(spelling), index + 1
            special.append((start, position))
    return Stretch(text, len(tokens), supervised, special)
