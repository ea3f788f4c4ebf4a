"""One side of a `diff`: a lock, with its input lists and artifacts where those can be found."""

from dataclasses import dataclass
from pathlib import Path

import msgspec

from pipeline.data.arm import Arm
from pipeline.data.open import load_arm
from pipeline.data.stream import StreamArm
from pipeline.digests import Digests
from pipeline.findings import check_artifacts, lock_edits, recipe_changes
from pipeline.inputs import InputList, read_input_list
from pipeline.lock import Lock, read_lock_file
from pipeline.observer import Observer
from pipeline.opened import OpenedArm, require_lock
from pipeline.project import RECIPE, Project
from pipeline.recipe.declared import Declared
from pipeline.recipe.schema import ArmSettings, Source, TokenizerSettings
from stages.errors import InputError


class _Request(msgspec.Struct):
    arm: ArmSettings
    sources: dict[str, Source]
    tokenizer: TokenizerSettings | None = None


@dataclass(frozen=True)
class Side:
    name: str  # as it was given
    lock: Lock
    declared: Declared  # as the lock has it, whatever the recipe now says
    projects: list[Project]  # where to look for what the lock pins

    def input_list(self, source: str) -> InputList | None:
        lists = (read_input_list(project, self.lock.sources[source].inputs) for project in self.projects)
        return next(filter(None, lists), None)

    def load(self, observer: Observer) -> Arm | StreamArm | None:
        """None unless all its artifacts are here and whole."""
        for project in self.projects:
            digests = Digests(project.store, observer=observer)
            artifacts, findings = check_artifacts(project, self.lock, digests)
            digests.save()
            if findings:
                continue
            if edits := lock_edits(self.lock, self.declared, artifacts):
                raise InputError(f"{self.name}: {edits[0].message}.\nRestore the lock from version control.")
            return load_arm(OpenedArm(project, self.declared, self.lock, artifacts))
        return None


def _declared(name: str, lock: Lock) -> Declared:
    try:
        request = msgspec.convert(lock.request, _Request)
        sources = {source: request.sources[source] for source in request.arm.source_names}
        if sources.keys() != lock.sources.keys():
            raise ValueError("its sources do not fit its request")
    except (ValueError, KeyError, msgspec.ValidationError) as error:
        raise InputError(f"{name} is not a valid lock: {error}.\nRestore it from version control.") from None
    return Declared(lock.arm, request.arm, sources, request.tokenizer, {})


def open_side(name: str, project: Project | None, observer: Observer) -> Side:
    """An arm of the project stands for its lock. A lock file in another project is looked up there too."""
    path, projects = Path(name), [project] if project else []
    if project and name in project.recipe.arms:
        lock = require_lock(project, name)
        if recipe_changes(lock, project.recipe.declare(name)):
            observer.warn(f"The recipe of `{name}` has moved away from its lock. It is the lock that is compared.")
    elif path.exists() and not path.is_dir():
        lock = read_lock_file(path)
        projects += [Project(home) for home in path.absolute().parents[2:3] if (home / RECIPE).is_file()]
    elif project and (project.root / path).is_file():
        lock = read_lock_file(project.root / path)
    else:
        if project and "/" not in name and path.suffix != ".json":
            project.recipe.declare(name)  # raises, with the nearest name
        raise InputError(f"There is no file {name}.\nGive a lock file, or an arm's name from inside its project.")
    return Side(name, lock, _declared(name, lock), projects)
