"""Encodes pairs, labelled answers and prompts.

The prompt is encoded as a model is given it, and each answer with the prompt, as an example. An answer starts at the
first id that not all of these share, as in TRL. So it runs to the end of what the chat template writes.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stages.readers.post_training.record import PromptRecord
from stages.readers.records import Dialogue, Message
from stages.readers.settings import INSTRUCTION
from stages.tokenize.chat.examples import EncodedExamples, ExampleEncoder
from stages.tokenize.chat.segments import Segment
from stages.tokenize.chat.template import BadExample
from stages.tokenize.encoders.base import shared_length

_ANY_ANSWER: list[Message] = [{"role": "assistant", "content": "."}]


class RecordEncoder(ExampleEncoder):
    """Gives a record one sequence for each answer, with the answer as its mask. A prompt alone has one, unmasked."""

    def encode(self, dialogues: Sequence[Dialogue]) -> EncodedExamples:
        encoded = super().encode(dialogues)
        sequences, first = np.split(encoded.ids, encoded.offsets[1:-1]), 0
        kept, masks, ends, notes, bad = [encoded.ids[:0]], [encoded.mask[:0]], [], [], dict(encoded.bad)
        good = (number for number in range(len(dialogues)) if number not in encoded.bad)
        for number, end, own in zip(good, encoded.ends.tolist(), encoded.notes, strict=True):
            prompt, *wholes = sequences[first : (first := end)]
            shared = min((shared_length(prompt, whole[:-1]) for whole in wholes), default=len(prompt))
            if not shared:
                bad[number] = "its prompt has no token"
                continue
            kept += wholes or [prompt]
            masks += [np.arange(len(ids)) >= shared for ids in wholes or [prompt]]
            ends.append(len(kept) - 1)
            notes.append(own)
        offsets = np.cumsum(list(map(len, kept)))
        ids, mask = np.concatenate(kept), np.concatenate(masks)
        return EncodedExamples(ids, offsets, mask, bad, notes, np.array(ends, np.int64), {}, encoded.spelled)

    def prompt_of(self, record: PromptRecord) -> Any:
        """Return the prompt as TRL takes it: its text if it is laid out as one plain text, or else its turns."""
        if self._goes_on(record):
            return record.messages[0]["content"]
        asked = self._with_system(record.with_answer([]))
        if self._is_plain_text(record) and len(asked.messages) == 1:
            return self._plain_template.replace(INSTRUCTION, asked.messages[0]["content"])
        if asked.messages[0]["content"] == self._system != "":  # without the aliases of its special tokens
            return [{"role": asked.messages[0]["role"], "content": self._settings.system}, *asked.messages[1:]]
        return asked.messages

    def _is_plain_text(self, record: PromptRecord) -> bool:
        """Tell whether the record goes into the recipe's `template`. All its answers must be laid out alike."""
        examples = (record.with_answer(answer) for answer in record.answers() or [_ANY_ANSWER])
        return all(self._is_instruction(self._with_system(example)) for example in examples)

    def _goes_on(self, record: PromptRecord) -> bool:
        """Tell whether answers continue the prompt's text, so that no line break may come between them."""
        if record.is_cut_text:
            return True
        if self._has_own_template or self._system or record.prompt_turns > 1 or not self._is_plain_text(record):
            return False
        prompt, *answers = (message["content"] for message in record.messages)
        return prompt[-1:].isspace() or not answers or any(answer[:1].isspace() for answer in answers)

    def _lay_out(self, given: Dialogue, counts: Counter[str]) -> tuple[list[list[Segment]], frozenset[str]]:
        """Return the sequence of the prompt alone and that of each answer, and the record's entries in the account."""
        assert isinstance(given, PromptRecord)
        record = replace(given, is_instruction=self._is_plain_text(given))
        sequences, notes = [self._prompt_segments(record)], record.notes
        for answer in record.answers() or [[]]:
            whole, found = super()._lay_out(record.with_answer(answer), counts)
            sequences += whole if answer else []
            notes |= found
        if self._goes_on(given):
            prompt = self._special.with_tokens_in("\n\n".join(message["content"] for message in record.prompt()))
            answers = [self._special.with_tokens_in(answer[0]["content"]) for answer in record.answers()]
            bos, eos = self._encoder.vocabulary.bos, self._encoder.vocabulary.eos
            assert eos is not None
            opening = [] if bos is None else [Segment("", False, token=bos)]
            wholes = [Segment(prompt + answer, True, token=eos) for answer in answers]
            sequences = [[*opening, segment] for segment in (Segment(prompt, False), *wholes)]
        return sequences, notes - {"as_chat"} if record.is_cut_text else notes

    def _prompt_segments(self, record: PromptRecord) -> list[Segment]:
        asked = self._with_system(record.with_answer([]))
        if self._encoder.chat is not None and not record.is_instruction:
            messages = self._chat.without_doubled_tags(asked.messages)
            if not (segments := self._chat.prompt(messages, asked.tools, asked.arguments)):
                raise BadExample("the chat template makes nothing of its prompt")
            return segments
        opened = [*asked.messages, {"role": "assistant", "content": ""}]
        return self._without_template(opened, self._targets(asked), record.is_instruction)[:-1]  # less the EOS
