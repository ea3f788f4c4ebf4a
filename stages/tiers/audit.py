"""Checks of built sources for what is allowed but probably a mistake. They change nothing, and cost a pass each."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from stages.stage import Work
from stages.tiers.corpus import ANY_TIER, HELD_OUT, Corpus, FilePart, Selection
from stages.tiers.settings import EXCLUDED
from stages.tiers.spill import Scratch, Table, repeats, run_tasks, scratch_of


def _id_table(scratch: Scratch, with_text: bool, selection: Selection) -> Table:
    hashes = selection.id_hashes("")
    texts = selection.column("digest")[:, 0] if with_text else np.zeros_like(hashes)
    return scratch.table(hashes, texts, selection.numbers())


def repeated_ids(corpus: Corpus, work: Work) -> tuple[int, str]:
    """Count the documents that have an earlier document's id but another text. Also return the first repeated id."""

    def count(with_text: bool) -> tuple[int, int]:
        total, first = 0, len(corpus)
        with scratch_of(work) as scratch:
            blocks = corpus.unedited().select(ANY_TIER)
            for pairs in repeats(list(run_tasks(work, partial(_id_table, scratch, with_text), blocks)), work):
                later = pairs[0, pairs[0] < corpus.training]  # the ids of `validation` files decide nothing
                total, first = total + len(later), int(later.min(initial=first))
        return total, first

    total, first = count(with_text=False)
    return (total - count(with_text=True)[0], corpus.id_of(first)) if total else (0, "")


def leaks(trained: Sequence[tuple[Corpus, range]], held_out: Corpus, work: Work) -> list[int]:
    """Count, for each corpus, its documents in these tiers that equal a validation document of `held_out`."""
    found = [np.empty(0, np.int64)]
    starts = np.cumsum([len(held_out), *(len(corpus) for corpus, _ in trained)])
    with scratch_of(work) as scratch:
        if tables := held_out.digest_tables(HELD_OUT, scratch, work):
            leading = len(tables)
            for (corpus, tiers), start in zip(trained, starts.tolist(), strict=False):
                for version in corpus.versions():
                    tables += version.digest_tables(tiers, scratch, work, start)
            found += (later[firsts < starts[0]] for later, firsts in repeats(tables, work, leading))
    owners = starts.searchsorted(np.unique(np.concatenate(found)), "right")
    return np.bincount(owners, minlength=len(trained) + 1)[1:].tolist()


def _fields_present(fields: list[str], part: Any, stored: FilePart) -> set[str]:
    from stages.readers.files import read_fields
    from stages.readers.records import MISSING

    present: set[str] = set()
    for _, values in read_fields(part, fields):
        present.update(field for field, value in zip(fields, values, strict=True) if value is not MISSING)
        if len(present) == len(fields):
            break
    return present


def files_without(fields: list[str], corpus: Corpus, work: Work) -> Iterator[tuple[str, list[int]]]:
    """Yield each field that some files lack altogether, with their numbers. Only wholly excluded files are read."""
    suspects = {part.input for part in corpus.parts if (corpus.tiers[part.documents] == EXCLUDED).any()}
    suspects -= {part.input for part in corpus.parts if (corpus.tiers[part.documents] < EXCLUDED).any()}
    present = {number: set[str]() for number in sorted(suspects)}
    for part, found in corpus.reread(partial(_fields_present, fields), lambda part: part.input in suspects, work):
        present[part.input] |= found
    for field in fields:
        if lacking := [number for number, found in present.items() if field not in found]:
            yield field, lacking
