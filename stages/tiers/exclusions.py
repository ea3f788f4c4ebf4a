"""Which documents are kept out of training: those that fail `where`, are on an exclusion list, or are duplicates.
Documents are compared by the XXH3-128 of their pieces."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stages.errors import InputError
from stages.files.inputs import InputFile
from stages.stage import Work
from stages.store.shards import Shard
from stages.tiers.settings import Condition
from stages.tokenize.documents import to_documents
from stages.tokenize.readers.records import Tally
from stages.tokenize.readers.settings import ReadSettings, Unit
from stages.tokenize.scheduling import FileJob, map_parts

Readable = tuple[InputFile, ReadSettings]


def _as_keys(digests: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(digests).view("S16").ravel()


def among(digests: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Which rows of `digests` are also rows of `others`."""
    found = np.zeros(len(digests), bool)
    if len(others):
        # One word sorts and searches far faster than two, and nearly always settles it.
        high = np.sort(others[:, 0])
        likely = np.flatnonzero(high[np.searchsorted(high, digests[:, 0]) % len(high)] == digests[:, 0])
        found[likely] = np.isin(_as_keys(digests[likely]), _as_keys(others)) if len(likely) else False
    return found


def repeats(digests: np.ndarray) -> np.ndarray:
    """Which rows equal an earlier row."""
    order = np.lexsort((digests[:, 1], digests[:, 0]))
    ordered = digests[order]
    repeated = np.zeros(len(digests), bool)
    repeated[order[1:]] = (ordered[1:] == ordered[:-1]).all(axis=1)
    return repeated


@dataclass(frozen=True)
class _DigestPart:
    unit: Unit

    def __call__(self, part: Any) -> list[np.ndarray]:
        from stages.tokenize.readers.files import read

        return [to_documents(records, self.unit).digests for records in read(part, Tally())]


def listed_digests(files: Sequence[Readable], work: Work) -> np.ndarray:
    jobs = [FileJob(file, settings, _DigestPart(settings.unit)) for file, settings in files]
    batches = [batch for parts in map_parts(jobs, work) for part in parts for batch in part]
    return np.concatenate([np.empty((0, 2), np.uint64), *batches])


def failing(conditions: list[Condition], files: Sequence[Readable], shards: list[Shard], work: Work) -> np.ndarray:
    """Which documents of the training shards, made from `files`, fail a test."""
    from stages.tiers.filters.where import JudgePart

    jobs = [FileJob(file, settings, JudgePart(conditions)) for file, settings in files]
    verdicts = [verdict for parts in map_parts(jobs, work) for verdict in parts]
    for condition in conditions:
        if not any(condition.field in verdict.present for verdict in verdicts):
            raise InputError(
                f"No record has the field `{condition.field}` that `where` tests.\n"
                "Correct its name; a dotted name reaches into a record."
            )
    pairs = zip(shards, verdicts, strict=True)
    return np.concatenate([np.isin(shard.documents()["record"], verdict.failed) for shard, verdict in pairs])
