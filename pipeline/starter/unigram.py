"""Training a SentencePiece Unigram model with the standard settings."""

import io
import re
from collections.abc import Sequence

from stages.errors import InputError

# The model depends on the thread count, so that is not left to the machine.
_THREADS = 4


class VocabularySizeError(InputError):
    """The text cannot fill a vocabulary of that size, or has more characters than it holds."""

    def __init__(self, message: str, nearest_size: int) -> None:
        super().__init__(message)
        self.nearest_size = nearest_size


def train_unigram(lines: Sequence[str], vocab_size: int) -> bytes:
    """The model's bytes. Text and model stay in memory, or SentencePiece would save their paths in the model."""
    import sentencepiece

    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(lines),
            model_writer=model,
            model_type="unigram",
            vocab_size=vocab_size,
            normalization_rule_name="identity",
            byte_fallback=True,
            character_coverage=0.9995,
            add_dummy_prefix=False,
            remove_extra_whitespaces=False,
            pad_id=0,
            unk_id=1,
            bos_id=2,
            eos_id=3,
            num_threads=_THREADS,
            minloglevel=2,
        )
    except (RuntimeError, ValueError) as error:
        raise _explain(str(error), vocab_size) from None
    return model.getvalue()


def _explain(error: str, vocab_size: int) -> InputError:
    if most := re.search(r"set it to a value <= (\d+)", error):
        return VocabularySizeError(
            f"There is too little text for {vocab_size:,} pieces. The largest vocabulary that works is {most[1]}.\n"
            f"Give `--vocab-size {most[1]}` or less, or add text.",
            int(most[1]),
        )
    if least := re.search(r"smaller than required_chars\. \d+ vs (\d+)", error):
        return VocabularySizeError(
            f"The text's characters, the bytes and the special tokens alone take {least[1]} pieces.\n"
            f"Give a `--vocab-size` well above {least[1]}.",
            int(least[1]),
        )
    return InputError(f"SentencePiece cannot train on this text: {error}\nAdd text, or use a ready-made tokenizer.")
