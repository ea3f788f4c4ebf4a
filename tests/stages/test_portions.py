"""A mix entry's `documents` and `passes` at their edges. tests/project/test_sweeps.py has the usual cases."""

from fractions import Fraction

import numpy as np

from pipeline import open_arm
from stages.epochs.portions import extra_windows
from stages.epochs.window_ranges import Ranges
from tests.cleaning.projects import build


def test_documents_may_ask_for_all_that_there_are(tmp_path):
    build(tmp_path, "", ["a", "b", "c"], arm='mix = [{ source = "web", documents = 3 }]')
    assert len(open_arm("main", tmp_path).batches(1)) == 3


def test_a_fraction_of_a_pass_is_rounded_half_to_even():
    extra = extra_windows(Ranges.where(np.ones(3, bool)), Fraction(1, 2), seed=0, epochs=4)
    assert [len(epoch.numbers()) for epoch in extra] == [2, 1, 1, 2]
