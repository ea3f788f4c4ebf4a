"""From a recipe's globs to files, in an order that depends on no locale or file system."""

import glob
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from stages.errors import InputError
from stages.files.urls import without_credentials

_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)\}")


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
    wildcard = re.search(r"[*?\[]", pattern)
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
        return re.sub(r"^\$\{(\d+)\}/", lambda match: self.folders[int(match[1]) - 1], name)


def match(pattern: str, root: Path) -> dict[str, Path]:
    """The files of one glob by name, in order. A name is the prefix as written, then the path below it."""
    whole = root / expand(pattern)
    if whole.is_file():  # also one with brackets in its name
        return {pattern: whole}
    prefix, rest = split_prefix(pattern)
    folder = root / expand(prefix)
    found = {}
    for below in glob.glob(expand(rest), root_dir=folder, recursive=True):
        path = folder / below
        try:
            name = prefix + os.fsencode(below).decode()
        except UnicodeDecodeError:
            raise InputError(f"The name of {os.fsencode(path)!r} is not UTF-8.\nRename the file.") from None
        if path.is_file():
            found[name] = path
        elif not path.is_dir():
            raise InputError(f"{name} is a broken link, or no regular file.\nMend it, or narrow the glob `{pattern}`.")
    if not found:
        advice = (
            f"That is a folder: name the files in it, as in `{pattern.rstrip('/')}/*`."
            if whole.is_dir()
            else f"Put the files there, or correct the glob. A relative one starts at {root}."
        )
        raise AbsentError(f"`{without_credentials(pattern)}` matches no file.\n{advice}")
    return dict(sorted(found.items()))
