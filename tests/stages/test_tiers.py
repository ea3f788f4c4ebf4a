import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.executors.pools import Threads
from stages.errors import InputError
from stages.stage import Work
from stages.tiers import corpus, spill
from stages.tiers.rules import Rules
from stages.tiers.settings import Labels, Pools, TierSettings
from stages.tiers.stage import FilterTiers
from tests import oracle

DOCUMENTS = st.lists(st.tuples(st.integers(0, 60).map("doc-{}".format), st.integers(1, 9)), min_size=8, max_size=40)
BUDGETS = st.one_of(st.integers(1, 120), st.floats(0.05, 1), st.sampled_from([2**63, 2**64]).map(str))


@pytest.fixture(scope="module", autouse=True)
def many_blocks_and_ranges():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(corpus, "BLOCK_DOCUMENTS", 16)
        patch.setattr(spill, "ROWS_PER_RANGE", 16)
        yield


def build(lab, documents, validation, divisors, budget, probe, labels):
    ids, characters = zip(*documents, strict=True)
    key = {int: "characters", float: "share", str: "threshold"}[type(budget)]
    pools = Pools(divisors={str(divisor): divisor for divisor in divisors}, probe=probe, **{key: budget})
    keys = TierSettings(files=[], validation=validation, pools=pools if divisors else None, labels=Labels(**labels))
    return lab.run(FilterTiers(lab.tokens([3] * len(ids), ids=ids, characters=characters), Rules(keys)))


@settings(max_examples=150)
@given(
    DOCUMENTS,
    st.one_of(st.integers(0, 10), st.floats(0, 0.5)),
    st.sets(st.integers(1, 4), max_size=3),
    BUDGETS,
    st.integers(0, 3),
    st.dictionaries(st.sampled_from(["pool", "probe", "validation"]), st.just("other")),
)
def test_tiers_follow_the_rules(lab, documents, validation, divisors, budget, probe, labels):
    try:
        expected = oracle.tiers(
            documents, validation=validation, divisors=divisors, budget=budget, probe=probe, labels=labels
        )
    except IndexError:
        with pytest.raises(InputError, match=r"asks? for"):
            build(lab, documents, validation, divisors, budget, probe, labels)
        return
    artifact = build(lab, documents, validation, divisors, budget, probe, labels)
    assert artifact.by_document().tolist() == expected
    assert artifact.manifest.documents_by_tier == {str(tier): expected.count(tier) for tier in set(expected)}


@given(st.floats(0.1, 0.5), st.floats(0.5, 1))
def test_pools_nest_within_a_budget_and_across_budgets(lab, small, large):
    documents = [(f"doc-{n}", 1 + n % 7) for n in range(200)]
    inner, outer = (build(lab, documents, 0.1, [1, 3], share, 0, {}).by_document() for share in (small, large))
    assert (outer <= inner).all()
    assert np.array_equal(inner == 255, outer == 255)


def test_a_hash_equal_to_the_threshold_is_outside_the_pool(lab):
    edge = oracle.h("pool", "a")
    tiers = [build(lab, [("a", 1)], 0, [1], str(limit), 0, {}).by_document()[0] for limit in (edge, edge + 1)]
    assert tiers == [2, 1]


def test_a_divided_threshold_rounds_down(lab):
    edge = oracle.h("pool", "b") + 1
    limits = (2 * edge - 1, 2 * edge)
    assert [build(lab, [("b", 1)], 0, [1, 2], str(limit), 0, {}).by_document()[0] for limit in limits] == [2, 1]


@pytest.mark.parametrize(("budget", "members"), [(3, 3), (0.3, 3), (0.31, 4), (10, 10)])
def test_the_pool_ends_with_the_document_that_reaches_the_budget(lab, budget, members):
    artifact = build(lab, [(f"doc-{n}", 1) for n in range(10)], 0, [1], budget, 0, {})
    assert artifact.manifest.documents_by_tier["1"] == members


DIGESTS = st.lists(st.tuples(*[st.sampled_from([0, 1, 256, 2**63, 2**64 - 1])] * 2), max_size=20)


@given(DIGESTS, DIGESTS)
def test_digests_are_compared_by_both_words(lab, first, second):
    digests = first + second
    rows = np.array([(*digest, number) for number, digest in enumerate(digests)], np.uint64).reshape(-1, 3)
    with lab.store.draft() as draft, Threads(2) as threads, spill.scratch_of(work := Work(draft, threads)) as scratch:
        tables = [scratch.table(*half.T) for half in np.split(rows, [len(first)])]
        found = dict(np.hstack(list(spill.repeats(tables, work))).T.tolist())
        narrowed = dict(np.hstack(list(spill.repeats(tables, work, leading=1))).T.tolist())
    assert found == {at: digests.index(digest) for at, digest in enumerate(digests) if digest in digests[:at]}
    assert {(at, to) for at, to in found.items() if to < len(first)} <= narrowed.items() <= found.items()
