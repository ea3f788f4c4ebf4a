"""Supervised examples: lay each out in parts, encode all parts in one batch, and mask by position."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stages.native.spans import Spans
from stages.tokenize.chat.layout import ChatLayout, Part
from stages.tokenize.chat.template import BadExample, Message
from stages.tokenize.encoders.base import Encoder
from stages.tokenize.encoders.settings import INSTRUCTION
from stages.tokenize.readers.records import Example, Instruction


@dataclass(frozen=True)
class EncodedExamples:
    """Good example `i` is `ids[offsets[i]:offsets[i + 1]]`."""

    ids: np.ndarray
    offsets: np.ndarray  # int64
    mask: np.ndarray  # uint8 for each id: 1 where it is a supervised target
    bad: dict[int, str]  # the cause, by place among the examples given


def encode_examples(encoder: Encoder, examples: Sequence[Example], *, template: str, date: str) -> EncodedExamples:
    layout = None  # made on demand: a broken chat template is no obstacle to instructions
    laid_out: list[list[Part]] = []
    opened: list[bool] = []  # whether BOS goes in front; a chat template writes its own
    bad = {}
    for number, example in enumerate(examples):
        try:
            if isinstance(example, Instruction):
                prompt = template.replace(INSTRUCTION, example.prompt)
                parts = [Part(prompt, supervised=False), Part(example.response, supervised=True, closed=True)]
            elif encoder.chat is None:
                parts = _plain_parts(example.messages)
            else:
                layout = layout or ChatLayout(encoder.chat, date)
                parts = layout.parts(example.messages, example.tools)
            _check_text(parts)
        except BadExample as error:
            bad[number] = str(error)
            continue
        laid_out.append(parts)
        opened.append(isinstance(example, Instruction) or encoder.chat is None)
    return EncodedExamples(*_encode_parts(encoder, laid_out, opened), bad)


def _plain_parts(messages: list[Message]) -> list[Part]:
    """A dialogue for a tokenizer that has no chat template."""
    parts: list[Part] = []
    waiting: list[str] = []
    for message in messages:
        calls = message.get("tool_calls") or message.get("function_call") or []
        lines = [json.dumps(call, ensure_ascii=False) for call in (calls if isinstance(calls, list) else [calls])]
        content = "\n".join(filter(None, [message["content"], *lines]))
        waiting.append(f"{message['role']}: ")
        if message["role"] == "assistant":
            parts += [Part("".join(waiting), supervised=False), Part(content, supervised=True, closed=True)]
            waiting = []
        else:
            waiting.append(content + "\n")
    return [*parts, Part("".join(waiting), supervised=False)]


def _check_text(parts: list[Part]) -> None:
    if not parts:
        raise BadExample("the chat template makes nothing of it")
    try:
        for part in parts:
            part.text.encode()
    except UnicodeEncodeError:
        raise BadExample("it holds a lone surrogate") from None


def _encode_parts(
    encoder: Encoder, examples: list[list[Part]], opened: list[bool]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Ids, offsets and mask. Each example has at least one part."""
    parts = [part for example in examples for part in example]
    plain, bounds = encoder.encode(Spans.of(part.text for part in parts), wrap=False)
    firsts = np.cumsum([0, *map(len, examples)])
    supervised = np.array([part.supervised for part in parts], np.uint8)
    has_lead = np.array([part.has_lead for part in parts], bool)
    has_eos = np.array([part.closed for part in parts], bool)
    has_bos = np.zeros(len(parts), bool)
    has_bos[firsts[:-1]] = opened if encoder.vocabulary.bos is not None else False

    lengths = np.diff(bounds) - has_lead + has_bos + has_eos
    edges = np.concatenate([[0], np.cumsum(lengths)])
    ids, is_text = np.empty(edges[-1], encoder.dtype), np.ones(edges[-1], bool)
    for token, places in (
        (encoder.vocabulary.bos, edges[:-1][has_bos]),
        (encoder.vocabulary.eos, edges[1:][has_eos] - 1),
    ):
        if token is not None:
            ids[places], is_text[places] = token, False
    ids[is_text] = np.delete(plain, bounds[:-1][has_lead])
    return ids, edges[firsts], np.repeat(supervised, lengths)
