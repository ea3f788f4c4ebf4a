"""A glob on a URL. It matches what the same glob would in a folder, at one listing for each folder that it enters.

fsspec's own `glob` has other rules for hidden names, and its `walk` passes over a folder that it fails to list.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

from pipeline.recipe.globs import WILDCARD, AbsentError, expand, split_prefix
from stages.errors import InputError
from stages.files.remote import NotThereError, Remote, stamp_of_entry
from stages.files.urls import split_url, without_credentials


@dataclass(frozen=True)
class Listed:
    remote: Remote
    stamp: str  # its size and ETag

    @property
    def size(self) -> int:
        return int(self.stamp.partition(":")[0])

    @property
    def has_etag(self) -> bool:
        return bool(self.stamp.partition(":")[2])

    @property
    def place(self) -> str:
        """The same for every way to spell it and to log in."""
        url = split_url(self.remote.url)
        return f"{url.scheme}://{url.address.rstrip('/')}{self.remote.below}{url.query}"


def _entries(system: Any, folder: str) -> dict[str, dict[str, Any]]:
    """By name, less the empty objects that consoles make to stand for a folder."""
    try:
        listing = system.ls(folder, detail=True)
    except (FileNotFoundError, NotADirectoryError):
        return {}
    return {
        entry["name"].rstrip("/").rpartition("/")[2]: entry
        for entry in listing
        if entry["name"].strip("/") != folder.strip("/")
        and (entry["type"] == "directory" or not entry["name"].endswith("/"))
    }


def _walk(system: Any, top: str, below: str, steps: list[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    step, rest = steps[0], steps[1:]
    if rest and not WILDCARD.search(step):
        yield from _walk(system, top, f"{below}{step}/", rest)
        return
    if step == "**":
        yield from _walk(system, top, below, rest or ["*"])
    for name, entry in _entries(system, f"{top}/{below}".rstrip("/")).items():
        if not fnmatchcase(name, step) or (name.startswith(".") and not step.startswith(".")):
            continue
        if entry["type"] != "directory":
            if not rest:
                yield below + name, entry
        elif rest or step == "**":
            yield from _walk(system, top, f"{below}{name}/", steps if step == "**" else rest)


def _one(remote: Remote) -> dict[str, Listed]:
    try:
        entry = remote.entry()
    except NotThereError:
        return {}
    return {} if entry["type"] == "directory" else {remote.name: Listed(remote, stamp_of_entry(entry))}


def _many(folder: Remote, rest: str) -> dict[str, Listed]:
    with folder.opened() as (system, top):
        system.invalidate_cache()  # fsspec keeps listings for the life of the process
        try:
            found = dict(_walk(system, top.rstrip("/"), "", rest.split("/")))
        finally:
            system.invalidate_cache()
    objects = [Listed(folder.child(below), stamp_of_entry(found[below])) for below in sorted(found)]
    return {listed.remote.name: listed for listed in objects}


def match_url(pattern: str) -> dict[str, Listed]:
    """The objects of one glob by name, in order. A store that cannot be asked counts as absent."""
    shown, whole = without_credentials(pattern), expand(pattern)
    url, remote = split_url(whole), Remote(shown, whole)
    folder, rest = split_prefix(url.address)
    prefix = split_prefix(shown)[0]
    is_glob = "*" in url.address if remote.is_web else bool(WILDCARD.search(url.address))
    if is_glob and (remote.is_web or not folder):
        raise InputError(f"`{shown}` has a wildcard in a web address or a bucket's name.\nName each one in full.")
    if is_glob and without_credentials(expand(prefix)) != f"{url.scheme}://{folder}":
        raise InputError(f"A variable in `{shown}` holds a wildcard.\nWrite the wildcard in the recipe instead.")
    try:
        found = {} if "*" in url.address else _one(remote)  # also one with brackets in its name
        if is_glob and not found:
            found = _many(replace(remote, name=prefix, url=f"{url.scheme}://{url.login}{folder}{url.query}"), rest)
    except InputError as error:
        raise AbsentError(str(error)) from None
    if not found:
        raise AbsentError(f"`{shown}` matches no object.\nCorrect the glob. All objects of a folder are `FOLDER/*`.")
    return found
