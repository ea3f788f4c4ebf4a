"""The windows stage cuts sequences into training rows, one shard at a time and without reading a token.

`windows.npy` has one word for each window, `start << 22 | size << 1 | first`: where it starts among the source's
tokens, how many targets it has, and whether it opens its sequence. `documents.npy` has each document's first window,
and the number of windows. For examples, `targets.npy` has each window's supervised targets. The windows of
`validation` files follow all numbered ones.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from stages.errors import InputError
from stages.stage import Stage, Work
from stages.store.manifests import Record, WindowsManifest
from stages.store.shards import Shard, shards_of
from stages.store.views import Tokens, WindowIndex
from stages.windows.words import MAX_TOKENS, sizes_of


class WindowsRequest(Record, frozen=True, kw_only=True):
    context: int
    overflow: Literal["split", "truncate", "drop"] = "split"
    whole_records: bool = False  # see `records.py`


def all_dropped(counts: Mapping[str, int], context: int) -> InputError:
    return InputError(
        f'`overflow = "drop"` leaves nothing: all {counts["dropped_sequences"]:,} sequences are longer than the '
        f"context of {context}.\nA context of {counts['context_for_99_percent']} would fit 99% of them."
    )


@dataclass
class IndexWindows(Stage[WindowsManifest]):
    NAME = "windows"

    request: WindowsRequest
    tokens: Tokens

    def inputs(self) -> list[str]:
        return [self.tokens.pin.sha256]

    def build(self, work: Work) -> WindowsManifest:
        from stages.windows.kernels import cut_windows

        shards = shards_of(self.tokens)
        if sum(shard.counts["tokens"] for shard in shards) > MAX_TOKENS:
            raise InputError(f"It has more than {MAX_TOKENS:,} tokens.\nDivide its files among several sources.")
        supervised = shards[0].masked
        counts = self._count(shards, report_fit=supervised or self.request.overflow != "split")
        total = counts["windows"] + counts["validation_windows"]
        documents = sum(shard.counts["documents"] for shard in shards)
        writers = {
            WindowIndex.WORDS: work.draft.writer(WindowIndex.WORDS, "<u8", total),
            WindowIndex.DOCUMENT_BOUNDS: work.draft.writer(WindowIndex.DOCUMENT_BOUNDS, "<u8", documents + 1),
        }
        if supervised:
            writers[WindowIndex.TARGETS] = work.draft.writer(WindowIndex.TARGETS, "<u4", total)

        written = 0
        writers[WindowIndex.DOCUMENT_BOUNDS].write(np.zeros(1))
        for shard in shards:
            offsets = shard.offsets()
            per_sequence = self._windows_of(_targets_of(offsets))
            first_windows = np.append(0, np.cumsum(per_sequence))
            windows = np.empty(first_windows[-1], np.uint64)
            cut_windows(offsets, per_sequence, shard.first_token, self.request.context, windows)
            writers[WindowIndex.WORDS].write(windows)
            writers[WindowIndex.DOCUMENT_BOUNDS].write(written + first_windows[shard.document_bounds()[1:]])
            targets = _supervised_targets(shard, windows) if supervised else sizes_of(windows)
            if supervised:
                writers[WindowIndex.TARGETS].write(targets)
            if not shard.validation:
                counts.update(targets=int(targets.sum()), unsupervised_windows=int((targets == 0).sum()))
            written += len(windows)
            work.progress(written, total)
        if supervised and counts["dropped_sequences"] and not counts["windows"]:
            raise all_dropped(counts, self.request.context)
        if supervised and not counts["targets"]:
            raise InputError(
                f"None of its examples has a supervised target within a context of {self.request.context}.\n"
                "Check that they have responses or assistant turns, or raise `context`."
            )
        reported = {name: count for name, count in counts.items() if count or name in ("windows", "targets")}
        files = {name: writer.finish() for name, writer in writers.items()}
        return WindowsManifest(**self.header, counts=reported, files=files)

    def _windows_of(self, targets: np.ndarray) -> np.ndarray:
        """Count the windows that each sequence keeps, given its targets, as int64[sequences]."""
        needed = -(-targets // self.request.context)
        if self.request.overflow == "split":
            return needed
        return np.where(needed > 1, int(self.request.overflow == "truncate"), needed)

    def _count(self, shards: list[Shard], report_fit: bool) -> Counter[str]:
        """Count before writing: a file is hashed as it is written, and begins with its length."""
        counts: Counter[str] = Counter(windows=0, targets=0)
        lengths: Counter[int] = Counter()
        for shard in shards:
            targets = _targets_of(shard.offsets())
            counts["validation_windows" if shard.validation else "windows"] += int(self._windows_of(targets).sum())
            if report_fit and not shard.validation:
                values, times = np.unique(targets, return_counts=True)
                lengths.update(dict(zip(values.tolist(), times.tolist(), strict=True)))
        if lengths:
            counts["context_for_99_percent"] = length_for_99_percent(lengths)
        if self.request.overflow != "split":
            name = "truncated_sequences" if self.request.overflow == "truncate" else "dropped_sequences"
            counts[name] = sum(times for length, times in lengths.items() if length > self.request.context)
        return counts


def length_for_99_percent(lengths: Counter[int]) -> int:
    ascending = sorted(lengths)
    covered = np.cumsum([lengths[length] for length in ascending])
    return ascending[np.searchsorted(100 * covered, 99 * covered[-1])]


def _targets_of(offsets: np.ndarray) -> np.ndarray:
    return np.maximum(np.diff(offsets.view(np.int64)) - 1, 0)


def _supervised_targets(shard: Shard, windows: np.ndarray) -> np.ndarray:
    from stages.windows.kernels import count_supervised

    targets = np.empty(len(windows), np.int64)
    count_supervised(shard.mask(), windows, shard.first_token, targets)
    return targets
