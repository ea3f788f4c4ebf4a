"""`report`: an arm's data card. `card` gathers the facts, `outline` words them, and `html` or `markdown` sets them."""

from pathlib import Path

from pipeline.answers.report.card import Card, make_card
from pipeline.answers.report.html import as_html
from pipeline.answers.report.markdown import as_markdown
from pipeline.data.open import load_arm
from pipeline.observer import SILENT, Observer
from pipeline.opened import open_locked
from pipeline.project import Project
from stages.durable import replace_file
from stages.errors import InputError

RENDERERS = {".html": as_html, ".md": as_markdown}


def report(project: Project, name: str, out: Path | None = None, observer: Observer = SILENT) -> Card:
    if out and (out.suffix.lower() not in RENDERERS or out.is_dir()):
        stem = out / name if out.is_dir() else out.with_suffix("")
        raise InputError(f"A report is one .html or .md file, and {out} is neither.\nTry `--out {stem}.html`.")
    card = make_card(load_arm(open_locked(project, name, observer)))
    if out:
        replace_file(out, RENDERERS[out.suffix.lower()](card).encode())
    return card
