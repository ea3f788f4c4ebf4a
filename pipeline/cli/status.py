from pipeline.cli.options import ArmNames, AsJson, Root, named_arms, open_project
from pipeline.cli.output import print_json, print_table, say, size
from pipeline.cli.progress import Display

_STYLES = {"changed": "yellow", "damaged": "red"}


def status(arms: ArmNames = None, root: Root = None, as_json: AsJson = False) -> None:
    """Say which arms are unbuilt, ready, changed or damaged, and what to run next. No ARM: all."""
    from pipeline.inspect.status import status

    project = open_project(root)
    found = status(project, named_arms(project, arms), Display())
    if as_json:
        print_json(found)
        return
    print_table(
        ["arm", "state", ">disk", ">unshared", "next"],
        [(arm.arm, arm.state, size(arm.bytes), size(arm.own_bytes), arm.next or "see below") for arm in found.arms],
    )
    say()
    by_reason: dict[tuple[str, str], list[str]] = {}
    for arm in found.arms:
        by_reason.setdefault((arm.state, arm.reason), []).append(arm.arm)
    for (state, reason), names in by_reason.items():
        say(f"{', '.join(names)}: {reason}", style=_STYLES.get(state))
    for lock in found.stray_locks:
        say(f"{lock} belongs to no arm of the recipe. `pipeline clean` keeps its artifacts until you delete it.")
    say(f"The locked artifacts here take {size(found.bytes)}.")
