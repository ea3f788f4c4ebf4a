"""`prepare`: build what is missing or damaged, and check it against the lock.

With nothing to build, it only reads manifests and calls `stat` on each file. It then imports no NumPy and no stage.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from pipeline.build.head_start import preloading, start_workers
from pipeline.build.workspace import exclusive, tidy
from pipeline.executors.pools import Engine, Workers
from pipeline.observer import SILENT, Observer
from pipeline.project.artifacts import Place
from pipeline.project.digest_cache import DigestCache
from pipeline.project.drift import LockMismatchError, check_artifacts, lock_edits, source_changes, unreadable_folders
from pipeline.project.folder import Project
from pipeline.project.inputs import Inputs, find_inputs
from pipeline.project.kept_warnings import KeptWarnings, keep_warnings, read_warnings
from pipeline.project.kind import kind_of
from pipeline.project.lock import DamagedLockError, Lock, read_lock, write_input_list, write_lock
from pipeline.project.locked_arm import LockedArm, open_locked
from pipeline.project.past import old_lock, past_stages, sources_with_same_files
from pipeline.project.sharing import register
from pipeline.recipe.declared import Declared
from pipeline.recipe.globs import AbsentError
from pipeline.recipe.spelling import spelled_as
from stages.errors import InputError, MismatchError, PipelineError
from stages.store.pins import digest_of

if TYPE_CHECKING:
    from pipeline.build.builder import Builder, Built

T = TypeVar("T")


@dataclass(frozen=True)
class Prepared:
    arm: LockedArm
    seconds: dict[Place, float]  # of the stages that were built; the others were reused
    warnings: list[str]
    wrote_lock: bool


class _Preparer:
    def __init__(
        self, project: Project, engine: Engine, observer: Observer, update: bool = False, correct: bool = False
    ) -> None:
        self.project = project
        self.observer = observer
        self.update = update or correct
        self.correct = correct
        self.digests = DigestCache(project.store, observer=observer)
        self.resources = ExitStack()
        self.workers = Workers(engine, project.store, self.resources)
        self._builder: Builder | None = None

    def binding_lock(self, declared: Declared, inputs: Inputs) -> Lock | None:
        """Return the lock that the build must match, if any. Raise if the recipe, tokenizer or inputs have changed."""
        lock = None if self.update else read_lock(self.project, declared.name)
        if lock and (changes := source_changes(self.project, lock, declared, inputs, self.digests)):
            raise LockMismatchError(declared.name, changes)
        if lock is None and (problem := next(unreadable_folders(inputs), None)):
            raise InputError(problem)
        return lock

    def build_as_it_stands(self, builder: "Builder", declared: Declared, inputs: Inputs) -> LockedArm:
        """Build under the lock if the arm still matches it, and otherwise as `prepare --update` would."""
        lock = None
        with suppress(PipelineError):
            lock = self.binding_lock(declared, inputs)
        with suppress(LockMismatchError):
            if lock:
                return builder.build(declared, inputs, lock)[0]
        return self.build_anew(builder, declared, inputs)[0]

    def build_anew(self, builder: "Builder", declared: Declared, inputs: Inputs) -> "Built":
        """Build for a new lock. A source that has not changed keeps the old lock's spelling, and so its keys.

        If that fails, the recipe is taken as written: some errors advise writing out a default, such as `quoting`.
        """
        past = {} if self.correct else past_stages(self.project, declared, inputs, self.digests)
        if old := old_lock(self.project, declared.name):
            spelled = spelled_as(declared, old.request, sources_with_same_files(self.project, old, inputs))
            if digest_of(spelled.request()) != digest_of(declared.request()):
                with suppress(InputError):
                    return builder.build_anew(spelled, inputs, past)
        return builder.build_anew(declared, inputs, past)

    def reuse(self, declared: Declared, lock: Lock) -> LockedArm | None:
        artifacts, findings = check_artifacts(self.project, lock, self.digests)
        if damaged := [finding for finding in findings if finding.kind == "damaged"]:
            self.observer.note(
                f"Repairing {damaged[0].file}" + (f" and {len(damaged) - 1:,} more." if damaged[1:] else ".")
            )
        return None if findings else LockedArm(self.project, declared, lock, artifacts)

    def builder(self) -> "Builder":
        """Return the builder. The first call takes the build lock."""
        if self._builder is None:
            from pipeline.build.builder import Builder

            store = self.project.store
            self.resources.enter_context(exclusive(store, self.observer))
            self._builder = Builder(self.project, store, self.workers, self.digests, self.observer)
        return self._builder

    def prepare(self, declared: Declared, inputs: Inputs, lock: Lock | None) -> Prepared:
        seconds: dict[Place, float] = {}
        audited: list[str] | None = None
        arm = self.reuse(declared, lock) if lock else None
        if arm is None:
            from pipeline.build.audit import audit_warnings

            builder = self.builder()
            lock = lock or self.binding_lock(declared, inputs)  # a build that we waited for may have written it
            arm, seconds = builder.build(declared, inputs, lock) if lock else self.build_anew(builder, declared, inputs)
            audited = audit_warnings(builder, arm, inputs)
            audited += (warning for node in arm.kind.nodes for warning in node.audit(arm.artifacts))
        if lock and (edits := lock_edits(lock, declared, arm.artifacts)):
            raise LockMismatchError(declared.name, edits)
        place = self.project.store, arm.lock.digest, declared.name
        audited = read_warnings(*place).audited if audited is None else audited
        checked = list(kind_of(declared).warnings(arm.artifacts, inputs))
        keep_warnings(*place, KeptWarnings(checked, audited))
        warnings = [*unreadable_folders(inputs), *checked, *audited]
        old = lock
        with suppress(DamagedLockError):  # a newer release's lock raises another error, and is never replaced
            old = lock or read_lock(self.project, declared.name)
        for source in inputs.values():
            self.digests.once(("written", source.digest), partial(write_input_list, self.project, source))
        if lock is None:
            write_lock(self.project, arm.lock)
            register(self.project)
        return Prepared(arm, seconds, warnings, wrote_lock=lock is None and old != arm.lock)


def prepare(
    project: Project,
    names: Sequence[str],
    *,
    update: bool = False,
    correct: bool = False,
    engine: Engine | None = None,
    observer: Observer = SILENT,
    failures: dict[str, PipelineError] | None = None,
) -> list[Prepared]:
    """Prepare the named arms. All are checked against the recipe's rules and their locks before any is built.

    `update` replaces their locks, and `correct` also drops the old rules that a chunk arm would keep. The first bad
    arm raises, unless `failures` is given: then its error is entered there, and the other arms go on.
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
    preparer = _Preparer(project, engine or Engine(), observer, update, correct)
    try:
        with preparer.resources:
            register(project)
            tidy(project.store)
            is_first_build = not project.store.root.exists()
            with preloading(arms.values(), project.root, preparer.update or is_first_build):
                inputs = each(lambda name: find_inputs(project, arms[name], preparer.digests), arms)
                if is_first_build and (first := next(iter(inputs), None)):
                    start_workers(preparer.workers, arms[first], inputs[first], project.root)
            locks = each(lambda name: preparer.binding_lock(arms[name], inputs[name]), inputs)
            return list(each(lambda name: preparer.prepare(arms[name], inputs[name], locks[name]), locks).values())
    finally:
        preparer.digests.save()


def build_unlocked(project: Project, name: str, observer: Observer = SILENT) -> LockedArm:
    """Build the arm from the present recipe and inputs, and write no lock. Without inputs, open the locked arm."""
    from pipeline.build.builder import Builder, UnbuiltError

    declared, preparer = project.recipe.declare(name), _Preparer(project, Engine(), observer)
    try:
        with preparer.resources:
            inputs = find_inputs(project, declared, preparer.digests)
            with suppress(UnbuiltError):  # what is built already needs no build lock, and no right to write
                finder = Builder(project, project.store, None, preparer.digests, observer)
                return replace(preparer.build_as_it_stands(finder, declared, inputs), unsaved_inputs=inputs)
            return replace(preparer.build_as_it_stands(preparer.builder(), declared, inputs), unsaved_inputs=inputs)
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
