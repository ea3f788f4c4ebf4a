"""A source's files: finding them, pinning them, and the list of their names in `manifests/inputs/`."""

import contextlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import msgspec

from pipeline.project.digest_cache import DigestCache
from pipeline.project.folder import Project
from pipeline.recipe.declared import Declared
from pipeline.recipe.globs import AbsentError, Roots, describe_unreadable, expand, match
from pipeline.recipe.schema import Source
from stages.errors import InputError
from stages.files.inputs import InputFile, RemoteFile
from stages.files.urls import is_url, without_credentials
from stages.store.manifests import Record
from stages.store.pins import FORMAT, Pin, pin_bytes, to_json
from stages.tokenize.raw.signatures import is_megatron_index

if TYPE_CHECKING:
    from pipeline.project.url_globs import Listed

Match: TypeAlias = "Path | Listed"
_OWN_ROLES = ("files", "validation", "exclude", "withdraw")  # those with a field of their own in a list


class ListedFile(Record, frozen=True, kw_only=True):
    name: str
    size: int
    sha256: str


class InputList(Record, frozen=True, kw_only=True):
    """A source's files, as `manifests/inputs/` stores them. They are numbered through `files`, then `validation`."""

    format: int
    files: list[ListedFile]
    validation: list[ListedFile] = []
    exclude: list[ListedFile] = []
    withdraw: list[ListedFile] = []
    others: dict[str, list[ListedFile]] = {}  # benchmarks, attributes and lists of values, as `Source.globs` names them

    @property
    def by_role(self) -> dict[str, list[ListedFile]]:
        return {role: getattr(self, role) for role in _OWN_ROLES} | self.others

    def beside(self, other: "InputList") -> list[tuple[list[ListedFile], list[ListedFile]]]:
        """For each role, its files in this list and in the other."""
        ours, theirs = self.by_role, other.by_role
        return [(ours.get(role, []), theirs.get(role, [])) for role in ours | theirs]


def list_digest(data: bytes) -> str:
    return pin_bytes(data).sha256


def stored_list(project: Project, digest: str) -> bytes | None:
    """None if it is missing or damaged. Line ends that git has converted are no damage."""
    path = project.input_list_path(digest)
    data = path.read_bytes().replace(b"\r\n", b"\n") if path.is_file() else b""
    return data if list_digest(data) == digest else None


def read_input_list(project: Project, digest: str) -> InputList | None:
    """The stored list with this digest, or None if it is missing or damaged."""
    data = stored_list(project, digest)
    return None if data is None else msgspec.json.decode(data, type=InputList)


@dataclass(frozen=True)
class SourceInputs:
    files: list[InputFile]
    validation: list[InputFile]
    exclude: list[InputFile]
    roots: Roots
    absent: list[str]  # globs that match nothing here, where that is allowed
    others: dict[str, list[InputFile]] = field(default_factory=dict)  # as in `InputList`
    indexes: dict[int, InputFile] = field(default_factory=dict)  # Megatron's, by the number of their `.bin`
    unreadable: list[str] = field(default_factory=list)  # folders that a glob reaches and a lock was made without
    withdraw: list[InputFile] = field(default_factory=list)  # the arm's, if this is its first source

    @cached_property
    def listing(self) -> InputList:
        def listed(files: list[InputFile]) -> list[ListedFile]:
            return [ListedFile(name=self.roots.hide(f.name), size=f.pin.size, sha256=f.pin.sha256) for f in files]

        return InputList(
            format=FORMAT,
            files=listed(self.files),
            validation=listed(self.validation),
            exclude=listed(self.exclude),
            withdraw=listed(self.withdraw),
            others={role: listed(files) for role, files in self.others.items()},
        )

    @cached_property
    def stored(self) -> bytes:
        return to_json(self.listing)

    @cached_property
    def digest(self) -> str:
        return list_digest(self.stored)

    @classmethod
    def stand_in(cls, listing: InputList) -> "SourceInputs":
        """Files with a name and a digest, which are enough to make a request or a key, but cannot be read."""
        found = {
            role: [InputFile(file.name, Path(file.name), Pin(file.size, file.sha256), "") for file in files]
            for role, files in listing.by_role.items()
        }
        own: dict[str, Any] = {role: found.pop(role) for role in _OWN_ROLES}
        return cls(**own, roots=Roots([]), absent=[], others=found)


Inputs = dict[str, SourceInputs]  # by source


def _match(pattern: str, project: Project, digests: DigestCache) -> Mapping[str, Match]:
    if not is_url(expand(pattern)):
        digests.unreadable[pattern] = []
        return match(pattern, project.root, digests.unreadable[pattern])
    from pipeline.project.url_globs import match_url

    if pattern not in digests.listings:
        try:
            digests.listings[pattern] = match_url(pattern)
        except AbsentError as error:
            digests.listings[pattern] = error
    listing = digests.listings[pattern]
    if isinstance(listing, InputError):
        raise listing
    return listing


def _match_source(
    project: Project, declared: Declared, name: str, digests: DigestCache, raw_seen: set[str], absent: list[str] | None
) -> dict[str, dict[str, Match]]:
    """Files by name, under the key whose globs give them. A glob with no match is an error, or goes into `absent`."""
    source = declared.sources[name]
    matched: dict[str, dict[str, Match]] = {key: {} for key in declared.globs(name)}
    seen: dict[str, set[str]] = {key: set() for key in declared.globs(name)}
    for key, globs in declared.globs(name).items():
        for pattern in globs:
            try:
                files = _match(pattern, project, digests)
            except AbsentError as error:
                if absent is None:
                    raise AbsentError(f"Source `{name}`: {error}") from None
                absent.append(without_credentials(pattern))
                continue
            for file, path in files.items():
                place = os.path.abspath(path) if isinstance(path, Path) else path.place
                if key == "validation" and place in seen["files"]:
                    raise InputError(
                        f"Source `{name}`: {file} is matched by both `files` and `validation`.\n"
                        "Narrow `files`, or it would be trained on."
                    )
                if source.unit == "tokens":
                    if place in raw_seen:
                        raise InputError(
                            f"Source `{name}`: the shard {file} is matched twice, which would double its weight.\n"
                            "Narrow the globs so that they do not overlap."
                        )
                    raw_seen.add(place)
                if place not in seen[key]:
                    if file in matched[key]:
                        raise InputError(
                            f"Source `{name}`: two URLs are both {file} without their queries, which no lock keeps.\n"
                            "Put each URL into a variable of its own, and name that."
                        )
                    seen[key].add(place)
                    matched[key][file] = path
    return matched


def _match_indexes(
    project: Project, source: Source, matched: dict[str, dict[str, Match]], digests: DigestCache
) -> dict[int, tuple[str, Match]]:
    """The `.idx` beside each `.bin` of raw tokens, by the number of that input. A glob need not match it."""
    if source.unit != "tokens":
        return {}
    inputs = matched["files"] | matched["validation"]
    beside = dict(inputs)
    for pattern in source.files + source.validation_globs:
        if pattern.endswith(".bin"):
            with contextlib.suppress(AbsentError):
                beside.update(_match(pattern.removesuffix("bin") + "idx", project, digests))
    names = {number: name.removesuffix("bin") + "idx" for number, name in enumerate(inputs) if name.endswith(".bin")}
    return {number: (name, beside[name]) for number, name in names.items() if name in beside}


def _pin_objects(objects: list["Listed"], digests: DigestCache, allow_absent: bool) -> dict["Listed", Pin]:
    from stages.files.remote import RemoteError

    try:
        return digests.of_objects(objects, "hashing remote inputs")
    except RemoteError as error:
        if allow_absent:
            raise
        raise AbsentError(str(error)) from None  # so that artifacts which match the lock will do


def find_inputs(project: Project, declared: Declared, digests: DigestCache, *, allow_absent: bool = False) -> Inputs:
    """Sources with the same globs are matched and pinned once in a command."""
    raw = tuple(name for name, source in declared.sources.items() if source.unit == "tokens")  # checked together
    keys = {name: (repr(declared.globs(name)), allow_absent, name in raw and (name, raw)) for name in declared.sources}
    if new := {name: source for name, source in declared.sources.items() if keys[name] not in digests.answers}:
        for name, found in _find_inputs(project, replace(declared, sources=new), digests, allow_absent).items():
            if found.unreadable and stored_list(project, found.digest) is None:
                raise InputError(f"Source `{name}`: {describe_unreadable(found.unreadable)}")
            digests.answers[keys[name]] = found
    return {name: digests.answers[key] for name, key in keys.items()}


def _find_inputs(project: Project, declared: Declared, digests: DigestCache, allow_absent: bool) -> Inputs:
    raw_seen: set[str] = set()
    absent: dict[str, list[str]] = {name: [] for name in declared.sources}
    matched = {
        name: _match_source(project, declared, name, digests, raw_seen, absent[name] if allow_absent else None)
        for name in declared.sources
    }
    paths = [path for source in matched.values() for files in source.values() for path in files.values()]
    indexes = {name: _match_indexes(project, declared.sources[name], matched[name], digests) for name in matched}
    paths += [path for source in indexes.values() for _, path in source.values()]
    pinned = digests.of((path for path in paths if isinstance(path, Path)), "hashing inputs")
    objects = [path for path in paths if not isinstance(path, Path)]
    pinned_objects = _pin_objects(objects, digests, allow_absent) if objects else {}

    def pin(name: str, path: Match) -> InputFile:
        if not isinstance(path, Path):
            return RemoteFile(name, Path(name), pinned_objects[path], path.stamp, path.remote)
        if path not in pinned:
            raise InputError(f"{name} went missing while the inputs were being hashed.\nRun the command again.")
        stamp, content = pinned[path]
        return InputFile(name, path, content, stamp)

    def inputs_of(name: str) -> SourceInputs:
        found = {role: [pin(*file) for file in files.items()] for role, files in matched[name].items()}
        own: dict[str, Any] = {role: found.pop(role) for role in _OWN_ROLES}
        megatron = {number: file for number, match in indexes[name].items() if is_megatron_index(file := pin(*match))}
        patterns = (pattern for globs in declared.globs(name).values() for pattern in globs)
        own["unreadable"] = [cause for pattern in patterns for cause in digests.unreadable.get(pattern, ())]
        return SourceInputs(**own, roots=declared.roots(name), absent=absent[name], others=found, indexes=megatron)

    return {name: inputs_of(name) for name in matched}
