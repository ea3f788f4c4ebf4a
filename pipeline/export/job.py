"""What a format is given, and what it gives back."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipeline.inspect.lookups import Lookups


@dataclass(frozen=True)
class Job:
    lookups: Lookups[Any]  # of the arm
    folder: Path  # empty, and not yet where the user will find it
    progress: Callable[[float], None]  # takes the share that is done
    full: bool = False  # `--full`


@dataclass(frozen=True)
class Written:
    keeps_order: bool
    sources: dict[str, dict[str, object]]  # what was written of each
    notes: list[str]  # what the user must know of the result


def file_stems(sources: list[str]) -> dict[str, str]:
    """A source's name may be any text. Its files get one that is plain to a shell, a glob and any file system."""
    stems: dict[str, str] = {}
    for source in sources:
        stem = re.sub(r"[^\w-]", "_", source)[:48].lstrip("-") or "source"
        while stem.casefold() in map(str.casefold, stems.values()):
            stem += "_"
        stems[source] = stem
    return stems
