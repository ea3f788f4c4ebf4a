"""Running an arm's stages in order: reuse what is there and whole, build the rest, and publish only what matches the
lock. `prepare` runs it on the project's store, and `verify` on an empty one."""

import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar, cast

from pipeline import requests
from pipeline.artifacts import ArmArtifacts, Place, describe
from pipeline.digests import Digests
from pipeline.findings import Finding, LockMismatchError
from pipeline.inputs import Inputs, SourceInputs
from pipeline.lock import Lock, LockedTokenizer, make_lock
from pipeline.observer import Observer
from pipeline.opened import OpenedArm
from pipeline.project import Project
from pipeline.recipe.declared import Declared
from pipeline.resume import FinishedShards
from stages.epochs import EntryInput, MapEpochs
from stages.errors import InputError
from stages.manifests import Manifest, TokensManifest
from stages.stage import Executor, Stage, Work
from stages.store import MANIFEST, Artifact, Store
from stages.streams import JoinStreams
from stages.tiers import FilterTiers
from stages.tokenizer import Tokenizer
from stages.tokens import Tokenize
from stages.windows import IndexWindows

M = TypeVar("M", bound=Manifest)

_PROGRESS_UNITS = {"tokens": "bytes", "tiers": "bytes"}


@dataclass(frozen=True)
class Builder:
    project: Project
    store: Store
    executor: Executor
    digests: Digests
    observer: Observer
    # Artifacts that this builder has made or checked, which later arms take as they are.
    ready: dict[tuple[str, str], Artifact[Any]] = field(default_factory=dict)

    def build(self, declared: Declared, inputs: Inputs, lock: Lock | None) -> tuple[OpenedArm, dict[Place, float]]:
        """The arm, with the lock that it would have, and the seconds of each stage that had to be built."""
        run = _ArmBuild(self, declared, lock)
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

    def all_stages(self, inputs: Inputs) -> OpenedArm:
        declared, artifacts = self.declared, self.artifacts
        tokenizer, locked_tokenizer = self._open_tokenizer()
        for name in declared.sources:
            self._source_stages(name, inputs[name], tokenizer)
        if not declared.is_stream:
            entries = [
                EntryInput(
                    f"`{entry.source}`" + (f" (pool `{entry.pool}`)" if entry.pool else ""),
                    artifacts.windows(entry.source),
                    artifacts.tiers(entry.source),
                    entry.max_passes or declared.arm.max_passes,
                )
                for entry in declared.arm.mix
            ]
            self._ensure(MapEpochs(requests.epochs_request(declared), entries), None)
        lists = {name: source.digest for name, source in inputs.items()}
        return OpenedArm(
            self.builder.project, declared, make_lock(declared, locked_tokenizer, lists, artifacts), artifacts
        )

    def _open_tokenizer(self) -> tuple[Tokenizer | None, LockedTokenizer | None]:
        spec = self.declared.tokenizer_spec(self.builder.project.root)
        if spec is None:
            return None, None
        tokenizer = Tokenizer.open(spec)
        pin = tokenizer.pin
        if self.lock and self.lock.tokenizer and self.lock.tokenizer.canary != pin.canary:
            message = "library changed: the tokenizer is the locked one, but gives other ids for the canary text"
            raise LockMismatchError(self.declared.name, [Finding("library", message, "tokens")])
        return tokenizer, LockedTokenizer(files=pin.files, canary=pin.canary, vocabulary=tokenizer.encoder().vocabulary)

    def _source_stages(self, name: str, inputs: SourceInputs, tokenizer: Tokenizer | None) -> None:
        source, files = self.declared.sources[name], inputs.files + inputs.validation
        raw = source.unit == "tokens"
        tokens = self._tokenize(name, inputs, None if raw else tokenizer)
        if raw and tokenizer and tokens.manifest.counts["largest_id"] >= tokenizer.encoder().vocabulary.size:
            raise InputError(
                f"Source `{name}` holds the id {tokens.manifest.counts['largest_id']:,}, which the tokenizer lacks.\n"
                "Name the tokenizer that made these shards, or none."
            )
        if not self.declared.is_stream:
            self._ensure(IndexWindows(requests.windows_request(source, self.declared.arm.context), tokens), name)
        training, lists = requests.readable(source, inputs.files), requests.readable(source, inputs.exclude)
        tiers = self._ensure(FilterTiers(requests.tiers_request(source, inputs), tokens, training, lists), name)
        if self.declared.is_stream:
            raw_names = [file.name for file in files] if raw else None
            self._ensure(JoinStreams(requests.streams_request(self.declared, name), tokens, tiers, raw_names), name)

    def _tokenize(self, name: str, inputs: SourceInputs, tokenizer: Tokenizer | None) -> Artifact[TokensManifest]:
        files, builder = inputs.files + inputs.validation, self.builder
        request = requests.tokens_request(self.declared.sources[name], inputs, tokenizer.pin if tokenizer else None)
        locked = self._locked_artifact(("tokens", name), self.store)
        finished = FinishedShards(self.store, builder.digests, builder.observer, locked)
        try:
            return self._ensure(Tokenize(request, files, tokenizer, self.store, finished), name)
        except LockMismatchError:
            finished.discard_newer()
            raise

    def _locked_artifact(self, place: Place, store: Store) -> Artifact[Any] | None:
        expected = self.expected.get(place)
        return store.read(expected.stage, expected.key, expected.manifest) if expected else None

    def _ensure(self, stage: Stage[M], source: str | None) -> Artifact[M]:
        place, builder = (stage.NAME, source), self.builder
        sha256 = self.expected[place].manifest if place in self.expected else None
        artifact: Artifact[M] | None = builder.ready.get((stage.NAME, stage.key))
        if artifact is None or sha256 not in (None, artifact.pin.sha256):
            artifact = cast(Artifact[M] | None, self.store.read(stage.NAME, stage.key, sha256))
            # What a rehearsal's store holds was made moments ago, and lacks the bulk files.
            if artifact and not self.store.rehearsal and builder.digests.differing(artifact.files()):
                artifact = None
        if artifact is None or not stage.allows(artifact.manifest):
            started = time.perf_counter()
            artifact = self._run(stage, place, sha256)
            self.seconds[place] = time.perf_counter() - started
        builder.ready[stage.NAME, stage.key] = self.artifacts.by_place[place] = artifact
        return artifact

    def _run(self, stage: Stage[M], place: Place, sha256: str | None) -> Artifact[M]:
        source = place[1]
        label, unit = f"{stage.NAME} {source or self.declared.name}", _PROGRESS_UNITS.get(stage.NAME, "windows")
        with self.store.draft() as draft, self.builder.observer.task(label, unit) as progress:
            try:
                manifest = stage.build(Work(draft, self.builder.executor, progress))
            except InputError as error:
                subject = f"Source `{source}`" if source else f"Arm `{self.declared.name}`"
                raise InputError(f"{subject}: {error}") from None
            artifact = Artifact(self.store.folder(stage.NAME, stage.key), manifest, draft.seal(manifest))
            if sha256 not in (None, artifact.pin.sha256):
                raise LockMismatchError(self.declared.name, [self._rebuilt_differently(place, artifact)])
            self.store.publish(draft, stage.NAME, stage.key)
        if not self.store.rehearsal:
            self.builder.digests.remember(artifact.files())
        return artifact

    def _rebuilt_differently(self, place: Place, rebuilt: Artifact[Any]) -> Finding:
        """Names the first file that differs, where the locked manifest is there to tell."""
        project = self.builder.project
        name = Path(place[0], self.expected[place].key, MANIFEST)
        if locked := self._locked_artifact(place, project.store):
            new = {path.relative_to(self.store.root): pin for path, pin in rebuilt.files().items()}
            old = {path.relative_to(project.store.root): pin for path, pin in locked.files().items()}
            name = next((path for path in old if old[path] != new.get(path)), name)
        file = project.relative(project.store.root / name)
        return Finding("rebuild", f"rebuild differs in {describe(place)}: {file} came out differently", *place, file)
