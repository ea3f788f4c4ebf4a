import sys
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pipeline.cli.options import ArmOrPattern, AsJson, Root, named_arms, open_project
from pipeline.cli.output import from_here, print_json, print_table, say
from pipeline.text import counted

if TYPE_CHECKING:
    from pipeline.train.loop import Trained


def train(
    arm: ArmOrPattern,
    steps: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="The run's length. Default: the whole arm.")
    ] = None,
    batch_size: Annotated[int | None, typer.Option(min=1, metavar="N", help="Rows in a step, over all ranks.")] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="The run's folder, or with a pattern their parent. Default: artifacts/runs/ARM."
        ),
    ] = None,
    stop_after: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Checkpoint and stop once N steps are done, same schedule.")
    ] = None,
    branch: Annotated[
        Path | None, typer.Option(metavar="RUN", help="Go on from this run or checkpoint, if ARM has the same past.")
    ] = None,
    after: Annotated[
        Path | None,
        typer.Option(metavar="RUN", help="Start a new stage from this run's weights, and keep its history."),
    ] = None,
    assignments: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A trainer setting, such as preset=tiny.")
    ] = None,
    url: Annotated[
        str | None, typer.Option("--url", metavar="URL", help="Stream the arm's spool from where `push` put it.")
    ] = None,
    cache_bytes: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="The most that `--url` keeps on disk. Default: 1 GiB.")
    ] = None,
    root: Root = None,
    as_json: AsJson = False,
) -> None:
    """Prepare an arm if needed, then train on it. Resumes if the run's folder has a checkpoint."""
    from pipeline.cli.runs import locate_run
    from pipeline.project.outputs import check_output
    from pipeline.recipe.sweeps import is_pattern
    from pipeline.recipe.train_settings import parse_assignments
    from pipeline.runs.folder import RunFolder
    from pipeline.runs.start import find_origin
    from stages.errors import InputError, require

    project = open_project(root)
    flags = {key: value for key, value in (("steps", steps), ("batch_size", batch_size)) if value}
    overrides = parse_assignments(assignments or ()) | flags
    branch, after = branch and locate_run(branch, root), after and locate_run(after, root)
    if url is None and cache_bytes is not None:
        raise InputError("`--cache-bytes` limits what is fetched from `--url`.\nGive that too, or leave it out.")

    origins = {}  # every arm is checked before the first one trains
    for name in named_arms(project, [arm]):
        declared = project.recipe.declare(name)
        folder = RunFolder(out if out and not is_pattern(arm) else (out or project.store.root / "runs") / name)
        check_output(project, folder.path, names=folder.file_names())
        origin = origins[name] = find_origin(folder, branch, declared.train, overrides, after)
        for module in ("torch", "safetensors", "matplotlib"):
            require(module, extra="finetune" if origin.settings.model else "train", purpose="Training")
        if origin.settings.model:
            require("transformers", extra="finetune", purpose="Fine-tuning")
        if declared.record_unit:
            from pipeline.loader.records import needs_trl

            raise needs_trl(name, declared.record_unit)

    from pipeline.cli.training_display import TrainingDisplay
    from pipeline.loader.open import open_from_url
    from pipeline.train.loop import train
    from pipeline.train.world import join_world

    reports = []
    with ExitStack() as held:
        if len(origins) > 1:
            held.enter_context(join_world(origin.settings.device))  # the ranks of a torchrun can meet only once
        for name, origin in origins.items():
            streamed = None if url is None else open_from_url(project, name, url, cache_bytes)
            trained = train(project, name, origin, stop_after, TrainingDisplay(), streamed)
            reports.append(_report(trained, origin.folder.path))
            if trained.leads and not as_json:
                _render(trained, origin.folder.path)
            if trained.signal:
                break
    if trained.leads and as_json:
        print_json({"runs": reports} if is_pattern(arm) else reports[0])
    if trained.signal:
        sys.stdout.flush()
        raise typer.Exit(128 + trained.signal)


def _report(trained: "Trained", folder: Path) -> dict[str, Any]:
    state = trained.state
    return {
        "arm": state.arm,
        "digest": state.digest,
        "run": str(folder),
        "step": state.step,
        "steps": state.steps,
        "loss": trained.last.loss,
        "receipt": state.receipt,
        "parent": state.parent,
        "evaluation": trained.evaluation,
    }


def _render(trained: "Trained", folder: Path) -> None:
    state, evaluation = trained.state, trained.evaluation
    if evaluation and evaluation.step == state.step and (evaluation.validation or evaluation.probe):
        print_table(
            ["source", "set", ">rows", ">loss", ">bits/char", ">bits/byte"],
            [
                [source, kind, f"{score.rows:,} of {score.total_rows:,}"]
                + [
                    f"{value:.4f}" if value else "-"
                    for value in (score.loss, score.bits_per_character, score.bits_per_byte)
                ]
                for kind, scores in (("validation", evaluation.validation), ("probe", evaluation.probe))
                for source, score in scores.items()
            ],
        )
    if evaluation and evaluation.step == state.step and evaluation.tasks:
        print_table(
            ["task", ">items", ">bits/byte", ">accuracy"],
            [
                [
                    name,
                    task.items,
                    f"{task.bits_per_byte:.4f}",
                    "-" if task.accuracy is None else f"{task.accuracy:.4f}",
                ]
                for name, task in evaluation.tasks.items()
            ],
        )
    summary = f"at loss {trained.last.loss:.4f}, receipt {state.receipt[:12]}, in {from_here(folder)}"
    if state.step == state.steps:
        say(f"Finished {counted(state.steps, 'step')} {summary}", style="green")
    else:
        say(f"Stopped after {state.step:,} of {state.steps:,} steps {summary}\nTrain there again to resume.")
