"""Writing one table of a recipe, with comments. Users' text goes only into keys and strings, which tomlkit escapes."""

import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import tomlkit

from stages.errors import InputError


def _spelled(value: Any) -> str:
    """Write a value on one line, spaced as people write it. The inline tables of tomlkit are not."""
    if isinstance(value, list):
        return f"[{', '.join(map(_spelled, value))}]"
    if isinstance(value, dict):
        return "{ " + ", ".join(assignment(*pair) for pair in value.items()) + " }"
    return format(value, "f") if isinstance(value, Decimal) else tomlkit.item(value).as_string()


def assignment(key: str, value: Any) -> str:
    return f"{tomlkit.key(key).as_string()} = {_spelled(value)}"


def table(*path: str, values: Mapping[str, Any], above: str = "", beside: Mapping[str, str] | None = None) -> str:
    """Write a table. `above` is a comment on the table, and `beside` has comments by key.

    >>> print(table("arms", "a.b", values={"epochs": 2}, beside={"epochs": "twice"}), end="")
    [arms."a.b"]
    epochs = 2  # twice
    """
    lines = [f"# {line}" for line in above.splitlines()] + [f"[{tomlkit.key(path).as_string()}]"]
    for key, value in values.items():
        comment = (beside or {}).get(key)
        lines.append(assignment(key, value) + (f"  # {comment}" if comment else ""))
    for line in lines:
        if re.search("[\ud800-\udfff]", line):
            raise InputError(f"{line!a} is not valid UTF-8, which a recipe must be.\nRename or retype it.")
    return "\n".join(lines) + "\n"
