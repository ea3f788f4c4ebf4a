"""A source's pinned files, and the list of their names in `manifests/inputs/`.

A file's *role* is what it is for, named by the recipe key that gives it, such as `files`, `exclude` or `where[0]`.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from pipeline.project.digest_cache import DigestCache
from pipeline.project.folder import Project
from pipeline.project.matching import Match, Matched, match_sources
from pipeline.recipe.declared import Declared
from pipeline.recipe.globs import AbsentError, Roots, describe_unreadable
from stages.errors import InputError
from stages.files.inputs import InputFile, RemoteFile
from stages.store.manifests import Record
from stages.store.pins import FORMAT, Pin, pin_bytes, to_json
from stages.tokenize.raw.signatures import is_megatron_index

if TYPE_CHECKING:
    from pipeline.project.url_globs import Listed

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
    def of(cls, by_role: dict[str, list[InputFile]], **rest: Any) -> "SourceInputs":
        others = {role: files for role, files in by_role.items() if role not in _OWN_ROLES}
        own: dict[str, Any] = {role: by_role[role] for role in _OWN_ROLES}
        return cls(**own, others=others, **rest)

    @classmethod
    def stand_in(cls, listing: InputList) -> "SourceInputs":
        """Files with a name and a digest, which are enough to make a request or a key, but cannot be read."""
        found = {
            role: [InputFile(file.name, Path(file.name), Pin(file.size, file.sha256), "") for file in files]
            for role, files in listing.by_role.items()
        }
        return cls.of(found, roots=Roots([]), absent=[])


Inputs = dict[str, SourceInputs]  # by source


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
    known: dict[Hashable, SourceInputs] = digests.once("inputs", dict)
    raw = tuple(name for name, source in declared.sources.items() if source.unit == "tokens")  # checked together
    keys = {name: (repr(declared.globs(name)), allow_absent, name in raw and (name, raw)) for name in declared.sources}
    if new := [name for name in declared.sources if keys[name] not in known]:
        matched = match_sources(project, declared, new, digests, allow_absent)
        for name, found in _pin_sources(declared, matched, digests, allow_absent).items():
            if found.unreadable and stored_list(project, found.digest) is None:
                raise InputError(f"Source `{name}`: {describe_unreadable(found.unreadable)}")
            known[keys[name]] = found
    return {name: known[key] for name, key in keys.items()}


def _pin_sources(declared: Declared, matched: dict[str, Matched], digests: DigestCache, allow_absent: bool) -> Inputs:
    """All files are hashed together, so that no core idles beside one large file."""
    paths = [path for source in matched.values() for path in source.paths()]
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

    def inputs_of(name: str, source: Matched) -> SourceInputs:
        by_role = {role: [pin(*file) for file in files.items()] for role, files in source.by_role.items()}
        indexes = {number: file for number, match in source.indexes.items() if is_megatron_index(file := pin(*match))}
        return SourceInputs.of(
            by_role, roots=declared.roots(name), absent=source.absent, unreadable=source.unreadable, indexes=indexes
        )

    return {name: inputs_of(name, source) for name, source in matched.items()}
