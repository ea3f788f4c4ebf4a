"""How a user's files are to be read: the unit, and the reader keys that their first records call for."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from msgspec.structs import replace

from pipeline.init.excerpt import Excerpt, files_of, parts_of
from pipeline.init.record_units import likely_keys, record_unit
from pipeline.recipe.presets import expand_presets
from pipeline.recipe.schema import Source
from pipeline.recipe.source_rules import check_source
from pipeline.recipe.tables import settings_from
from pipeline.text import counted
from stages.documents.reading import read_documents
from stages.errors import InputError
from stages.readers import fields
from stages.readers.examples.names import example_fields, is_preference, likely_fields, preference_advice
from stages.readers.files import describe
from stages.readers.records import Description, Dialogue
from stages.readers.settings import ReadSettings
from stages.tokenize.encoders.base import Encoder

Role = Literal["web", "chat", "instruct", "dataset"]

_CJK = "[\u3040-\u30ff\u4e00-\u9fff]"
_UNITS = {
    "document": "each text is one sequence",
    "paragraph": 'each line is one sequence; "document" keeps texts whole',
    "turn": 'each utterance is one sequence; "example" trains on the assistant only',
    "example": "only responses and assistant turns are trained on",
    "pair": "a prompt with a chosen and a rejected answer, for DPO or a reward model",
    "unpaired": 'an answer with a true or false label, for KTO; "example" trains on every answer',
    "prompt": "a prompt with no answer, for GRPO",
}


@dataclass
class SourceDraft:
    """A source's table of the recipe, while it is being filled in."""

    name: str
    role: Role
    base: Path  # where its globs start
    values: dict[str, Any]
    comments: dict[str, str] = field(default_factory=dict)

    @property
    def source(self) -> Source:
        return settings_from(expand_presets(self.values, self.name), Source, f"sources.{self.name}")

    def suggest(self, key: str, value: Any, comment: str) -> None:
        """Set a key, with a comment, unless the user has set it."""
        if key not in self.values:
            self.values[key], self.comments[key] = value, comment


def _unit(role: Role, found: Description, text_unit: str) -> str:
    reads_as_text = found.shape == "text" or fields.match(["text"], found.fields) is not None
    if role == "instruct":
        return "example"
    if role == "web" and not reads_as_text and found.shape is not None:
        flags = "`--chat` or `--instruct`" if found.shape == "dialogue" else "`--instruct`"
        raise InputError(f"the records are {found.shape}s, not plain text.\nGive these files with {flags}.")
    if role != "web" and found.shape == "dialogue":
        return "turn"
    if role != "web" and found.shape == "instruction" and (role == "chat" or not reads_as_text):
        return "example"
    return text_unit


def _first_text(draft: SourceDraft, name: str, path: Path) -> str:
    documents = next(read_documents(next(parts_of(name, path, draft.source))), None)
    return "\n".join(piece[:500] for piece in documents.pieces.strings()[:500]) if documents else ""


def _is_spaced(text: str) -> bool:
    """Tell whether spaces stand between Chinese or Japanese words, as in LCCC."""
    spaced, joined = (len(re.findall(f"{_CJK}(?={gap}{_CJK})", text)) for gap in (" ", ""))
    return spaced >= 10 and 2 * spaced > joined


def _splitting(draft: SourceDraft, found: Description) -> Source:
    """Return the draft's settings so far, with the array that holds its records."""
    return replace(draft.source, split=draft.source.split or found.split)


def sniff(draft: SourceDraft, text_unit: str) -> str:
    """Fill in the draft's unit and reader keys from its first records, and describe its files in a few words."""
    files = files_of(draft.values["files"], draft.base)
    for name, path in files.items():
        found = describe(path, name, draft.source.read_settings)
        if found.shape is not None:
            break
    may_be_records = draft.role == "instruct" or (draft.role != "web" and is_preference(found.fields))
    if (
        "unit" not in draft.values
        and may_be_records
        and (whole := record_unit(found, (name, path), _splitting(draft, found)))
    ):
        draft.suggest("unit", whole, _UNITS[whole])
    if "unit" not in draft.values:
        is_example = _holds_examples(draft.role, found, draft.values, name)
        if (
            draft.role == "instruct"
            and found.shape == "text"
            and not (is_example or "text" in draft.values or likely_fields(found.fields))
        ):
            raise InputError(
                f"{name}: the records are no instructions or dialogues. Fields found: {fields.listed(found.fields)}.\n"
                'Name their parts with `fields = { prompt = "NAME", response = "NAME" }`. Give plain text with `--web`.'
            )
        unit = "example" if is_example else _unit(draft.role, found, text_unit)
        draft.suggest("unit", unit, _UNITS[unit])
    if found.split is not None:
        draft.suggest("split", found.split, "the array that holds the records")
    if draft.values["unit"] == "example":
        if guessed := _guessed_fields(found, draft.values):
            draft.suggest("fields", guessed, "the likeliest fields: check them")
    elif draft.source.serves_records:
        for key, value in likely_keys(draft.values["unit"], found).items():
            draft.suggest(key, value, "the likeliest fields: check them")
    elif found.text is not None and "template" not in draft.values:
        draft.suggest("text", found.text, "the likeliest field: check it")
    check_source(draft.name, draft.source)
    try:
        text = _first_text(draft, name, path)
    except InputError as error:
        if "id" in draft.values or '`id = ""`' not in str(error):
            raise
        draft.suggest("id", "", "the `id` field holds no string or integer, so documents go by their text")
        text = _first_text(draft, name, path)
    if _is_spaced(text):
        draft.suggest("unspace", True, "removes the spaces that stand between the words")

    kind = "plain text" if found.format == "txt" else found.format  # such as source code
    kind += f" ({found.compression})" if found.compression else ""
    chosen = [
        f"{key} {draft.values[key]!r}"
        for key in ("unit", "text", "fields", "keep", "split", "id")
        if key in draft.values
    ]
    chosen += ["spaces between words removed"] * draft.source.unspace
    return f"{counted(len(files), f'{kind} file')}, {', '.join(chosen)}"


def _holds_examples(role: str, found: Description, given: dict[str, Any], file: str) -> bool:
    """Tell whether records are examples, where their shape does not settle it. `given` has the user's own keys."""
    if "fields" in given:
        return True
    if "text" in given or "template" in given or fields.match(["text"], found.fields):
        return False
    if is_preference(found.fields):  # the longest field may well be `rejected`
        if role == "web":
            raise InputError(f"{file}: {preference_advice(found.fields)}, and give the files with `--instruct`.")
        return True
    if role == "web" or found.text is None:
        return False
    return _has_usual_fields(found) or (role != "dataset" and likely_fields(found.fields) is not None)


def _has_usual_fields(found: Description) -> bool:
    return example_fields(found.fields, ReadSettings(unit="example")) is not None


def _guessed_fields(found: Description, given: dict[str, Any]) -> dict[str, str] | None:
    """Guess a value for `fields`, if one is needed. Which answer of a pair to train on is never guessed."""
    if "fields" in given or "text" in given or _has_usual_fields(found) or is_preference(found.fields):
        return None
    return likely_fields(found.fields) or (
        {"messages": found.text} if found.text and found.shape == "dialogue" else None
    )


def wants_chat(excerpt: Excerpt, encoder: Encoder) -> bool:
    examples = (document.example for document in excerpt.sample)
    return encoder.chat is not None and any(isinstance(one, Dialogue) and one.is_instruction for one in examples)
