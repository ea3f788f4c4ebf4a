from typing import TYPE_CHECKING, Annotated, Any

import typer

from pipeline.cli.options import ArmNames, AsJson, Ray, Root, Workers, open_project
from pipeline.cli.output import print_json, print_table, say
from pipeline.cli.progress import Display
from stages.errors import InputError

if TYPE_CHECKING:
    from pipeline.prepare import Prepared


def prepare(
    arms: ArmNames = None,
    every_arm: Annotated[bool, typer.Option("--all", help="Prepare every arm of the recipe.")] = False,
    update: Annotated[bool, typer.Option("--update", help="Accept changes and write the lock anew.")] = False,
    workers: Workers = None,
    ray: Ray = None,
    root: Root = None,
    as_json: AsJson = False,
) -> None:
    """Build what is missing or damaged, and check it against the lock."""
    from pipeline.executors import Engine
    from pipeline.prepare import prepare

    project, display = open_project(root), Display()
    names = list(project.recipe.arms) if every_arm else arms
    if not names or (every_arm and arms):
        raise InputError(
            f"Give either arms or `--all`.\nThe recipe has: {', '.join(project.recipe.arms) or 'no arm yet'}."
        )
    results = prepare(project, names, update=update, engine=Engine(workers, ray), observer=display)
    for warning in dict.fromkeys(warning for result in results for warning in result.warnings):
        display.warn(warning)
    if as_json:
        reports = [_as_data(result) for result in results]
        print_json({"arms": reports} if every_arm or len(reports) > 1 else reports[0])
        return
    for number, result in enumerate(results):
        if number:
            say()
        _render(result)


def _as_data(result: "Prepared") -> dict[str, Any]:
    arm, lock = result.arm, result.arm.lock
    return {
        "arm": lock.arm,
        "digest": lock.digest,
        "stages": [
            {
                "stage": stage,
                "source": source,
                "status": "built" if (stage, source) in result.seconds else "reused",
                "seconds": round(result.seconds.get((stage, source), 0.0), 3),
                "path": arm.project.relative(artifact.folder),
            }
            for (stage, source), artifact in arm.artifacts.by_place.items()
        ],
        "sources": {name: source.counts for name, source in lock.sources.items()},
        "epochs": [
            {
                "file": arm.project.relative(arm.artifacts.epochs.folder / f"epoch-{number}.npy"),
                "sha256": epoch.sha256,
                "windows": epoch.windows,
                "targets": epoch.targets,
            }
            for number, epoch in enumerate(lock.epochs)
        ],
        "warnings": result.warnings,
    }


def _render(result: "Prepared") -> None:
    arm, settings = result.arm, result.arm.declared.arm
    built, stages = len(result.seconds), len(arm.lock.stages)
    work = f"built {built} of {stages} stages in {sum(result.seconds.values()):.1f} s" if built else "nothing to build"
    shape = "stream" if arm.declared.is_stream else f"{settings.epochs} epoch{'s' * (settings.epochs > 1)}"
    say(f"{arm.lock.arm} ({shape}, context {settings.context}): {work}", style="bold")
    names = [entry.source + (f" {entry.pool}" if entry.pool else "") for entry in settings.mix]
    if arm.declared.is_stream:
        streams = [arm.artifacts.streams(entry.source).manifest for entry in settings.mix]
        weights = [entry.weight or 0.0 for entry in settings.mix]
        print_table(
            ["source", ">shards", ">tokens", ">share"],
            [
                (name, len(stream.training), stream.counts["tokens"], f"{weight / sum(weights):.2%}")
                for name, stream, weight in zip(names, streams, weights, strict=True)
            ],
        )
    else:
        manifest = arm.artifacts.epochs.manifest
        windows = [sum(counts) for counts in zip(*(epoch.windows for epoch in manifest.epochs), strict=True)]
        targets = [sum(counts) for counts in zip(*(epoch.targets for epoch in manifest.epochs), strict=True)]
        passes = [count / entry.kept_windows for count, entry in zip(windows, manifest.entries, strict=True)]
        rows = zip(
            names,
            windows,
            targets,
            (f"{t / sum(targets):.2%}" for t in targets),
            map("{:.2f}".format, passes),
            strict=True,
        )
        print_table(
            ["source", ">windows", ">targets", ">share", ">passes"],
            [*rows, ("all", sum(windows), sum(targets), "", "")],
        )
    path = arm.project.relative(arm.project.lock_path(arm.lock.arm))
    say(f"digest {arm.lock.digest}")
    say(f"Wrote {path}. Commit it, with manifests/inputs." if result.wrote_lock else f"Matches {path}.")
