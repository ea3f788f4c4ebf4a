"""Writing TOML with comments. Users' text goes only into keys and strings, where it is escaped."""

import json
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from stages.errors import InputError


def _string(text: str) -> str:
    if re.search("[\ud800-\udfff]", text):
        raise InputError(f"{text!a} is not valid UTF-8, which a recipe must be.\nRename or retype it.")
    # JSON's escapes are TOML's too, but JSON leaves DEL and the later controls as they are.
    return re.sub("[\x7f-\x9f]", lambda match: f"\\u{ord(match[0]):04x}", json.dumps(text, ensure_ascii=False))


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _string(name)


def _value(value: Any) -> str:
    if isinstance(value, str):
        return _string(value)
    if isinstance(value, list):
        return f"[{', '.join(map(_value, value))}]"
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_key(key)} = {_value(item)}" for key, item in value.items()) + " }"
    return format(value, "f") if isinstance(value, Decimal) else json.dumps(value)


def table(*path: str, values: Mapping[str, Any], above: str = "", beside: Mapping[str, str] | None = None) -> str:
    """`above` is a comment on the table, and `beside` has comments by key."""
    lines = [f"# {line}" for line in above.splitlines()] + [f"[{'.'.join(map(_key, path))}]"]
    for key, value in values.items():
        comment = (beside or {}).get(key)
        lines.append(f"{_key(key)} = {_value(value)}" + (f"  # {comment}" if comment else ""))
    return "\n".join(lines) + "\n"
