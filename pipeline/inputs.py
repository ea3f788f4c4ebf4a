"""A source's files: finding them, pinning them, and the list of their names in `manifests/inputs/`."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec

from pipeline.digests import Digests
from pipeline.project import Project
from pipeline.recipe.declared import Declared
from pipeline.recipe.globs import AbsentError, Roots, match
from stages.errors import InputError
from stages.inputs import InputFile
from stages.manifests import Record
from stages.pins import FORMAT, pin_bytes, to_json


class ListedFile(Record, frozen=True, kw_only=True):
    name: str
    size: int
    sha256: str


class InputList(Record, frozen=True, kw_only=True):
    """A manifest's input numbers count through `files`, then `validation`."""

    format: int
    files: list[ListedFile]
    validation: list[ListedFile] = []
    exclude: list[ListedFile] = []


def list_digest(data: bytes) -> str:
    return pin_bytes(data).sha256


def read_input_list(project: Project, digest: str) -> InputList | None:
    """None if it is missing or damaged."""
    path = project.input_list_path(digest)
    data = path.read_bytes() if path.is_file() else b""
    return msgspec.json.decode(data, type=InputList) if list_digest(data) == digest else None


@dataclass(frozen=True)
class SourceInputs:
    files: list[InputFile]
    validation: list[InputFile]
    exclude: list[InputFile]
    roots: Roots
    absent: list[str]  # globs that match nothing here, where that is allowed

    @cached_property
    def listing(self) -> InputList:
        def listed(files: list[InputFile]) -> list[ListedFile]:
            return [ListedFile(name=self.roots.hide(f.name), size=f.pin.size, sha256=f.pin.sha256) for f in files]

        return InputList(
            format=FORMAT, files=listed(self.files), validation=listed(self.validation), exclude=listed(self.exclude)
        )

    @cached_property
    def stored(self) -> bytes:
        return to_json(self.listing)

    @property
    def digest(self) -> str:
        return list_digest(self.stored)


Inputs = dict[str, SourceInputs]  # by source


def total_bytes(inputs: Inputs) -> int:
    return sum(file.pin.size for source in inputs.values() for file in (*source.files, *source.validation))


def _match_source(
    project: Project, declared: Declared, name: str, raw_seen: set[str], absent: list[str] | None
) -> dict[str, dict[str, Path]]:
    """Files by name, under the key whose globs give them. A glob with no match is an error, or goes into `absent`."""
    source = declared.sources[name]
    matched: dict[str, dict[str, Path]] = {key: {} for key in source.globs}
    seen: dict[str, set[str]] = {key: set() for key in source.globs}
    for key, globs in source.globs.items():
        for pattern in globs:
            try:
                files = match(pattern, project.root)
            except AbsentError as error:
                if absent is None:
                    raise AbsentError(f"Source `{name}`: {error}") from None
                absent.append(pattern)
                continue
            for file, path in files.items():
                place = os.path.abspath(path)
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
                    seen[key].add(place)
                    matched[key][file] = path
    return matched


def find_inputs(project: Project, declared: Declared, digests: Digests, *, allow_absent: bool = False) -> Inputs:
    raw_seen: set[str] = set()
    absent: dict[str, list[str]] = {name: [] for name in declared.sources}
    matched = {
        name: _match_source(project, declared, name, raw_seen, absent[name] if allow_absent else None)
        for name in declared.sources
    }
    paths = [path for source in matched.values() for files in source.values() for path in files.values()]
    pinned = digests.of(paths, "hashing inputs")

    def pin(name: str, path: Path) -> InputFile:
        if path not in pinned:
            raise InputError(f"{name} went missing while the inputs were being hashed.\nRun the command again.")
        stamp, content = pinned[path]
        return InputFile(name, path, content, stamp)

    return {
        name: SourceInputs(
            **{key: [pin(*file) for file in files.items()] for key, files in source.items()},
            roots=declared.roots(name),
            absent=absent[name],
        )
        for name, source in matched.items()
    }
