"""Noticing a cold page cache.

Without read-ahead, each row of a cold batch would wait for the disk in turn. Asking for all its pages first lets the
disk work on them together, but costs a system call for each row. So it is done only while reads do reach the disk.
"""

import resource

_ITEMS_PER_BLOCK = 16  # a block is 512 bytes, so this is one missing page in 128 items
_WARM_STRIDE = 8  # asking is a system call too, so a cache that stays warm is asked about less often


def _blocks_read() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_inblock


class DiskWatch:
    """It decides only speed, so threads may share one."""

    def __init__(self) -> None:
        self._blocks = _blocks_read()
        self._warm_calls = 0  # in a row

    def is_cold(self, items: int) -> bool:
        """Whether the process read enough from the disk since it last asked, to expect the same of so many items."""
        self._warm_calls += 1
        if self._warm_calls > _WARM_STRIDE and self._warm_calls % _WARM_STRIDE:
            return False
        before, self._blocks = self._blocks, _blocks_read()
        if (self._blocks - before) * _ITEMS_PER_BLOCK > items:
            self._warm_calls = 0
        return not self._warm_calls
