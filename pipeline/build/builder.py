"""Runs an arm's stages in order. It reuses undamaged artifacts, builds the rest, and publishes only what matches the
lock. `prepare` runs it on the project's store, and `verify` on an empty scratch store."""

import time
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

from pipeline.build.engines import build_node, library_note
from pipeline.build.shard_reuse import FinishedShards
from pipeline.build.workers import Workers
from pipeline.observer import Observer
from pipeline.project.artifacts import ArmArtifacts, Place, describe
from pipeline.project.digest_cache import DigestCache
from pipeline.project.drift import Finding, LockMismatchError, wrong_key
from pipeline.project.folder import Project
from pipeline.project.graph.node import Node, Supplies
from pipeline.project.graph.revisions import revision_for
from pipeline.project.inputs import Inputs
from pipeline.project.kind import kind_of
from pipeline.project.lock import Lock, LockedTokenizer
from pipeline.project.locked_arm import LockedArm
from pipeline.recipe.declared import Declared
from pipeline.recipe.spelling import spelled_as
from stages.errors import InputError
from stages.stage import STAGES, Executor, Stage, Work
from stages.store.artifacts import Store
from stages.store.manifests import Manifest
from stages.store.views import MANIFEST, Artifact, view_of
from stages.tokenize.tokenizer import Tokenizer

M = TypeVar("M", bound=Manifest)


class UnbuiltError(Exception):
    """A stage is not in the store, and the builder has no workers."""


@dataclass(frozen=True)
class Builder:
    project: Project
    store: Store
    workers: Workers | None  # None to build nothing: a stage that is not in the store raises `UnbuiltError`
    digests: DigestCache
    observer: Observer
    # By stage and key, the artifacts that this builder has made or checked. Later arms need not check them again.
    ready: dict[tuple[str, str], Artifact[Any]] = field(default_factory=dict)
    failed: dict[tuple[str | None, str], InputError] = field(default_factory=dict)  # so that no arm tries it again

    def build(self, declared: Declared, inputs: Inputs, lock: Lock | None) -> tuple[LockedArm, dict[Place, float]]:
        """The arm, with the lock that it would have, and the seconds of each stage that had to be built.

        A stage runs the revision that `lock` gives it, and otherwise the corrected rule.
        """
        run = _ArmBuild(self, spelled_as(declared, lock.request) if lock else declared, lock)
        return run.all_stages(inputs), run.seconds


class _ArmBuild:
    def __init__(self, builder: Builder, declared: Declared, lock: Lock | None) -> None:
        self.builder = builder
        self.store = builder.store
        self.declared = declared
        self.lock = lock
        self.expected = {stage.place: stage for stage in lock.stages} if lock else {}
        self.artifacts = ArmArtifacts()
        self.seconds: dict[Place, float] = {}

    def all_stages(self, inputs: Inputs) -> LockedArm:
        revisions = self.lock.revisions if self.lock else {}
        builder, kind = self.builder, kind_of(self.declared)
        tokenizer, locked_tokenizer = self._open_tokenizer()
        for node in kind.nodes:
            expected = self._locked_artifact(node.place, self.store)
            finished = FinishedShards(self.store, builder.digests, builder.observer, expected)
            supplies = Supplies(inputs, tokenizer, self.artifacts, self.store, finished, node.place in revisions)
            revision = revisions.get(node.place) or revision_for(node, inputs)
            build_node(node, supplies, revision, finished, partial(self._ensure, node=node, inputs=inputs))
            node.check(supplies)
        lock = kind.lock(locked_tokenizer, {name: source.digest for name, source in inputs.items()}, self.artifacts)
        return LockedArm(builder.project, self.declared, lock, self.artifacts)

    def _open_tokenizer(self) -> tuple[Tokenizer | None, LockedTokenizer | None]:
        spec = self.declared.tokenizer_spec(self.builder.project.root, self.lock.tokenizer_roles if self.lock else None)
        if spec is None:
            return None, None
        tokenizer = Tokenizer.open(spec)
        pin = tokenizer.pin
        if self.lock and self.lock.tokenizer and self.lock.tokenizer.canary != pin.canary:
            message = "library changed: the tokenizer is the locked one, but gives other ids for the canary text"
            raise LockMismatchError(self.declared.name, [Finding("library", message, "tokens")])
        if use := tokenizer.encoder().library_use():
            self.builder.observer.note(library_note(self.declared.arm.tokenizer, use))
        return tokenizer, LockedTokenizer(files=pin.files, canary=pin.canary, vocabulary=tokenizer.encoder().vocabulary)

    def _locked_artifact(self, place: Place, store: Store) -> Artifact[Any] | None:
        expected = self.expected.get(place)
        return store.read(expected.stage, expected.key, expected.manifest) if expected else None

    def _ensure(self, stage: Stage[M], node: Node, inputs: Inputs) -> None:
        builder, place = self.builder, node.place
        sha256 = self.expected[place].manifest if place in self.expected else None
        if sha256 and self.expected[place].key != stage.key:
            raise LockMismatchError(self.declared.name, [wrong_key(place)])
        artifact: Artifact[M] | None = builder.ready.get((stage.NAME, stage.key))
        if artifact is None or sha256 not in (None, artifact.pin.sha256):
            artifact = cast(Artifact[M] | None, self.store.read(stage.NAME, stage.key, sha256))
            # A scratch store's artifacts were made moments ago and lack their bulk files, so they are not hashed.
            if artifact and not self.store.rehearsal and builder.digests.differing(artifact.files()):
                artifact = None
        if artifact is None or not stage.allows(artifact.manifest):
            if builder.workers is None:
                raise UnbuiltError
            executor = builder.workers.for_stage(self._input_bytes(node, inputs), stage.wants_processes)
            started = time.perf_counter()
            artifact = self._run(stage, place, sha256, executor)
            self.seconds[place] = time.perf_counter() - started
        builder.ready[stage.NAME, stage.key] = self.artifacts.by_place[place] = artifact

    def _input_bytes(self, node: Node, inputs: Inputs) -> int:
        """Of the input files and the artifacts that the node reads."""
        pins = [pin for earlier in node.reads() for pin in self.artifacts.by_place[earlier.place].files().values()]
        return sum(pin.size for pin in pins) + sum(file.pin.size for file in node.files(inputs))

    def _run(self, stage: Stage[M], place: Place, sha256: str | None, executor: Executor) -> Artifact[M]:
        source = place[1]
        label, unit = f"{stage.NAME} {source or self.declared.name}", STAGES[stage.NAME]
        with self.store.draft() as draft, self.builder.observer.task(label, unit) as progress:
            try:
                if source and (earlier := self.builder.failed.get((source, stage.key))):
                    raise earlier
                manifest = stage.build(Work(draft, executor, progress))
            except InputError as error:
                self.builder.failed[source, stage.key] = error
                subject = f"Source `{source}`" if source else f"Arm `{self.declared.name}`"
                raise InputError(f"{subject}: {error}") from None
            artifact = view_of(self.store.folder(stage.NAME, stage.key), manifest, draft.seal(manifest))
            if sha256 not in (None, artifact.pin.sha256):
                raise LockMismatchError(self.declared.name, [self._rebuilt_differently(place, artifact)])
            self.store.publish(draft, stage.NAME, stage.key)
        if not self.store.rehearsal:
            self.builder.digests.remember(artifact.files())
        return artifact

    def _rebuilt_differently(self, place: Place, rebuilt: Artifact[Any]) -> Finding:
        """Names the first file that differs. Without the locked manifest, it can only name the manifest."""
        project = self.builder.project
        name = Path(place[0], self.expected[place].key, MANIFEST)
        if locked := self._locked_artifact(place, project.store):
            new = {path.relative_to(self.store.root): pin for path, pin in rebuilt.files().items()}
            old = {path.relative_to(project.store.root): pin for path, pin in locked.files().items()}
            name = next((path for path in old if old[path] != new.get(path)), name)
        file = project.relative(project.store.root / name)
        return Finding("rebuild", f"rebuild differs in {describe(place)}: {file} came out differently", *place, file)
