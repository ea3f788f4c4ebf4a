"""`prepare`: build what is missing or damaged, and check it against the lock.

With nothing to build, it only reads manifests and calls `stat` on each file. It then imports no NumPy and no stage.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from pipeline.build.exclusive import exclusive, tidy
from pipeline.build.preload import preloading
from pipeline.build.workers import Workers
from pipeline.executors.pools import Engine
from pipeline.observer import SILENT, Observer
from pipeline.project.artifacts import Place
from pipeline.project.digest_cache import DigestCache
from pipeline.project.drift import LockMismatchError, check_artifacts, lock_edits, source_changes, unreadable_folders
from pipeline.project.folder import Project
from pipeline.project.inputs import Inputs, find_inputs
from pipeline.project.kind import kind_of
from pipeline.project.lock import DamagedLockError, Lock, read_lock, write_input_list, write_lock
from pipeline.project.locked_arm import LockedArm, open_locked
from pipeline.project.sharing import register
from pipeline.recipe.declared import Declared
from pipeline.recipe.globs import AbsentError
from pipeline.recipe.spelling import spelled_as
from stages.errors import InputError, MismatchError, PipelineError
from stages.store.pins import digest_of

if TYPE_CHECKING:
    from pipeline.build.builder import Builder

T = TypeVar("T")


@dataclass(frozen=True)
class Prepared:
    arm: LockedArm
    seconds: dict[Place, float]  # of the stages that were built; the others were reused
    warnings: list[str]
    wrote_lock: bool = False


class _Preparer:
    def __init__(self, project: Project, engine: Engine, observer: Observer, update: bool) -> None:
        self.project = project
        self.engine = engine
        self.observer = observer
        self.update = update
        self.digests = DigestCache(project.store, observer=observer)
        self.resources = ExitStack()
        self._builder: Builder | None = None

    def binding_lock(self, declared: Declared, inputs: Inputs) -> Lock | None:
        """The lock that the build must match. Raises if the recipe, tokenizer or inputs have changed since."""
        lock = None if self.update else read_lock(self.project, declared.name)
        if lock and (changes := source_changes(self.project, lock, declared, inputs, self.digests)):
            raise LockMismatchError(declared.name, changes)
        if lock is None and (problem := next(unreadable_folders(inputs), None)):
            raise InputError(problem)
        return lock

    def build_as_it_stands(self, builder: "Builder", declared: Declared, inputs: Inputs) -> LockedArm:
        """Builds under the lock if the arm still matches it, and otherwise as `prepare --update` would."""
        lock = None
        with suppress(PipelineError):
            lock = self.binding_lock(declared, inputs)
        with suppress(LockMismatchError):
            if lock:
                return builder.build(declared, inputs, lock)[0]
        return self.build_anew(builder, declared, inputs)[0]

    def build_anew(
        self, builder: "Builder", declared: Declared, inputs: Inputs
    ) -> tuple[LockedArm, dict[Place, float]]:
        """Builds under no lock. A source that has not changed keeps the old lock's spelling, and so its keys.

        If that fails, the recipe is taken as written: some errors advise writing out a default, such as `quoting`.
        """
        with suppress(InputError):
            if old := read_lock(self.project, declared.name):
                same = [name for name, it in old.sources.items() if name in inputs and inputs[name].digest == it.inputs]
                spelled = spelled_as(declared, old.request, same)
                if digest_of(spelled.request()) != digest_of(declared.request()):
                    return builder.build(spelled, inputs, None)
        return builder.build(declared, inputs, None)

    def reuse(self, declared: Declared, lock: Lock) -> LockedArm | None:
        artifacts, findings = check_artifacts(self.project, lock, self.digests)
        if damaged := [finding for finding in findings if finding.kind == "damaged"]:
            self.observer.note(
                f"Repairing {damaged[0].file}" + (f" and {len(damaged) - 1:,} more." if damaged[1:] else ".")
            )
        return None if findings else LockedArm(self.project, declared, lock, artifacts)

    def builder(self) -> "Builder":
        """Takes the build lock, the first time that there is something to build."""
        if self._builder is None:
            from pipeline.build.builder import Builder

            store = self.project.store
            self.resources.enter_context(exclusive(store, self.observer))
            workers = Workers(self.engine, store, self.resources)
            self._builder = Builder(self.project, store, workers, self.digests, self.observer)
        return self._builder

    def prepare(self, declared: Declared, inputs: Inputs, lock: Lock | None) -> Prepared:
        seconds: dict[Place, float] = {}
        audited: list[str] = []
        arm = self.reuse(declared, lock) if lock else None
        if arm is None:
            from pipeline.build.audit import audit_warnings

            builder = self.builder()
            lock = lock or self.binding_lock(declared, inputs)  # a build that we waited for may have written it
            arm, seconds = builder.build(declared, inputs, lock) if lock else self.build_anew(builder, declared, inputs)
            audited = audit_warnings(builder, arm, inputs)
        if lock and (edits := lock_edits(lock, declared, arm.artifacts)):
            raise LockMismatchError(declared.name, edits)
        prepared = Prepared(
            arm, seconds, [*unreadable_folders(inputs), *kind_of(declared).warnings(arm.artifacts, inputs), *audited]
        )
        old = lock or self._replaced_lock(declared.name)
        for source in inputs.values():
            self.digests.once(("written", source.digest), partial(write_input_list, self.project, source))
        if lock is None:
            write_lock(self.project, arm.lock)
            register(self.project)
        return replace(prepared, wrote_lock=lock is None and old != arm.lock)

    def _replaced_lock(self, arm: str) -> Lock | None:
        try:
            return read_lock(self.project, arm)
        except DamagedLockError:
            return None


def prepare(
    project: Project,
    names: Sequence[str],
    *,
    update: bool = False,
    engine: Engine | None = None,
    observer: Observer = SILENT,
    failures: dict[str, PipelineError] | None = None,
) -> list[Prepared]:
    """Every arm is checked against the recipe's rules and its lock before any is built.

    The first bad arm raises. Given `failures`, its error is entered there instead, and the other arms go on.
    """

    def each(step: Callable[[str], T], arms: Iterable[str]) -> dict[str, T]:
        results = {}
        for name in arms:
            try:
                results[name] = step(name)
            except (InputError, MismatchError) as error:
                if failures is None:
                    raise
                failures[name] = error
        return results

    arms = each(project.recipe.declare, dict.fromkeys(names))
    preparer = _Preparer(project, engine or Engine(), observer, update)
    try:
        with preparer.resources:
            register(project)
            tidy(project.store)
            with preloading(arms.values(), project.root, update or not project.store.root.exists()):
                inputs = each(lambda name: find_inputs(project, arms[name], preparer.digests), arms)
            locks = each(lambda name: preparer.binding_lock(arms[name], inputs[name]), inputs)
            return list(each(lambda name: preparer.prepare(arms[name], inputs[name], locks[name]), locks).values())
    finally:
        preparer.digests.save()


def build_unlocked(project: Project, name: str, observer: Observer = SILENT) -> LockedArm:
    """Build the arm from the present recipe and inputs, and write no lock. Without inputs, open the locked arm."""
    from pipeline.build.builder import Builder, UnbuiltError

    declared, preparer = project.recipe.declare(name), _Preparer(project, Engine(), observer, update=False)
    try:
        with preparer.resources:
            inputs = find_inputs(project, declared, preparer.digests)
            with suppress(UnbuiltError):  # what is built already needs no build lock, and no right to write
                finder = Builder(project, project.store, None, preparer.digests, observer)
                return preparer.build_as_it_stands(finder, declared, inputs)
            return preparer.build_as_it_stands(preparer.builder(), declared, inputs)
    except AbsentError as absent:
        try:
            return open_locked(project, name, observer)
        except PipelineError:
            raise absent from None
    finally:
        preparer.digests.save()


def prepare_for_use(project: Project, name: str, observer: Observer = SILENT) -> LockedArm:
    """Prepare the arm. If its inputs are not on this machine, artifacts that match the lock are enough."""
    try:
        return prepare(project, [name], observer=observer)[0].arm
    except AbsentError as absent:
        try:
            return open_locked(project, name, observer)
        except LockMismatchError:
            raise
        except PipelineError:
            raise absent from None
