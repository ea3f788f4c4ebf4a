"""Text for people: counts in words, and text from data or recipe made safe to show."""

import re

# All controls but LF and tab, and the marks that break lines or reorder text.
CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
# Where a formula could start. Many spreadsheets split a line at semicolons or tabs, and then ignore our quotes.
_FORMULA = re.compile(r"""^(?=\t)|(?:^|(?<=[;\t\n]))(?=(?:[^\S\t\n]|["\u200b\ufeff])*+[-=+@－＝＋＠])""")


def inert(text: str) -> str:
    """Spell out the text's control characters, so that they can neither steer a terminal nor hide anything."""
    return CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def as_cell(text: str) -> str:
    """Make text safe for a CSV file: spell out its controls, and put a quote before what a spreadsheet would run.

    >>> print(as_cell(" =1+1"), as_cell("x;=1+1"), as_cell("a-b"))
    ' =1+1 x;'=1+1 a-b
    """
    return _FORMULA.sub("'", inert(text))


def counted(number: int, noun: str) -> str:
    """Write a number and its noun.

    >>> counted(1, "step"), counted(2000, "step")
    ('1 step', '2,000 steps')
    """
    return f"{number:,} {noun}" + "s" * (number != 1)
