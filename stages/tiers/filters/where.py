"""The `where` filter: tests on any field of a record. It reads the fields from the inputs again, so that changing a
threshold never tokenizes again."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np

from stages.errors import InputError
from stages.stage import Work
from stages.tiers.filters.base import Corpus, Readable
from stages.tiers.settings import Condition
from stages.tokenize.readers.files import Part, read_fields
from stages.tokenize.readers.records import MISSING, Cell
from stages.tokenize.scheduling import FileJob, map_parts

_CELL_BOOLEANS = {"true": True, "false": False}


@dataclass(frozen=True)
class Verdicts:
    failed: np.ndarray  # uint64: the numbers, in the part, of the records that fail a test
    present: set[str]  # the tested fields that some record has


def _kind(value: Any) -> str:
    if isinstance(value, bool):
        return "a boolean"
    if isinstance(value, int | float | Decimal):
        return "a number"
    return "text" if isinstance(value, str) else "an object" if isinstance(value, dict) else f"a {type(value).__name__}"


def _from_cell(cell: str, kinds: set[str]) -> Any:
    """A CSV cell has no type, so it is read as what the test compares it with."""
    if "text" in kinds:
        return cell
    text = cell.strip()
    if not text:
        return None
    if "a boolean" in kinds:
        return _CELL_BOOLEANS.get(text.lower(), cell)
    for number in (int, float):
        try:
            return number(text)
        except ValueError:
            continue
    return cell


def _passes(condition: Condition, kinds: set[str], value: Any) -> bool:
    """Raises TypeError for a value that the test cannot be asked of."""
    if isinstance(value, Cell):
        value = _from_cell(value, kinds)
    if value is None or value is MISSING:
        return False
    if _kind(value) not in kinds:
        raise TypeError(f"is {_kind(value)} ({value!r:.40}), but `where` compares it with {' or '.join(sorted(kinds))}")
    if isinstance(value, Decimal):
        value = float(value)
    return (
        (condition.min is None or value >= condition.min)
        and (condition.max is None or value <= condition.max)
        and (condition.among is None or value in condition.among)
    )


@dataclass(frozen=True)
class JudgePart:
    """Called with each part of one file."""

    conditions: list[Condition]

    def __call__(self, part: Part) -> Verdicts:
        tests = [(test, set(map(_kind, test.among)) if test.among else {"a number"}) for test in self.conditions]
        failed, present = [], set()
        for number, values in read_fields(part, [test.field for test in self.conditions]):
            passed = True
            for (test, kinds), value in zip(tests, values, strict=True):
                if value is not MISSING:
                    present.add(test.field)
                try:
                    passed &= _passes(test, kinds, value)
                except TypeError as error:
                    raise InputError(
                        f"{part.locate(number)}: the field `{test.field}` {error}.\n"
                        "Correct the test in the recipe, or the field in the file."
                    ) from None
            if not passed:
                failed.append(number)
        return Verdicts(np.array(failed, np.uint64), present)


@dataclass(frozen=True)
class Where:
    REASON = "failed_where"

    conditions: list[Condition]
    files: Sequence[Readable]  # those that the training shards were made from

    def rejects(self, corpus: Corpus, work: Work) -> np.ndarray:
        jobs = [FileJob(file, settings, JudgePart(self.conditions)) for file, settings in self.files]
        verdicts = [verdict for parts in map_parts(jobs, work) for verdict in parts]
        for condition in self.conditions:
            if not any(condition.field in verdict.present for verdict in verdicts):
                raise InputError(
                    f"No record has the field `{condition.field}` that `where` tests.\n"
                    "Correct its name; a dotted name reaches into a record."
                )
        pairs = zip(corpus.training, verdicts, strict=True)
        failed = [np.isin(shard.documents()["record"], verdict.failed) for shard, verdict in pairs]
        return np.flatnonzero(np.concatenate(failed))
