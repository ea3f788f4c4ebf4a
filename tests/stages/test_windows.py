import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from stages.windows.words import MAX_CONTEXT, sizes_of, starts_of
from tests import oracle


def unpacked(artifact):
    words = artifact.words()
    return list(zip(starts_of(words).tolist(), sizes_of(words).tolist(), (words % 2 == 1).tolist(), strict=True))


@given(
    st.lists(st.integers(1, 20), min_size=1, max_size=12),
    st.integers(1, 8),
    st.sampled_from(["split", "truncate", "drop"]),
)
def test_windows_follow_the_rules(lab, lengths, context, overflow):
    artifact, expected = lab.windows(lengths, context, overflow), oracle.windows(lengths, context, overflow)
    assert unpacked(artifact) == [window[1:] for window in expected]
    before = [sum(window[0] < document for window in expected) for document in range(len(lengths) + 1)]
    assert artifact.document_bounds().tolist() == before
    counts, too_long = artifact.manifest.counts, sum(length - 1 > context for length in lengths)
    assert (counts["windows"], counts["targets"]) == (len(expected), sum(window[2] for window in expected))
    assert counts.get("truncated_sequences", 0) == too_long * (overflow == "truncate")
    assert counts.get("dropped_sequences", 0) == too_long * (overflow == "drop")


def test_offsets_pass_2_to_the_32_within_a_shard_and_across_shards(lab):
    lengths = [2**32 + 5, 3, 2**31 + 1, 2**33, 7]
    assert unpacked(lab.windows(lengths, MAX_CONTEXT)) == [
        window[1:] for window in oracle.windows(lengths, MAX_CONTEXT)
    ]


def test_the_context_that_fits_99_percent_is_the_least_such(lab):
    counts = lab.windows(np.arange(2, 202), 10, "truncate").manifest.counts
    assert counts["context_for_99_percent"] == 198
