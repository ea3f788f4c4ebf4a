"""Arguments and options that several commands share."""

from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from pipeline.project.folder import Project

global_root: ContextVar[Path | None] = ContextVar("root", default=None)  # a `--root` given before the command


def open_project(root: Path | None) -> "Project":
    from pipeline.project.folder import Project

    return Project.find(root or global_root.get())


def project_if_any(root: Path | None) -> "Project | None":
    """Open the project for a command that also works outside one. A folder that `--root` names must be a project."""
    from stages.errors import InputError

    try:
        return open_project(root)
    except InputError:
        if root or global_root.get():
            raise
        return None


def named_arms(project: "Project", words: list[str] | None) -> list[str]:
    """Return the arms that the words name. A word may be a pattern such as `mix-*`."""
    from pipeline.recipe.sweeps import matching

    return matching(words or (), project.recipe.arms)


def _complete_arm(context: typer.Context, incomplete: str) -> list[str]:
    from stages.errors import PipelineError

    try:
        return [name for name in open_project(context.params.get("root")).recipe.arms if name.startswith(incomplete)]
    except PipelineError:
        return []


Root = Annotated[
    Path | None,
    typer.Option("--root", metavar="DIR", help="The project's folder. Default: the nearest at or above this one."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Name = Annotated[str, typer.Argument(metavar="NAME", help="Its name in the recipe.")]
ArmName = Annotated[str, typer.Argument(metavar="ARM", help="An arm of the recipe.", autocompletion=_complete_arm)]
ArmOrPattern = Annotated[
    str,
    typer.Argument(metavar="ARM", help="An arm, or a pattern of arms to run in turn.", autocompletion=_complete_arm),
]
ArmUnlessRun = Annotated[
    str | None, typer.Argument(metavar="[ARM]", help="An arm. Default: that of `--run`.", autocompletion=_complete_arm)
]
ArmNames = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[ARM]...", help="Arms of the recipe, or patterns such as 'mix-*'.", autocompletion=_complete_arm
    ),
]
Workers = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Tasks to run at once. Default: enough for all cores.")
]
Ray = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run the tasks on this Ray cluster. `local` starts one.")
]
