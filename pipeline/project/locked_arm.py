"""An arm whose artifacts are known to match its lock. It takes the recipe, the lock and the artifacts, and no input."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from pipeline.observer import SILENT, Observer
from pipeline.project.artifacts import ArmArtifacts
from pipeline.project.digest_cache import DigestCache
from pipeline.project.drift import LockMismatchError, check_artifacts, lock_edits, recipe_changes, tokenizer_changes
from pipeline.project.folder import Project
from pipeline.project.inputs import read_input_list
from pipeline.project.kind import ArmKind, kind_of
from pipeline.project.late_checks import without_shards
from pipeline.project.lock import Lock, read_lock
from pipeline.project.sharing import register
from pipeline.recipe.declared import Declared
from stages.errors import InputError

if TYPE_CHECKING:
    from stages.tokenize.encoders.base import Encoder


@dataclass(frozen=True)
class LockedArm:
    project: Project
    declared: Declared
    lock: Lock
    artifacts: ArmArtifacts

    @cached_property
    def kind(self) -> ArmKind:
        return kind_of(self.declared)

    def input_names(self, source: str) -> list[str]:
        """The names of a source's files. A manifest knows a file by its index in this list."""
        digest = self.lock.sources[source].inputs
        listing = read_input_list(self.project, digest)
        if listing is None:
            raise InputError(
                f"{self.project.relative(self.project.input_list_path(digest))} is missing or damaged.\n"
                f"Restore it from version control, or run `pipeline prepare {self.declared.name}` where the inputs are."
            )
        roots = self.declared.roots(source)
        return [roots.reveal(file.name) for file in (*listing.files, *listing.validation)]

    def encoder(self) -> "Encoder | None":
        """The locked tokenizer, or None for an arm of raw tokens that has none."""
        from stages.tokenize.tokenizer import Tokenizer

        spec = self.declared.tokenizer_spec(self.project.root, self.lock.tokenizer_roles)
        if spec is None:
            return None
        if changes := tokenizer_changes(self.project, self.lock, self.declared, DigestCache(self.project.store)):
            raise LockMismatchError(self.declared.name, changes)
        return Tokenizer.open(spec).encoder()


def require_lock(project: Project, arm: str) -> Lock:
    lock = read_lock(project, arm)
    if lock is None:
        raise InputError(f"Arm `{arm}` has no lock yet.\nRun `pipeline prepare {arm}`.")
    return lock


def open_locked(project: Project, name: str, observer: Observer = SILENT, *, for_rows: bool = False) -> LockedArm:
    """With `for_rows`, the caller reads shards only through the arm's rows, which may then check them late."""
    declared = project.recipe.declare(name)
    lock = require_lock(project, name)
    if changes := recipe_changes(lock, declared):
        raise LockMismatchError(name, changes)
    register(project)
    if for_rows and kind_of(declared).CHECKS_SHARDS_LATE:
        found = without_shards(project, lock)
        if found and not lock_edits(lock, declared, found):  # or else the full check says what is wrong
            return LockedArm(project, declared, lock, found)
    digests = DigestCache(project.store, observer=observer)
    artifacts, findings = check_artifacts(project, lock, digests)
    digests.save()
    if findings and all(finding.kind == "absent" for finding in findings):
        raise InputError(
            f"Arm `{name}` is not built here.\nRun `pipeline prepare {name}`, or `pipeline pull URL {name}`."
        )
    if findings := findings or lock_edits(lock, declared, artifacts):
        raise LockMismatchError(name, findings)
    return LockedArm(project, declared, lock, artifacts)
