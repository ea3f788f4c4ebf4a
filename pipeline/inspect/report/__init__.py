"""`report`: an arm's data card. `card` gathers the facts, `outline` words them, and `html` or `markdown` sets them."""

from pathlib import Path

from pipeline.inspect.report.card import Card, make_card
from pipeline.inspect.report.html import as_html
from pipeline.inspect.report.markdown import as_markdown
from pipeline.loader.open import load_arm
from pipeline.observer import SILENT, Observer
from pipeline.project.folder import Project
from pipeline.project.locked_arm import open_locked
from stages.errors import InputError
from stages.store.durable import replace_file

RENDERERS = {".html": as_html, ".md": as_markdown}


def report(project: Project, name: str, out: Path | None = None, observer: Observer = SILENT) -> Card:
    if out and (out.suffix.lower() not in RENDERERS or out.is_dir()):
        stem = out / name if out.is_dir() else out.with_suffix("")
        raise InputError(f"A report is one .html or .md file, and {out} is neither.\nTry `--out {stem}.html`.")
    card = make_card(load_arm(open_locked(project, name, observer)))
    if out:
        replace_file(out, RENDERERS[out.suffix.lower()](card).encode())
    return card
