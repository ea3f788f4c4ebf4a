"""A tokens manifest whose shards are decoded one at a time, when they are asked for. Light to import.

For 200,000 shards that takes a second and little more memory than the file, against several times both for all of it.
"""

from collections.abc import Sequence
from typing import Any

import msgspec

from stages.store.manifests import ShardEntry, TokensManifest

_ENTRY = msgspec.json.Decoder(ShardEntry)


class _Count(msgspec.Struct, gc=False):
    tokens: int


class _Sized(msgspec.Struct, gc=False):
    counts: _Count


class _Sizes(msgspec.Struct):
    shards: list[_Sized]


class _Undecoded(TokensManifest, frozen=True, kw_only=True, tag="tokens"):
    shards: list[msgspec.Raw]  # type: ignore[assignment]


class ShardList(Sequence[ShardEntry]):
    def __init__(self, entries: list[msgspec.Raw], sizes: list[int]) -> None:
        self._entries, self.sizes = entries, sizes

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, number: Any) -> Any:
        found = self._entries[number]
        return list(map(_ENTRY.decode, found)) if isinstance(number, slice) else _ENTRY.decode(found)


def decode_lazily(data: bytes) -> TokensManifest:
    """Raises `msgspec.DecodeError`, but does not notice all damage: check the bytes against their pin."""
    manifest = msgspec.json.decode(data, type=_Undecoded)
    sizes = [shard.counts.tokens for shard in msgspec.json.decode(data, type=_Sizes).shards]
    fields: dict[str, Any] = msgspec.structs.asdict(manifest) | {"shards": ShardList(manifest.shards, sizes)}
    return TokensManifest(**fields)
