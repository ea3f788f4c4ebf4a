"""The files beside a tokenizer.json: which tokens are special, and the chat template."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from stages.errors import InputError
from stages.tokenize.encoders.base import read_tokenizer_file


@dataclass(frozen=True)
class Config:
    named: dict[str, str]  # special tokens by the name that templates know them by, such as "eos_token"
    others: list[str]  # special tokens without a name
    templates: dict[str, str]


def read_text(path: Path) -> str:
    try:
        return read_tokenizer_file(path).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text.\nRestore it, or save it as UTF-8.") from None


def read_json_object(path: Path) -> dict[str, Any]:
    try:
        return msgspec.json.decode(read_text(path), type=dict)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path} is damaged: {error}.\nRestore it, or fetch it again.") from None


def read_config(files: dict[str, Path]) -> Config:
    config = read_json_object(files["config"]) if "config" in files else {}
    extra = config.get("extra_special_tokens") or config.get("additional_special_tokens")
    named = {
        name: text
        for name, token in (config | (extra if isinstance(extra, dict) else {})).items()
        if name.endswith("_token") and (text := _text(token))
    }
    others = [text for token in extra if (text := _text(token))] if isinstance(extra, list) else []
    try:
        saved = msgspec.convert(config.get("chat_template"), str | list[dict[str, str]] | None) or []
        templates = {"default": saved} if isinstance(saved, str) else {one["name"]: one["template"] for one in saved}
    except (msgspec.ValidationError, KeyError):
        raise InputError(
            f"`chat_template` in {files['config']} is neither a text nor a list of names and templates.\n"
            "Restore the file, or fetch it again."
        ) from None
    if "chat_template" in files:
        templates = {"default": read_text(files["chat_template"])}
    return Config(named, others, templates)


def _text(token: Any) -> str | None:
    """A token is saved as its text, or as an object with `content`."""
    text = token.get("content") if isinstance(token, dict) else token
    return text if isinstance(text, str) else None
