"""What a project tells git: to leave out the artifacts, and to convert no line ends in what locks pin."""

import os
import re
from pathlib import Path

_WHY = b"# Locks pin these files by content, so git must never convert their line ends.\n"


def _has_line(path: Path, pattern: bytes) -> bool:
    return path.is_file() and any(re.fullmatch(pattern, line.strip()) for line in path.read_bytes().splitlines())


def git_files(root: Path) -> tuple[dict[str, bytes], list[str]]:
    """The files to add, and warnings about those that the folder has already, which are never edited."""
    files, warnings = {}, []
    ignore, attributes = root / ".gitignore", root / ".gitattributes"
    if not os.path.lexists(ignore):
        files[ignore.name] = b"/artifacts/\n"
    elif not _has_line(ignore, rb"(\*\*)?/?artifacts(/\**)?"):
        warnings.append(f"{ignore} does not list the artifacts, so git would commit them. Add the line `/artifacts/`.")
    if not os.path.lexists(attributes):
        files[attributes.name] = _WHY + b"data/** -text\nmanifests/** -text\n"
        return files, warnings
    if not os.path.lexists(root / "manifests" / attributes.name):
        files[f"manifests/{attributes.name}"] = _WHY + b"* -text\n"
    if not _has_line(attributes, rb"(\*|/?data/\*\*)\s.*(-text|binary).*"):
        warnings.append(
            f"If you commit data, add a line such as `data/** -text` to {attributes}, "
            "or git may convert its line ends in a clone, which then differs from the lock."
        )
    return files, warnings
