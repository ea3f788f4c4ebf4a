"""Read what a request asks for, and write addresses that stay with the same arm and run."""

from typing import Any, TypeVar

import msgspec
from flask import abort, current_app, g, request, url_for

from pipeline.inspect.browse.query import Query
from pipeline.project.folder import Project
from pipeline.project.locked_arm import open_locked
from pipeline.runs.history import History
from pipeline.view.opened import OpenArm, Opened

T = TypeVar("T")
PAGE = 50  # the lines of a list
_OF_ARM = ("arms.arm", "sources.", "documents.", "runs.step", "search.")
_BY_NUMBER = ("documents.document",)  # whose addresses mean something else in another build


def opened() -> Opened:
    return current_app.extensions["opened"]


def project() -> Project:
    """Return the project, whose recipe is read anew for each request."""
    if "project" not in g:
        g.project = Project(opened().root)
    return g.project


def number(name: str, default: int = 0) -> int:
    text = request.args.get(name) or str(default)
    if not (text.isascii() and text.isdigit() and len(text) < 16):
        abort(400, f"`{name}` must be a whole number from 0 on, of at most 15 digits.")
    return int(text)


def asked(kind: type[T]) -> T:
    """Read the fields of a struct from the address."""
    try:
        return msgspec.convert({key: value for key, value in request.args.items() if value}, kind, strict=False)
    except msgspec.ValidationError as error:
        abort(400, f"The address has a wrong value: {error}.")


def history() -> tuple[History, int] | None:
    """Return the run that the address names, if any, and the number of the stage that is meant."""
    if "history" not in g and (name := request.args.get("run")):
        found = opened().run(name)
        g.history = found, found.number_of(number("stage", len(found.stages) - 1))
    return g.get("history")


def open_arm(name: str) -> OpenArm:
    """Open an arm of the recipe or, if the address names a run, the arm as that run's own lock has it."""
    run = history()
    if run and (kept := run[0].stages[run[1]].kept):
        locked = kept.open(project(), run[0].command("prepare"))
        if locked.declared.name != name:
            abort(404, f"That run was trained on `{locked.declared.name}`, and not on `{name}`.")
    else:
        locked = open_locked(project(), name)
    g.declared = locked.declared  # with the trainer's settings as they are now, which no lock pins
    g.digest = locked.lock.digest[:12]
    g.other_build = request.args.get("build", g.digest) != g.digest or (
        run is not None and run[0].stages[run[1]].state.digest != locked.lock.digest
    )
    return opened().arm(locked)


def scope() -> dict[str, str]:
    return {key: request.args[key] for key in ("run", "stage") if request.args.get(key)}


def keep_scope(endpoint: str, values: dict[str, Any]) -> None:
    """Complete a link with the arm, the source and the run of the page that it stands on."""
    if endpoint.startswith(_OF_ARM):
        for key, value in (request.view_args or {}).items():
            if key in ("arm", "source") and current_app.url_map.is_endpoint_expecting(endpoint, key):
                values.setdefault(key, value)
        values.update(scope() | values)
    if endpoint in _BY_NUMBER:
        values.setdefault("build", g.get("digest"))


def here(**changed: object) -> str:
    """Return this page's address with some values changed. None leaves a value out."""
    kept = {key: value for key, value in request.args.items() if key.isalpha() or key == "at_least"}
    values: dict[str, Any] = kept | (request.view_args or {}) | {"token": None} | changed
    values.pop("endpoint", None)
    return url_for(str(request.endpoint), **values)


def listing(query: Query) -> str:
    """Return the address that lists the documents which a query selects of this page's source."""
    return url_for("sources.documents", **msgspec.to_builtins(query))
