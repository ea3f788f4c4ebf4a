"""Text from data or recipe, made safe to show."""

import re

# All controls but LF and tab, and the marks that break lines or reorder text.
CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def inert(text: str) -> str:
    """With its control characters spelled out, so that they can neither steer a terminal nor hide anything."""
    return CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
