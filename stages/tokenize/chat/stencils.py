"""Lays out most dialogues with no render at all, by filling their texts into a *stencil*.

A stencil is the whole result for a dialogue of placeholders: its sequences, notes and counts. It stands for every
dialogue of that shape whose texts nothing looks into. `watch.py` proves that of the template, and `Stencil.fill` checks
the few things that our own steps look for. A dialogue that does not fit goes the plain way, with the same result.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from itertools import count

from stages.readers.records import REASONING, Dialogue
from stages.tokenize.chat.layout import LONGEST_FORM, Conditions
from stages.tokenize.chat.patterns import Pattern
from stages.tokenize.chat.segments import Segment
from stages.tokenize.chat.watch import PLACEHOLDER

_KEYS = {("role", "content"), ("role", "content", REASONING)}
_ROLES = {"system", "developer", "user", "assistant"}


@dataclass(eq=False)
class Stencil:
    sequences: list[list[Segment]]
    notes: frozenset[str]
    counts: Counter[str]
    conditions: Conditions

    def __post_init__(self) -> None:
        self._patterns = list(map(Pattern, self.sequences))

    def fill(self, texts: list[str]) -> list[list[Segment]] | None:
        """Return the sequences of the dialogue with these texts, or None if they could be laid out otherwise."""
        openings, needles = self.conditions
        for text in texts:
            if not text or text.strip() != text or text.startswith(openings):
                return None
            for needle in needles:
                if needle in text:
                    return None
        return [pattern.filled(texts) for pattern in self._patterns]


class Stencils:
    def __init__(self, make: Callable[[Dialogue], Stencil | None]) -> None:
        """`make` is given a dialogue of placeholders, once for each shape."""
        self._make = make
        self._of_shape = lru_cache(maxsize=1024)(self._from_shape)

    def of(self, dialogue: Dialogue) -> Stencil | None:
        if dialogue.tools is not None or dialogue.arguments or len(dialogue.messages) > LONGEST_FORM:
            return None
        roles, keys = tuple([turn["role"] for turn in dialogue.messages]), tuple(map(tuple, dialogue.messages))
        return self._of_shape(
            roles, keys, dialogue.untrained, dialogue.prompt_turns, dialogue.is_instruction, dialogue.notes
        )

    def _from_shape(
        self,
        roles: tuple[str, ...],
        keys: tuple[tuple[str, ...], ...],
        untrained: frozenset[int],
        prompt_turns: int,
        is_instruction: bool,
        notes: frozenset[str],
    ) -> Stencil | None:
        if not (_ROLES.issuperset(roles) and _KEYS.issuperset(keys)):
            return None
        messages = list(map(dict.fromkeys, keys, roles))
        dialogue = Dialogue(messages, None, None, untrained, prompt_turns, is_instruction, notes)
        return self._make(dialogue.with_texts(map(PLACEHOLDER.format, count())))
