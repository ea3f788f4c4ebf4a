from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import typer

from pipeline.cli.options import ArmNames, AsJson, Ray, Root, Workers, named_arms, open_project
from pipeline.cli.output import from_here, print_json, say, size
from pipeline.cli.progress import Display
from pipeline.text import counted
from stages.errors import InputError

if TYPE_CHECKING:
    from pipeline.build.verify import ArmVerdict

_MOST_UNCHECKED_SHOWN = 12


def verify(
    arms: ArmNames = None,
    quick: Annotated[bool, typer.Option("--quick", help="Only hash what is here, and rebuild nothing.")] = False,
    sample: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Rebuild N tokenize tasks at random, and all later stages.")
    ] = None,
    locks: Annotated[
        bool, typer.Option("--locks", help="Only check that recipe, tokenizers, lists and locks agree. Needs no data.")
    ] = False,
    run: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Instead, replay this run's stages, or its last on ARM.")
    ] = None,
    workers: Workers = None,
    ray: Ray = None,
    root: Root = None,
    as_json: AsJson = False,
) -> None:
    """Rebuild in scratch space, and compare with the lock and the artifacts. No ARM: all that have locks."""
    if run is not None:
        if quick or locks or sample is not None or ray or len(arms or ()) > 1:
            raise InputError(
                "`--run` replays one run on one arm, and rebuilds nothing.\n"
                "Leave out `--quick`, `--locks`, `--sample`, `--ray` and all but one ARM."
            )
        raise typer.Exit(_verify_run(root, run, arms[0] if arms else None, as_json))

    from pipeline.build.verify import verify
    from pipeline.executors.pools import Engine
    from pipeline.project.drift import LockMismatchError

    project = open_project(root)
    verdict = verify(
        project,
        named_arms(project, arms),
        quick=quick,
        sample=sample,
        locks=locks,
        engine=Engine(workers, ray),
        observer=Display(),
    )
    errors = [str(LockMismatchError(arm.arm, arm.findings)) for arm in verdict.arms if not arm.ok]
    if as_json:
        print_json(msgspec.to_builtins(verdict) | ({"error": "\n".join(errors)} if errors else {}))
    else:
        for arm in verdict.arms:
            _render(arm, verdict.mode)
        hashed = f"Hashed {verdict.hashed_files:,} files ({size(verdict.hashed_bytes)})."
        hashed += " This quick check only hashed, and rebuilt nothing." if quick else ""
        say("No input or artifact was read." if locks else hashed)
    for error in errors:
        say(error, style="red", stderr=True)
    raise typer.Exit(0 if verdict.ok else 1)


def _verify_run(root: Path | None, run: Path, arm: str | None, as_json: bool) -> int:
    from pipeline.cli.runs import read_history
    from pipeline.runs.verify import is_locked_now, verify_run

    def as_data(fields: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in fields.items() if key != "error" or value}

    project = open_project(root)
    verdict = verify_run(project, read_history(run, root), arm, Display())
    if as_json:
        fields = msgspec.to_builtins(verdict)
        print_json(as_data(fields) | {"history": list(map(as_data, fields["history"]))})
    for number, stage in enumerate(() if as_json else verdict.history):
        if stage.ok:
            place = from_here(verdict.checkpoint) if stage is verdict.history[-1] else f"stage {number}"
            replayed = f"replayed {counted(stage.steps, 'step')} to the receipt {stage.receipt[:12]} of {place}"
            say(f"ok  {stage.arm}  {stage.digest[:12]}  {replayed}", style="green")
            if not is_locked_now(project, stage.arm, stage.digest):
                say(f"    That is the run's own lock. The project no longer has `{stage.arm}` with this digest.")
    if verdict.error:
        say(verdict.error, style="red", stderr=True)
    return 0 if verdict.ok else 1


def _render(arm: "ArmVerdict", mode: str) -> None:
    if not arm.ok:
        say(f"FAILED  {arm.arm}", style="red")
        return
    how = {
        "quick": "what is here matches the lock" if arm.unchecked else "inputs and artifacts match the lock",
        "locks": "recipe, tokenizer, lists of inputs and lock agree",
        "full": f"rebuilt {arm.rebuilt_tokens:,} tokens and all later stages to the locked bytes",
        "sample": f"rebuilt {arm.rebuilt_tasks:,} of {arm.rebuilt_tasks + arm.hashed_tasks:,} tokenize tasks "
        f"({arm.rebuilt_tokens:,} tokens) and all later stages; only hashed the other {arm.hashed_tasks:,} "
        f"({arm.hashed_tokens:,} tokens)",
    }[mode]
    say(f"ok  {arm.arm}  {arm.digest[:12]}  {how}", style="green")
    if mode in ("quick", "locks"):
        for line in arm.unchecked[:_MOST_UNCHECKED_SHOWN]:
            say(f"    unchecked: {line}")
        if more := len(arm.unchecked[_MOST_UNCHECKED_SHOWN:]):
            say(f"    unchecked: {more:,} more, which `--json` lists")
