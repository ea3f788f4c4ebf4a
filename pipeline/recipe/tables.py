"""Turning a TOML table into typed settings, with errors that name the key and the nearest valid one."""

import re
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from pipeline.recipe.hints import key_hint
from stages.errors import InputError, nearest

S = TypeVar("S", bound=msgspec.Struct)
Table = dict[str, Any]

_TOML_WORDS = {
    "`str`": "a string in quotes",
    "`int`": "a whole number",
    "`float`": "a number",
    "`decimal`": "a number",
    "`bool`": "true or false",
    "`array`": "a list in brackets",
    "`object`": "a table",
}


def _types_at(kind: inspect.Type, names: list[str]) -> list[inspect.Type]:
    """The types that may stand at a path of keys."""
    if isinstance(kind, inspect.Metadata):
        return _types_at(kind.type, names)
    if isinstance(kind, inspect.UnionType):
        return [found for option in kind.types for found in _types_at(option, names)]
    if isinstance(kind, inspect.ListType):
        return _types_at(kind.item_type, names)
    if not names:
        return [kind]
    fields = kind.fields if isinstance(kind, inspect.StructType) else ()
    return [found for field in fields if field.encode_name == names[0] for found in _types_at(field.type, names[1:])]


def _explain(error: str, kind: type[msgspec.Struct], table: str) -> str:
    cause, _, path = error.partition(" - at `$")
    path = path.rstrip("`").removesuffix("[...]")
    place = f"{table}{path}".lstrip(".")
    inside = f" in `{place}`" if place else " at the top level"
    expected = _types_at(inspect.type_info(kind), re.findall(r"\.(\w+)", path))
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", cause, re.DOTALL):
        keys = [
            field.encode_name for found in expected if isinstance(found, inspect.StructType) for field in found.fields
        ]
        return f"Unknown key `{unknown[1]}`{inside}. {key_hint(unknown[1], keys)}"
    if missing := re.fullmatch(r"Object missing required field `(.*)`", cause):
        return f"The key `{missing[1]}` is missing{inside}. Add it."
    if invalid := re.fullmatch(r"Invalid enum value (.*)", cause, re.DOTALL):
        values = [str(value) for found in expected if isinstance(found, inspect.LiteralType) for value in found.values]
        return f"`{place}` cannot be {invalid[1]}. {nearest(invalid[1].strip(chr(39)), values)}"
    cause = re.sub(
        r"`([a-z]+(?: \| [a-z]+)+)`", lambda m: " or ".join(f"`{w}`" for w in m[1].split(" | ") if w != "null"), cause
    )
    for word, plain in _TOML_WORDS.items():
        cause = cause.replace(word, plain)
    return f"`{place}` is wrong: {cause[0].lower()}{cause[1:]}."


def settings_from(values: Table, kind: type[S], table: str) -> S:
    """`table` is where the values stand, such as `sources.web`, for messages."""
    try:
        return msgspec.convert(values, kind)
    except msgspec.ValidationError as error:
        raise InputError(_explain(str(error), kind, table)) from None
