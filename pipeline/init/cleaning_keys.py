"""`init --clean`: the keys that clean English web pages, once a sample shows that they suit the source."""

import re

import numpy as np

from pipeline.init.excerpt import Excerpt, first_ranked
from pipeline.init.sniff_format import SourceDraft
from pipeline.init.toml_writing import assignment
from pipeline.observer import Observer
from stages.documents.edits.c4 import c4
from stages.documents.presets.measures import kept_by_presets
from stages.documents.presets.rules import PRESETS
from stages.errors import InputError
from stages.native.spans import Spans

_SAMPLE_BYTES = 4 << 20
_EDIT = [{"preset": "c4"}, {"mask": ["email", "ip"]}]
_WHERE = [{"preset": name} for name in PRESETS]
_WAY_OUT = (
    "Leave out `--clean`. A source of English pages can then be given "
    f"`{assignment('edit', _EDIT)}` and `{assignment('where', _WHERE)}` in the recipe."
)
_JUDGED_CHARACTERS = 4000  # of a text, to tell whether it is code
# A line that ends as a statement, a call or a block does, that assigns or imports, or that is indented and no sentence.
_CODE_LINE = re.compile(
    r"([{}]|[\w)\]];|\w\([^()]*\):?)$|\w = |^(#include|import|from \S+ import) |^(\t|  ).*[^.!?\"”]$"
)


def _is_code(text: str) -> bool:
    """Tell whether two lines in five look like code. Prose has few such lines, even in a manual."""
    lines = [line.rstrip() for line in text[:_JUDGED_CHARACTERS].split("\n") if line.strip()]
    return 5 * sum(bool(_CODE_LINE.search(line)) for line in lines) >= 2 * max(len(lines), 1)


def add_cleaning(draft: SourceDraft, excerpt: Excerpt, observer: Observer) -> None:
    """Add the presets, the mask and near-duplicates to a draft, and say how much of its sample they keep."""
    texts = [document.text.decode(errors="ignore") for document in first_ranked(excerpt.sample, _SAMPLE_BYTES)]
    if 3 * (code := sum(map(_is_code, texts))) > len(texts):
        raise InputError(
            f"`{draft.name}` holds source code: {code:,} of {len(texts):,} sampled documents look like it. `--clean` "
            f"is for English pages, and would remove code or strip its indentation.\n{_WAY_OUT}"
        )
    cleaned, rejected_by, _ = c4(Spans.of(texts), {})
    kept = int(np.all([rejected_by < 0, *kept_by_presets(cleaned).values()], axis=0).sum())
    outcome = f"the presets keep {kept:,} of {len(texts):,} sampled documents"
    if not kept:
        raise InputError(f"In `{draft.name}`, {outcome}. They are made for English pages.\n{_WAY_OUT}")
    if 2 * kept < len(texts):
        observer.warn(f"In `{draft.name}`, {outcome}. They are made for English pages, and remove most other text.")
    else:
        observer.note(f"{draft.name}: {outcome}")
    draft.suggest("edit", _EDIT, "drops menus and notices, and masks addresses")
    draft.suggest("where", _WHERE, "published rules for English pages")
    draft.suggest("dedup", {"similarity": 0.8}, "removes near-duplicates")
