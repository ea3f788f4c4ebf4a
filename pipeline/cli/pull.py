from pipeline.cli.options import ArmNames, AsJson, Root, named_arms, open_project
from pipeline.cli.output import print_json
from pipeline.cli.progress import Display
from pipeline.cli.push import Transfers, Url, render


def pull(
    url: Url, arms: ArmNames = None, workers: Transfers = None, root: Root = None, as_json: AsJson = False
) -> None:
    """Download missing or damaged artifacts, and check every byte against the lock. No ARM: all that have locks."""
    from pipeline.transfer.pull import pull

    project = open_project(root)
    moved = pull(project, url, named_arms(project, arms), workers=workers, observer=Display())
    print_json(moved) if as_json else render(moved, "Pulled", "from", "here")
