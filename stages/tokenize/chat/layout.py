"""Lays a dialogue out with a chat template, as segments that are supervised or not.

Working out a mask takes several renders, and most dialogues differ only in their texts. So the mask is worked out once
for each *form*, which is a dialogue with placeholders for its texts. A real dialogue is then rendered once. If the
result equals its form with the texts filled in, it takes the form's mask. Otherwise its own mask is worked out. Either
way the result depends on the dialogue alone.
"""

import json
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

from stages.errors import InputError
from stages.readers.records import REASONING, Message
from stages.tokenize.chat.marks import BREAK, END_THINK, THINK, Escaper
from stages.tokenize.chat.masks import Edge, MaskedText
from stages.tokenize.chat.patterns import Blanks, Pattern
from stages.tokenize.chat.segments import Section, Segment, Segmenter
from stages.tokenize.chat.settings import RESERVED_ARGUMENTS
from stages.tokenize.chat.spelling import RESULT_TAGS, TOOLS, Speller
from stages.tokenize.chat.stops import Stops
from stages.tokenize.chat.template import BadExample, ChatTemplate
from stages.tokenize.chat.watch import NEEDLES, PLACEHOLDER, PLACEHOLDERS
from stages.tokenize.encoders.base import Encoder, any_of

LONGEST_FORM = 200  # turns


class Targets(NamedTuple):
    """What is supervised: only `turns` or, if `inverted`, all of the text except them."""

    turns: frozenset[int]
    inverted: bool = False

    def has(self, turn: int) -> bool:
        return (turn in self.turns) != self.inverted


class LaidOut(NamedTuple):
    segments: list[Segment]
    notes: frozenset[str]  # its entries in the account
    without_reasoning: frozenset[int]  # the turns whose reasoning is left out


class Conditions(NamedTuple):
    """What stripped texts must lack, to be laid out just as placeholders are."""

    openings: tuple[str, ...]  # at their start
    needles: tuple[str, ...]  # anywhere


@dataclass(frozen=True)
class _Form:
    """The layout of a dialogue of placeholders."""

    text: Blanks  # as it is rendered
    laid_out: LaidOut
    pattern: Pattern
    answers: list[int]  # which of the texts are answers
    unmatched_prompts: tuple[str, ...]  # a text that starts with one of these could match more of its prompt


class ChatLayout:
    def __init__(
        self, encoder: Encoder, segmenter: Segmenter, date: str, arguments: dict[str, Any], allowed: frozenset[str]
    ) -> None:
        """Learn the encoder's template, under the recipe's `template_args`. Data may spell the `allowed` tokens."""
        assert encoder.chat is not None
        self._speller = Speller(ChatTemplate(encoder.chat, date), arguments)
        self._leaves_think_tags = self._speller.has_reasoning and not self._speller.reads_think_tags
        self._segmenter = segmenter
        self._arguments = arguments
        self._special, self._added = any_of(encoder.aliases), any_of(encoder.added)
        self._escaper = Escaper(encoder.aliases.keys() - allowed)
        self._allowed, self._allowed_names = any_of(allowed) if allowed else None, allowed
        self._form = lru_cache(maxsize=1024)(self._make_form)
        self._stops = lru_cache(maxsize=64)(self._find_stops)

    def lay_out(
        self, messages: list[Message], tools: list[Any] | None, arguments: dict[str, Any] | None, targets: Targets
    ) -> LaidOut:
        """Lay out a dialogue. `arguments` override the recipe's."""
        merged = self._merged(arguments)
        found = None if tools else self._from_form(messages, merged, targets)
        if found is None:
            _, found = self._work_out(self._escaped(messages), self._escaper.escape(tools), merged, targets)
        notes = found.notes
        if merged and not self._speller.template.names.issuperset(merged):
            notes |= {"template_args"}
        for message in messages:
            if self._leaves_think_tags and message["role"] == "assistant" and message["content"].startswith(THINK):
                notes |= {"think_tags"}
        return LaidOut(found.segments, notes, found.without_reasoning)

    def conditions(self, cuts: list[tuple[list[Message], Targets]]) -> Conditions | None:
        """Return when other texts may replace the placeholders in the layouts of these dialogues, or None if never."""
        openings, needles = {THINK, RESULT_TAGS[0]}, set(self._allowed_names)
        for messages, targets in cuts:
            form = self._form_of(messages, self._arguments, targets)
            if form is None or self._from_form(messages, self._arguments, targets) is None:
                return None
            openings.update(form.unmatched_prompts)
            try:
                self._speller.render(messages, None, self._arguments | {NEEDLES: needles}, watch=True)
            except (BadExample, InputError):  # the checks may take a template past a limit
                return None
        return Conditions(tuple(openings), tuple(needles))

    def prompt(
        self, messages: list[Message], tools: list[Any] | None, arguments: dict[str, Any] | None
    ) -> list[Segment]:
        """Lay out a dialogue as a model is given it, with the template's generation prompt."""
        escaped = self._escaped(messages), self._escaper.escape(tools)
        text = self._speller.render(*escaped, self._merged(arguments), prompt=True)
        return self._segmenter.segments([Section(self._segmenter.aliased(text).replace(BREAK, ""), False, False)])

    def _merged(self, arguments: dict[str, Any] | None) -> dict[str, Any]:
        if arguments and (reserved := [name for name in RESERVED_ARGUMENTS if name in arguments]):
            raise BadExample(f"its template arguments include `{reserved[0]}`, which only the dialogue may set")
        return self._arguments | self._escaper.escape(arguments) if arguments else self._arguments

    def without_doubled_tags(self, messages: list[Message]) -> list[Message]:
        return list(map(self._speller.without_doubled_tags, messages))

    def _escaped(self, messages: list[Message]) -> list[Message]:
        """Escape special tokens, but not an answer's `<think>` tags if the template takes reasoning out of them."""
        escaped = self._escaper.escape(messages)
        for message in escaped if self._speller.reads_think_tags else ():
            if message["role"] == "assistant":
                for tag in (THINK, END_THINK):
                    message["content"] = message["content"].replace(tag[0] + BREAK + tag[1:], tag, 1)
        return escaped

    def _find_stops(self, has_tools: bool, arguments: str) -> Stops:
        tools, values = TOOLS if has_tools else None, json.loads(arguments)
        return Stops(
            lambda messages, prompt: self._speller.render(messages, tools, values, prompt=prompt),
            self._special,
            self._added,
        )

    def _work_out(
        self, messages: list[Message], tools: list[Any] | None, arguments: dict[str, Any], targets: Targets
    ) -> tuple[MaskedText, LaidOut]:
        """Find the mask of escaped messages, without the help of a form."""

        def render(messages: list[Message], tools: list[Any] | None, prompt: bool) -> str:
            return self._speller.render(messages, tools, arguments, prompt=prompt)

        switches = {name: value for name, value in arguments.items() if len(str(value)) <= 200}
        stops = self._stops(bool(tools), json.dumps(switches, default=str))
        masked = MaskedText(render, stops, self._added, messages, tools)
        edges = _inverted_edges(masked, messages, targets.turns) if targets.inverted else masked.edges(targets.turns)
        bounds = pairwise([Edge(0, False), *edges, Edge(len(masked.text), False)])
        aliased = self._segmenter.aliased
        segments = self._segmenter.segments(
            Section(aliased(masked.text[start.position : end.position]).replace(BREAK, ""), n % 2 == 1, start.apart)
            for n, (start, end) in enumerate(bounds)
        )
        return masked, LaidOut(segments, frozenset(masked.notes), frozenset(masked.without_reasoning))

    def _make_form(self, shape: tuple[tuple[str, bool], ...], arguments: str, targets: Targets) -> _Form | None:
        placeholders = map(PLACEHOLDER.format, range(2 * len(shape)))
        messages: list[Message] = [
            {"role": role, "content": next(placeholders)} | ({REASONING: next(placeholders)} if reasons else {})
            for role, reasons in shape
        ]
        values = json.loads(arguments)
        try:
            masked, found = self._work_out(self._escaped(messages), None, values, targets)  # roles are data too
            text = self._speller.render(messages, None, values)
        except BadExample:
            return None
        return _Form(
            Blanks([text]),
            found,
            Pattern(found.segments),
            [int(PLACEHOLDERS.findall(turn["content"])[0]) for turn in messages if turn["role"] == "assistant"],
            tuple(masked.unmatched_prompts),
        )

    def _form_of(self, messages: list[Message], arguments: dict[str, Any], targets: Targets) -> _Form | None:
        shape = tuple([(message["role"], REASONING in message) for message in messages])
        key = json.dumps(arguments, default=str) if arguments else "{}"
        return self._form(shape, key, targets) if len(shape) <= LONGEST_FORM and len(key) < 1000 else None

    def _from_form(self, messages: list[Message], arguments: dict[str, Any], targets: Targets) -> LaidOut | None:
        """Fill in the dialogue's form, or return None if no form fits.

        The texts need no escaping, because the form's special tokens are already aliases.
        """
        texts = []
        for message in messages:
            if "tool_calls" in message or not message["content"].strip():
                return None
            texts.append(message["content"])
            if REASONING in message:
                texts.append(message[REASONING])
        if self._allowed and any(map(self._allowed.search, texts)):
            return None
        form = self._form_of(messages, arguments, targets)
        if form is None:
            return None
        if form.unmatched_prompts and any(text.lstrip().startswith(form.unmatched_prompts) for text in texts):
            return None
        try:
            rendered = self._speller.render(messages, None, arguments)
        except BadExample:  # perhaps at a special token that the data spells
            return None
        if [rendered] != form.text.filled(texts) or any(texts[number][0].isspace() for number in form.answers):
            texts = [text.strip() for text in texts]
            if [rendered] != form.text.filled(texts):
                return None
        return form.laid_out._replace(segments=form.pattern.filled(texts))


def _inverted_edges(masked: MaskedText, messages: list[Message], untrained: frozenset[int]) -> list[Edge]:
    """Return the edges that supervise all of the text except the `untrained` turns."""
    answers = {turn for turn, message in enumerate(messages) if message["role"] == "assistant"}
    masked.edges(answers - untrained)  # this gives the last answer its stop token
    holes = sorted(masked.edges(answers & untrained) + masked.text_edges(untrained - answers))
    return [Edge(0, False), *holes, Edge(len(masked.text), False)]
