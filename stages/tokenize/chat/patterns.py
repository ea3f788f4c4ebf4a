"""Put a dialogue's texts in the place of the placeholders in its layout."""

from itertools import islice
from operator import itemgetter

from stages.tokenize.chat.segments import Segment
from stages.tokenize.chat.watch import PLACEHOLDERS


class Blanks:
    """Strings with placeholders. Each is filled by one join, in a third of the time of `str.format`.

    >>> from stages.tokenize.chat.watch import PLACEHOLDER
    >>> Blanks([f"Q: {PLACEHOLDER.format(1)}", "A:"]).filled(["no", "yes"])
    ['Q: yes', 'A:']
    """

    def __init__(self, strings: list[str]) -> None:
        self._literals = [""]  # they follow the texts in one list, and are numbered from its end
        self._pickers = []
        for string in strings:
            places = [-1]  # the empty literal, since an `itemgetter` of one place gives no tuple
            for position, piece in enumerate(PLACEHOLDERS.split(string)):
                if position % 2:
                    places.append(int(piece))
                else:
                    self._literals.append(piece)
                    places.append(-len(self._literals))
            self._pickers.append(itemgetter(*places))
        self._literals.reverse()

    def filled(self, texts: list[str]) -> list[str]:
        pieces = texts + self._literals
        return ["".join(pick(pieces)) for pick in self._pickers]


class Pattern:
    """Segments with placeholders."""

    def __init__(self, segments: list[Segment]) -> None:
        self._texts = Blanks([one.text for one in segments])
        self._supervised, self._leads = [one.supervised for one in segments], [one.has_lead for one in segments]
        self._changes, self._tokens = [one.changes for one in segments], [one.token for one in segments]
        prefixes = [prefix for one in segments for prefix in one.changes]
        self._prefixes = Blanks(prefixes) if any(map(PLACEHOLDERS.search, prefixes)) else None

    def filled(self, texts: list[str]) -> list[Segment]:
        changes = self._changes
        if self._prefixes:
            prefixes = iter(self._prefixes.filled(texts))
            changes = [tuple(islice(prefixes, len(each))) for each in changes]
        return list(map(Segment, self._texts.filled(texts), self._supervised, self._leads, changes, self._tokens))
