"""From the globs of an arm's sources to their files and objects, none of which is read here."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from pipeline.project.digest_cache import DigestCache
from pipeline.project.folder import Project
from pipeline.recipe.declared import Declared
from pipeline.recipe.globs import AbsentError, expand, match
from stages.errors import InputError
from stages.files.urls import is_url, without_credentials

if TYPE_CHECKING:
    from pipeline.project.url_globs import Listed

Match: TypeAlias = "Path | Listed"


@dataclass
class Matched:
    """What the globs of one source give. The last three fields become those of `SourceInputs`."""

    by_role: dict[str, dict[str, Match]] = field(default_factory=dict)  # and then by name
    indexes: dict[int, tuple[str, Match]] = field(default_factory=dict)
    absent: list[str] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)

    def paths(self) -> Iterator[Match]:
        yield from (path for files in self.by_role.values() for path in files.values())
        yield from (path for _, path in self.indexes.values())


def _list_url(pattern: str) -> dict[str, "Listed"] | AbsentError:
    """An error is returned, so that a command with many arms asks a store that is away only once."""
    from pipeline.project.url_globs import match_url

    try:
        return match_url(pattern)
    except AbsentError as error:
        return error


@dataclass
class _Matcher:
    project: Project
    declared: Declared
    digests: DigestCache
    allow_absent: bool
    raw_seen: set[str] = field(default_factory=set)  # the files of all sources of raw tokens so far

    def _glob(self, pattern: str, unreadable: list[str]) -> Mapping[str, Match]:
        if not is_url(expand(pattern)):
            return match(pattern, self.project.root, unreadable)
        listing = self.digests.once(("listing", pattern), partial(_list_url, pattern))
        if isinstance(listing, AbsentError):
            raise listing
        return listing

    def _files(self, name: str, globs: list[str], matched: Matched) -> Iterator[tuple[str, Match]]:
        for pattern in globs:
            try:
                yield from self._glob(pattern, matched.unreadable).items()
            except AbsentError as error:
                if not self.allow_absent:
                    raise AbsentError(f"Source `{name}`: {error}") from None
                matched.absent.append(without_credentials(pattern))

    def _indexes(self, name: str, inputs: dict[str, Match]) -> dict[int, tuple[str, Match]]:
        """The `.idx` beside each `.bin`, by the number of that input. A glob need not match it."""
        source, beside = self.declared.sources[name], dict(inputs)
        for pattern in source.files + source.validation_globs:
            if pattern.endswith(".bin"):
                with contextlib.suppress(AbsentError):
                    beside.update(self._glob(pattern.removesuffix("bin") + "idx", []))
        names = {at: file.removesuffix("bin") + "idx" for at, file in enumerate(inputs) if file.endswith(".bin")}
        return {number: (file, beside[file]) for number, file in names.items() if file in beside}

    def source(self, name: str) -> Matched:
        matched, is_raw = Matched(), self.declared.sources[name].unit == "tokens"
        seen: dict[str, set[str]] = {}
        for role, globs in self.declared.globs(name).items():
            files, seen[role] = matched.by_role.setdefault(role, {}), set()
            for file, path in self._files(name, globs, matched):
                place = os.path.abspath(path) if isinstance(path, Path) else path.place
                if role == "validation" and place in seen["files"]:
                    raise InputError(
                        f"Source `{name}`: {file} is matched by both `files` and `validation`.\n"
                        "Narrow `files`, or it would be trained on."
                    )
                if is_raw:
                    if place in self.raw_seen:
                        raise InputError(
                            f"Source `{name}`: the shard {file} is matched twice, which would double its weight.\n"
                            "Narrow the globs so that they do not overlap."
                        )
                    self.raw_seen.add(place)
                if place not in seen[role]:
                    if file in files:
                        raise InputError(
                            f"Source `{name}`: two URLs are both {file} without their queries, which no lock keeps.\n"
                            "Put each URL into a variable of its own, and name that."
                        )
                    seen[role].add(place)
                    files[file] = path
        if is_raw:
            matched.indexes = self._indexes(name, matched.by_role["files"] | matched.by_role["validation"])
        return matched


def match_sources(
    project: Project, declared: Declared, names: Iterable[str], digests: DigestCache, allow_absent: bool
) -> dict[str, Matched]:
    """A glob with no match is an error, unless `allow_absent`."""
    matcher = _Matcher(project, declared, digests, allow_absent)
    return {name: matcher.source(name) for name in names}
