"""Which small files share a shard, as docs/format.md states it."""

from stages.store.pins import Pin
from stages.tokenize import sharing


def test_small_files_are_grouped_by_the_frozen_numbers():
    def files(*sizes, digest="000fffff"):
        return [Pin(size=size, sha256=digest.ljust(64, "0")) for size in sizes]

    def lengths(files, first_validation=-1):
        return list(map(len, sharing.groups_of(files, first_validation)))

    small = 256 * 1024
    assert sharing.has_many_small(files(*[small] * 100))
    assert not sharing.has_many_small(files(*[small] * 99, small + 1))
    assert lengths(files(*[4096] * 600)) == [512, 88]
    assert lengths(files(1, small, small + 1, 1, 1)) == [2, 1, 2]
    assert lengths(files(1, 1, 1), first_validation=2) == [2, 1]
    assert lengths(files(0, 1, 0, 0, digest="fff01000")) == [2, 2]
