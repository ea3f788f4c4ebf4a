"""Printing a row's text, with its supervised stretches in ⟦brackets⟧ and its real special tokens in ‹quotes›."""

from collections.abc import Iterator
from itertools import pairwise
from typing import TYPE_CHECKING

from pipeline.cli.asking import MARGIN, quoted
from pipeline.cli.output import console

if TYPE_CHECKING:
    from pipeline.inspect.answers import Stretch

_MARKS_AS_TEXT = {ord(mark): ascii(mark)[1:-1] for mark in "⟦⟧‹›"}


def _marked(stretch: "Stretch") -> Iterator[str]:
    edges = [0, *(edge for token in stretch.special for edge in token), len(stretch.text)]
    for number, (start, end) in enumerate(pairwise(edges)):
        text = quoted(stretch.text[start:end]).translate(_MARKS_AS_TEXT)
        yield f"‹{text}›" if number % 2 else text


def render_stretches(stretches: list["Stretch"]) -> None:
    """A row of which all is supervised gets no brackets. Where there is colour, targets are green and the rest dim."""
    from rich.text import Text

    is_masked = not all(stretch.supervised for stretch in stretches[1:]) or stretches[0].tokens > 1
    line = Text(MARGIN)
    for stretch in stretches:
        text = "".join(_marked(stretch))
        if is_masked:
            line.append(*((f"⟦{text}⟧", "green") if stretch.supervised else (text, "dim")))
        else:
            line.append(text)
    console().print(line, soft_wrap=True)
