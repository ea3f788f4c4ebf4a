"""Finding the run that an argument names."""

from pathlib import Path

from pipeline.cli.options import named_arms, open_project
from pipeline.recipe.sweeps import is_pattern
from stages.errors import InputError


def locate_runs(words: list[Path], root: Path | None) -> list[Path]:
    """As `locate_run`. A pattern such as `mix-*` stands for the default runs of the arms that it matches."""
    runs: list[Path] = []
    for word in words:
        several = is_pattern(str(word)) and not locate_run(word, root).exists()
        runs += map(Path, named_arms(open_project(root), [str(word)])) if several else [word]
    return [locate_run(run, root) for run in runs]


def locate_run(run: Path, root: Path | None) -> Path:
    """The path as given if it exists, else the same path from the project's folder, else that arm's default run."""
    if run.exists():
        return run
    try:
        project = open_project(root)
    except InputError:
        return run
    return next((path for path in (project.root / run, project.store.root / "runs" / run) if path.exists()), run)
