"""Finding the run that an argument names."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.cli.options import named_arms, open_project
from pipeline.cli.progress import Display
from pipeline.recipe.sweeps import is_pattern
from pipeline.text import counted
from stages.errors import InputError

if TYPE_CHECKING:
    from pipeline.loader.arm import Arm
    from pipeline.runs.history import History

AskedRun = Annotated[
    Path | None, typer.Option("--run", metavar="DIR", help="Ask about this run, with its own lock and batch size.")
]


def locate_runs(words: list[Path], root: Path | None) -> list[Path]:
    """Find each run as `locate_run` does. A pattern such as `mix-*` stands for the runs of the arms that it matches.

    Plots and tables are passed over, since `runs/*` also matches those that an earlier command wrote.
    """
    words = [word for word in words if not (word.suffix in (".png", ".csv") and word.is_file())] or words
    runs: list[Path] = []
    for word in words:
        several = is_pattern(str(word)) and not locate_run(word, root).exists()
        arms = named_arms(open_project(root), [str(word)]) if several else []
        if untrained := [arm for arm in arms if not locate_run(Path(arm), root).exists()]:
            raise InputError(
                f"{len(untrained):,} of the {len(arms):,} arms that `{word}` matches have no run yet, such as "
                f"`{untrained[0]}`.\nRun `pipeline train '{word}'`, or name only the runs that there are."
            )
        runs += map(Path, arms) if several else [word]
    return [locate_run(run, root) for run in runs]


def locate_run(run: Path, root: Path | None) -> Path:
    """Return the path if it exists, else the same path from the project's folder, else that arm's default run."""
    from pipeline.runs.known import locate

    if run.exists():
        return run
    try:
        return locate(open_project(root), run)
    except InputError:
        return run


def read_history(run: Path, root: Path | None) -> "History":
    from pipeline.runs.history import History

    return History.read(locate_run(run, root))


def check_plot_name(plot: Path | None) -> None:
    if plot and plot.suffix.lower() != ".png":
        raise InputError(f"`--plot {plot}` does not name a PNG file.\nEnd the name in .png.")


def refuse_batching(batch_size: int | None, layout: str | None) -> None:
    if batch_size or layout:
        raise InputError("`--run` gives the batch size and the layout.\nLeave out `--batch-size` and `--layout`.")


def open_as_read(
    arm: str | None,
    run: Path | None,
    batch_size: int | None,
    layout: str | None,
    step: int | None,
    root: Path | None,
    stage: int | None = None,
) -> tuple["Arm", int | None, str | None, int | None]:
    """Return the arm, batch size, layout and step to ask about: as given, or as a stage of `run` read them."""
    from pipeline.loader.arm import load_arm
    from pipeline.project.locked_arm import open_locked

    display = Display()
    if run is None:
        if stage is not None:
            raise InputError("`--stage` chooses among the stages of a run.\nGive `--run DIR` too, or leave it out.")
        if arm is None:
            raise InputError("Name an ARM, or a run with `--run DIR`.")
        return load_arm(open_locked(open_project(root), arm, display)), batch_size, layout, step
    refuse_batching(batch_size, layout)
    history, project = read_history(run, root), open_project(root)
    state, read = history.stages[history.number_of(stage)].state, history.reading(step, stage)
    loaded = load_arm(open_locked(project, arm, display)) if arm else history.open(project, stage, display)
    if loaded.digest != state.digest:
        display.warn(
            f"The run was trained on the digest {state.digest[:12]}, and arm `{loaded.name}` has {loaded.digest[:12]}, "
            "so these may not be its rows. `pipeline verify --run` tells."
        )
    if step is not None and step >= state.step:
        display.note(f"The run has done {counted(state.step, 'step')}, so it has not trained on step {step:,}.")
    if read.step != step:
        display.note(f"Step {step:,} of the run is step {read.step:,} in batches of {read.batch_size:,}.")
    return loaded, read.batch_size, read.layout, read.step
