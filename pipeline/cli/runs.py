"""Finding the run that an argument names."""

from pathlib import Path

from pipeline.cli.options import open_project
from stages.errors import InputError


def locate_run(run: Path, root: Path | None) -> Path:
    """The path as given if it exists, else the same path from the project's folder, else that arm's default run."""
    if run.exists():
        return run
    try:
        project = open_project(root)
    except InputError:
        return run
    return next((path for path in (project.root / run, project.store.root / "runs" / run) if path.exists()), run)
