"""What each key of a chunk arm does to its rows, and what is refused. The tokens are raw, and count up."""

import re
from collections import Counter

import numpy as np
import pytest

from pipeline import open_arm
from tests.projects import LICENCE, cli

SIZES = {"a": 1600, "b": 400, "c": 105}
A, B, C = (f'source = "{name}"' for name in SIZES)
EVEN = f"mix = [{{ {A}, weight = 1 }}, {{ {B}, weight = 1 }}]"
BY_PASSES = f"mix = [{{ {A}, passes = 0.5 }}, {{ {B}, passes = 2 }}, {{ {C}, passes = 1 }}]"


@pytest.fixture
def prepare(tmp_path):
    """Builds an arm of context 10 from these lines. Source number `n` has the ids from `10_000 * (n + 1)` on."""
    sources = ""
    for number, (name, size) in enumerate(SIZES.items(), 1):
        for part, tokens in enumerate(np.split(np.arange(size, dtype="<u2") + 10_000 * number, [3, 50])):
            np.save(tmp_path / f"{name}-{part}.npy", tokens)
        sources += f'[sources.{name}]\nfiles = ["{name}-*.npy"]\nunit = "tokens"\n{LICENCE}'
    (tmp_path / "manifests").mkdir()
    (tmp_path / "binary").write_bytes(b"\x80")

    def prepare(*lines, status=0):
        defaults = '[defaults]\ndraw = "chunks"\ncontext = 10\n[arms.x]\n'
        (tmp_path / "manifests/recipe.toml").write_text(f"format = 1\n{sources}{defaults}" + "\n".join(lines))
        result = cli(tmp_path, "prepare", "x", "--update", status=status)
        return result.err if status else [batch["targets"][0].tolist() for batch in open_arm("x", tmp_path).batches(1)]

    return prepare


def by_source(rows):
    return Counter("abc"[row[0] // 10_000 - 1] for row in rows)


def test_passes_set_the_length_and_serve_each_target_so_often(prepare):
    rows = prepare(BY_PASSES)
    assert by_source(rows) == {"a": 80, "b": 80, "c": 10}
    times = Counter(token for row in rows for token in row)
    assert Counter((token // 10_000, count) for token, count in times.items()) == {
        (1, 1): 800,
        (2, 2): 400,
        (3, 1): 100,
    }


def test_a_run_of_passes_is_extended_by_a_phase(prepare):
    first = prepare(BY_PASSES)
    more = prepare(BY_PASSES, f"phases = [{{ start = 1700, mix = [{{ {A}, passes = 0.5 }}] }}]")
    assert more[:170] == first
    assert sorted(token for row in more for token in row if token < 20_000) == list(range(10_000, 11_600))
    assert prepare(BY_PASSES, "targets = 2500", f"phases = [{{ start = 1700, mix = [{{ {A} }}] }}]") == more


def test_a_skip_moves_later_rows_up(prepare):
    plain = prepare(EVEN, "targets = 1000")
    assert prepare(EVEN, "targets = 809", "phases = [{ start = 305, skip = 191 }]") == plain[:30] + plain[50:]
    assert prepare(EVEN, "targets = 1000", f"phases = [{{ start = 310, {EVEN.replace('= 1', '= 0.3')} }}]") == plain


def test_each_source_goes_on_where_it_stopped(prepare):
    other = f"mix = [{{ {C}, weight = 1 }}, {{ {B}, weight = 5 }}]"
    changed = prepare(EVEN, "targets = 1500", f"phases = [{{ start = 330, {other} }}, {{ start = 700, {EVEN} }}]")
    steady = prepare(EVEN, "targets = 3000")
    for source in (1, 2):
        ours, theirs = ([row for row in rows if row[0] // 10_000 == source] for rows in (changed, steady))
        assert len(ours) > 50 and ours == theirs[: len(ours)]


@pytest.mark.parametrize(("temperature", "weights"), [(1, (4, 1)), (2, (2, 1)), (0.5, (16, 1))])
def test_temperature_weighs_by_size(prepare, temperature, weights):
    rows = prepare(f"mix = [{{ {A} }}, {{ {B} }}]", f"temperature = {temperature}", "targets = 2000")
    assert rows == prepare(EVEN.replace("= 1", "= %d") % weights, "targets = 2000")


def test_max_passes_names_the_largest_budget_that_fits(prepare):
    arm = EVEN, "phases = [{ start = 100, skip = 200 }]"
    prepare(*arm, "targets = 5000")  # so that the lower limit meets a stored result
    error = prepare(*arm, "max_passes = 2", "targets = 5000", status=2)
    assert "`b` would need 6.50 passes" in error and "`max_passes = 7`" in error
    fitting = int(re.search(r"`targets = (\S+)`", error)[1])
    prepare(*arm, "max_passes = 2", f"targets = {fitting}")
    prepare(*arm, "max_passes = 2", f"targets = {fitting + 10}", status=2)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([EVEN], "nothing sets its length"),
        ([EVEN, "targets = 9"], "less than one row"),
        ([EVEN, "targets = 900", "context = 500"], "`b` keeps 400 tokens, too few"),
        ([EVEN, "targets = 900", "epochs = 2"], "no epochs"),
        ([EVEN, "targets = 900", "temperature = 2"], "`temperature` weighs only"),
        ([EVEN.replace("= 1", "= 0"), "targets = 900"], "positive `weight`"),
        ([EVEN.replace("weight = 1", "share = 0.5"), "targets = 900"], "has `share`"),
        ([EVEN.replace("weight", "passes", 1)], "every entry of a mix"),
        ([EVEN.replace(B, A), "targets = 900"], "in a mix twice"),
        ([BY_PASSES, "targets = 900"], "both `targets` and"),
        ([BY_PASSES.replace("0.5", "0.001")], "less than a row"),
        ([BY_PASSES.replace("= 2", "= 9")], "Lower its `passes`, or set `max_passes = 9`"),
        (
            [BY_PASSES, "phases = [{ start = 1600, skip = 100 }]"],
            "to 1,700 targets, but the `passes` of its mix are done after 1,700",
        ),
        ([BY_PASSES, "targets = 3000", f"phases = [{{ start = 1710, {EVEN} }}]"], "are done after 1,700"),
        ([EVEN, "targets = 900", "phases = [{ start = 900, skip = 1 }]"], "has no row"),
        ([EVEN, "targets = 900", "phases = [{ start = 10 }]"], "changes nothing"),
        ([EVEN, "targets = 900", "phases = [{ start = 20, skip = 1 }, { start = 10, skip = 1 }]"], "in the order"),
        ([EVEN, "targets = 900", f"phases = [{{ start = 10, mix = [{{ {A}, seed = 1 }}] }}]"], "another `seed`"),
        ([EVEN, "targets = 900", 'phases = [{ start = 10, withdraw = ["*.txt"] }]'], "Name each file"),
        ([EVEN, "targets = 900", 'phases = [{ start = 10, withdraw = ["gone.txt"] }]'], "`gone.txt` matches no file"),
        ([EVEN, "targets = 900", 'phases = [{ start = 10, withdraw = ["binary"] }]'], "not UTF-8"),
        ([EVEN, "targets = 900", "phases = [{ start = 10, skips = 1 }]"], "skip"),
        ([EVEN, 'draw = "stream"', "phases = [{ start = 10, skip = 1 }]"], '`phases` needs `draw = "chunks"`'),
    ],
)
def test_what_cannot_be_served_is_refused(prepare, lines, message):
    assert message in prepare(*lines, status=2)


def test_max_passes_may_be_reached_and_counts_the_skipped_rows_of_a_stored_order(prepare):
    arm = f"mix = [{{ {B} }}]", "targets = 400", "phases = [{ start = 10, skip = 400 }]"
    prepare(*arm, "max_passes = 2")
    assert "would need 2.00 passes" in prepare(*arm, "max_passes = 1", status=2)


def test_a_source_may_be_exactly_one_row(prepare):
    (row,) = prepare(f"mix = [{{ {C}, passes = 1 }}]", "context = 105")
    assert sorted(row) == list(range(30_000, 30_105))


def test_a_fraction_of_a_pass_is_rounded_down_to_rows(prepare):
    assert len(prepare(f"mix = [{{ {C}, passes = 0.39 }}]")) == 3


def test_the_last_max_passes_of_a_source_counts(prepare):
    first, later = (f"mix = [{{ {C}, weight = 1, max_passes = {most} }}]" for most in (1, 2))
    assert len(prepare(first, "targets = 200", f"phases = [{{ start = 50, {later} }}]")) == 20
