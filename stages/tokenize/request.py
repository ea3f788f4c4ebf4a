"""The settings that decide the bytes of stage 1. They enter its keys, so a default never changes."""

from collections.abc import Sequence

from stages.store.manifests import Record
from stages.tokenize.readers.settings import ReadSettings
from stages.tokenize.tokenizer import TokenizerPin


class ShardRequest(Record, frozen=True, kw_only=True):
    """How one input file is read and encoded."""

    read: ReadSettings
    tokenizer: TokenizerPin | None = None  # raw tokens need none
    template: str = "{instruction}\n"
    date: str = "2024-01-01"


class TokensRequest(Record, frozen=True, kw_only=True):
    """How all the input files of a source are read and encoded."""

    kinds: list[ShardRequest]  # each distinct request once
    kind_of_input: list[int] = []  # indexes `kinds`; left out where there is only one
    validation_files: int = 0  # the last so many inputs were given as `validation`

    @classmethod
    def of(cls, requests: Sequence[ShardRequest], validation_files: int) -> "TokensRequest":
        """`requests` has one for each input. They differ only in `read`."""
        kinds = {request.read: request for request in requests}
        number_of = {read: number for number, read in enumerate(kinds)}
        numbers = [number_of[request.read] for request in requests] if len(kinds) > 1 else []
        return cls(kinds=list(kinds.values()), kind_of_input=numbers, validation_files=validation_files)

    def for_input(self, number: int) -> ShardRequest:
        return self.kinds[self.kind_of_input[number] if self.kind_of_input else 0]
