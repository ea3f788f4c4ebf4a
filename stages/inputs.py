"""An input file, pinned by content. Light to import."""

from dataclasses import dataclass
from pathlib import Path

from stages.errors import InputError
from stages.pins import Pin, stamp_of


@dataclass(frozen=True)
class InputFile:
    name: str  # as the recipe's glob matched it
    path: Path
    pin: Pin
    stamp: str  # as it stood when it was hashed

    def check_unchanged(self) -> None:
        """Call after reading and before publishing, or new bytes would be stored under the old digest."""
        try:
            unchanged = stamp_of(self.path) == self.stamp
        except FileNotFoundError:
            unchanged = False
        if not unchanged:
            raise InputError(
                f"{self.name} changed while it was being read.\nLet whatever writes it finish, then try again."
            )
