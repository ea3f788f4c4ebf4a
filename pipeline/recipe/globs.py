"""From a recipe's globs to files, in an order that depends on no locale or file system."""

import errno
import fnmatch
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from stages.errors import InputError
from stages.files.urls import without_credentials

_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)\}")
WILDCARD = re.compile(r"[*?\[]")


class AbsentError(InputError):
    """The files that the recipe names are not on this machine."""


def expand(text: str) -> str:
    """Put in `${VAR}` and a leading `~`. A `file://` URL becomes its path."""

    def value(match: re.Match[str]) -> str:
        if not os.environ.get(match[1]):
            shown = without_credentials(text)
            raise AbsentError(f"The recipe has `{shown}`, but {match[1]} is not set.\nExport it, then try again.")
        return os.environ[match[1]]

    # Recipes and locks spell names in UTF-8, whatever the locale takes the file system's encoding to be.
    return os.path.expanduser(_VARIABLE.sub(value, os.fsdecode(text.encode())).removeprefix("file://"))


def split_prefix(pattern: str) -> tuple[str, str]:
    """The leading folders that hold no wildcard, with their last slash, and the rest."""
    wildcard = WILDCARD.search(pattern)
    cut = pattern.rfind("/", 0, wildcard.start() if wildcard else len(pattern.rstrip("/"))) + 1
    return pattern[:cut], pattern[cut:]


@dataclass(frozen=True)
class Roots:
    """A lock holds no absolute path and no credentials. It writes a source's absolute folders as `${1}`, `${2}` and
    so on, and a URL without its login and query."""

    folders: list[str]

    @classmethod
    def of(cls, patterns: Iterable[str]) -> "Roots":
        absolute = (pattern for pattern in patterns if pattern.startswith(("/", "file://")))
        return cls(list(dict.fromkeys(split_prefix(pattern)[0] for pattern in absolute)))

    def hide(self, name: str) -> str:
        folder = max((folder for folder in self.folders if name.startswith(folder)), key=len, default=None)
        if folder is None:
            return without_credentials(name)
        return f"${{{self.folders.index(folder) + 1}}}/{name.removeprefix(folder)}"

    def reveal(self, name: str) -> str:
        """The reverse of `hide`. An older lock may name a folder that the recipe no longer has, which stays hidden."""
        number, _, rest = name.partition("/")
        folders = {f"${{{index}}}": folder for index, folder in enumerate(self.folders, 1)}
        return folders[number] + rest if number in folders else name

    def shorten(self, text: str) -> str:
        """For a page that others read: each `${1}/` in the text becomes its folder's own name, as `.../web/`."""
        for number, folder in enumerate(self.folders, 1):
            text = text.replace(f"${{{number}}}/", f".../{Path(folder).name}/")
        return text


def _walk(folder: Path, below: str, parts: list[str], unlisted: Callable[[OSError], None]) -> Iterator[str]:
    """What `glob.glob` gives, except that a folder which cannot be read is reported, where `glob` passes over it."""
    part, rest = parts[0], parts[1:]
    try:
        if not WILDCARD.search(part):
            os.lstat(os.path.join(folder, below, part))
            names = [part]
        else:
            with os.scandir(folder / below) as listing:
                found = [entry for entry in listing if part[0] == "." or entry.name[0] != "."]
            names = fnmatch.filter(
                (entry.name for entry in found if not (rest and entry.is_file(follow_symlinks=False))), part
            )
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            unlisted(error)
        return
    if part == "**" and rest:
        yield from _walk(folder, below, rest, unlisted)
    for name in names:
        if not rest:
            yield below + name
        if rest or part == "**":
            yield from _walk(folder, f"{below}{name}/", parts if part == "**" else rest, unlisted)


def describe_unreadable(causes: list[str]) -> str:
    more = f", and {len(causes) - 1:,} more" if causes[1:] else ""
    return f"{causes[0]}{more}, so files may be missing.\nMake it readable, or narrow the glob."


def match(pattern: str, root: Path, unreadable: list[str] | None = None) -> dict[str, Path]:
    """The files of one glob by name, in order. A name is the prefix as written, then the path below it.

    A folder that cannot be read is an error, or is described in `unreadable` as long as some file matches.
    """
    causes: list[str] = []

    def unlisted(error: OSError) -> None:
        causes.append(f"`{pattern}` reaches {os.fsdecode(error.filename)}, which cannot be read ({error.strerror})")

    whole = root / expand(pattern)
    if os.path.isfile(whole):  # also one with brackets in its name
        return {pattern: whole}
    prefix, rest = split_prefix(pattern)
    folder = root / expand(prefix)
    head, tail = split_prefix(expand(rest))  # a variable may hold more folders
    found = {}
    for below in _walk(folder, re.sub("/+$", "/", head), re.split("/+", tail), unlisted):
        path = folder / below
        try:
            name = prefix + os.fsencode(below).decode()
        except UnicodeDecodeError:
            raise InputError(f"The name of {os.fsencode(path)!r} is not UTF-8.\nRename the file.") from None
        if path.is_file():
            found[name] = path
        elif not path.is_dir():
            raise InputError(f"{name} is a broken link, or no regular file.\nMend it, or narrow the glob `{pattern}`.")
    if causes and (unreadable is None or not found):
        raise (InputError if found else AbsentError)(describe_unreadable(causes))
    if unreadable is not None:
        unreadable += causes
    if not found:
        advice = (
            f"That is a folder: name the files in it, as in `{pattern.rstrip('/')}/*`."
            if os.path.isdir(whole)
            else f"Put the files there, or correct the glob. A relative one starts at {root}."
        )
        raise AbsentError(f"`{without_credentials(pattern)}` matches no file.\n{advice}")
    return dict(sorted(found.items()))
