"""The synthetic sample that the checkout holds and a bare `init` writes: 2.5 MB, made in about a second.

It draws from its own SplitMix64 and is not compressed, so no Python or library version can change its bytes.
"""

import json
import re
from collections.abc import Iterable, Sequence

from pipeline.init.grammar import ENDINGS, PHRASES, SYLLABLES

_SLOT = re.compile(r"\{(\w+)\}")
_WORD = (1 << 64) - 1


class _Writer:
    def __init__(self, seed: int) -> None:
        self.state = seed
        self.names: dict[str, str] = {}  # by kind, for the current document

    def below(self, limit: int) -> int:
        x = self.state = (self.state + 0x9E3779B97F4A7C15) & _WORD
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & _WORD
        x = (x ^ x >> 27) * 0x94D049BB133111EB & _WORD
        return (x ^ x >> 31) % limit

    def pick(self, options: Sequence[str]) -> str:
        return options[self.below(len(options))]

    def name(self, kind: str) -> str:
        if kind not in self.names:
            name = self.pick(SYLLABLES) + self.pick(SYLLABLES) + self.pick(ENDINGS[kind])
            self.names[kind] = name if kind in ("plant", "bird") else name.capitalize()
        return self.names[kind]

    def fill(self, phrase: str) -> str:
        used: set[str] = set()

        def choose(slot: re.Match[str]) -> str:
            if slot[1] in ENDINGS:
                return self.name(slot[1])
            while (option := self.pick(PHRASES[slot[1]])) in used:
                continue
            used.add(option)
            return self.fill(option)

        return _SLOT.sub(choose, phrase)

    def several(self, slot: str, fewest: int, most: int) -> list[str]:
        """Phrases of one slot, none twice."""
        left = list(PHRASES[slot])
        return [self.fill(left.pop(self.below(len(left)))) for _ in range(fewest + self.below(most - fewest + 1))]

    def page(self) -> str:
        self.names.clear()
        topics = [" ".join(self.several(topic, 1, 5)) for topic in ("history", "nature", "life")]
        return "\n".join([self.fill("{place}"), *topics])

    def dialogue(self) -> list[str]:
        self.names.clear()
        exchanges = [self.fill("{opening}"), *self.several("exchange", 1, 4), self.fill("{closing}")]
        return [turn for exchange in exchanges for turn in exchange.split(" > ")]


def _json_lines(records: Iterable[object]) -> bytes:
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def sample_files() -> dict[str, bytes]:
    """The data files, by path in the project."""
    web, chat = _Writer(seed=1), _Writer(seed=2)
    return {
        "data/web.jsonl": _json_lines({"id": f"page-{number}", "text": web.page()} for number in range(3300)),
        "data/chat.jsonl": _json_lines(chat.dialogue() for _ in range(500)),
        "data/chat-validation.jsonl": _json_lines(chat.dialogue() for _ in range(40)),
    }
