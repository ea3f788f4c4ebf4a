"""`manifests/locks/ARM.json`: pins an arm's request, licences, inputs, tokenizer and every stage's manifest."""

import contextlib
from pathlib import Path
from typing import Annotated, Any

import msgspec

from pipeline.artifacts import ArmArtifacts, Place
from pipeline.inputs import Inputs
from pipeline.project import Project
from pipeline.recipe.declared import Declared
from stages.durable import replace_file
from stages.encoders.settings import Vocabulary
from stages.errors import InputError
from stages.manifests import Record
from stages.pins import FORMAT, digest_of, to_json

Hex = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]+\Z")]  # these become paths

# The newest revision of each stage that this release can run. It runs every older one too.
REVISIONS = {"tokens": 1, "windows": 1, "tiers": 1, "epochs": 1, "streams": 1}


class LockedTokenizer(Record, frozen=True, kw_only=True):
    files: dict[str, str]
    canary: str
    vocabulary: Vocabulary


class LockedSource(Record, frozen=True, kw_only=True):
    inputs: Hex  # names its list in `manifests/inputs/`
    counts: dict[str, int]


class LockedStage(Record, frozen=True, kw_only=True):
    stage: str
    source: str | None
    revision: int
    key: Hex
    manifest: str  # SHA-256

    @property
    def place(self) -> Place:
        return self.stage, self.source


class LockedEpoch(Record, frozen=True, kw_only=True):
    sha256: str
    windows: int
    targets: dict[str, int]


class Lock(Record, frozen=True, kw_only=True):
    format: int
    arm: str
    digest: str  # of what decides the rows: no name, path, licence or trainer setting
    request: dict[str, Any]
    tokenizer: LockedTokenizer | None
    sources: dict[str, LockedSource]
    stages: list[LockedStage]
    epochs: list[LockedEpoch]
    sampler_version: int | None = None  # of a stream arm


def _digest(declared: Declared, tokenizer: LockedTokenizer | None, artifacts: ArmArtifacts) -> str:
    arm = declared.arm
    if not declared.is_stream:
        assert tokenizer is not None
        return digest_of({"epochs": artifacts.epochs.pin.sha256, "vocabulary": tokenizer.vocabulary})
    entries = [[artifacts.streams(entry.source).pin.sha256, entry.weight] for entry in arm.mix]
    rule = "aligned" if arm.aligned else arm.sampler_version
    return digest_of({"streams": entries, "context": arm.context, "seed": arm.seed, "rule": rule})


def _counts(declared: Declared, artifacts: ArmArtifacts, source: str) -> dict[str, int]:
    tokens = artifacts.tokens(source).manifest.counts
    counts = {
        name: tokens[name]
        for name in ("documents", "characters", "sequences", "tokens", "largest_id")
        if name in tokens
    }
    return counts | {"windows": 0 if declared.is_stream else artifacts.windows(source).manifest.counts["windows"]}


def _epochs(declared: Declared, artifacts: ArmArtifacts) -> list[LockedEpoch]:
    manifest, epochs = artifacts.epochs.manifest, []
    for number, epoch in enumerate(manifest.epochs):
        targets: dict[str, int] = {}
        for entry, count in zip(declared.arm.mix, epoch.targets, strict=True):
            targets[entry.source] = targets.get(entry.source, 0) + count
        sha256 = manifest.files[f"epoch-{number}.npy"].sha256
        epochs.append(LockedEpoch(sha256=sha256, windows=sum(epoch.windows), targets=targets))
    return epochs


def make_lock(
    declared: Declared, tokenizer: LockedTokenizer | None, input_lists: dict[str, str], artifacts: ArmArtifacts
) -> Lock:
    return Lock(
        format=FORMAT,
        arm=declared.name,
        digest=_digest(declared, tokenizer, artifacts),
        request=declared.request(),
        tokenizer=tokenizer,
        sources={
            name: LockedSource(inputs=input_lists[name], counts=_counts(declared, artifacts, name))
            for name in declared.sources
        },
        stages=[
            LockedStage(
                stage=stage, source=source, revision=built.manifest.revision, key=built.key, manifest=built.pin.sha256
            )
            for (stage, source), built in artifacts.by_place.items()
        ],
        epochs=[] if declared.is_stream else _epochs(declared, artifacts),
        sampler_version=declared.arm.sampler_version if declared.is_stream else None,
    )


class DamagedLockError(InputError):
    """The file is no lock of any release."""


class _Version(msgspec.Struct):
    format: int


def read_lock_file(path: Path) -> Lock:
    data = path.read_bytes()
    try:
        format = msgspec.json.decode(data, type=_Version).format
        if format > FORMAT:
            raise InputError(
                f"{path} is in format {format}, and this release knows format {FORMAT}.\nUpgrade to open it."
            )
        lock = msgspec.json.decode(data, type=Lock)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise DamagedLockError(
            f"{path} is not a valid lock: {error}.\n"
            "Restore it from version control, or write it anew with `pipeline prepare ARM --update`."
        ) from None
    for stage in lock.stages:
        if stage.revision > REVISIONS.get(stage.stage, 0):
            raise InputError(
                f"{path} needs revision {stage.revision} of stage `{stage.stage}`, which is newer than this release.\n"
                "Upgrade to open it."
            )
    return lock


def read_lock(project: Project, arm: str) -> Lock | None:
    path = project.lock_path(arm)
    return read_lock_file(path) if path.exists() else None


def _write_if_changed(path: Path, data: bytes) -> None:
    if not path.is_file() or path.read_bytes() != data:
        replace_file(path, data)


def write_input_lists(project: Project, inputs: Inputs) -> None:
    for source in inputs.values():
        _write_if_changed(project.input_list_path(source.digest), source.stored)


def write_lock(project: Project, lock: Lock, old: Lock | None) -> None:
    """Write it, and remove the lists of inputs that only the lock it replaces still named."""
    _write_if_changed(project.lock_path(lock.arm), to_json(lock))
    stale = {source.inputs for source in old.sources.values()} if old else set()
    with contextlib.suppress(InputError):  # an unreadable lock might name any of them
        for arm in project.locked_arms() if stale else ():
            stale -= {source.inputs for source in read_lock_file(project.lock_path(arm)).sources.values()}
        for digest in stale:
            project.input_list_path(digest).unlink(missing_ok=True)
