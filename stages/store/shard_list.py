"""A tokens manifest whose shards are decoded one at a time, when they are asked for. Light to import.

For 200,000 shards that takes a second and little more memory than the file, against several times both for all of it.
"""

from collections.abc import Sequence
from typing import Any, cast

import msgspec

from stages.store.manifests import ShardEntry, TokensManifest

_FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_ENTRY = msgspec.json.Decoder(ShardEntry)


class _Count(msgspec.Struct, gc=False):
    tokens: int


class _Sized(msgspec.Struct, gc=False):
    counts: _Count


class ShardList(Sequence[ShardEntry]):
    def __init__(self, stored: msgspec.Raw) -> None:
        self._entries = msgspec.json.decode(stored, type=list[msgspec.Raw])
        self.sizes = [shard.counts.tokens for shard in msgspec.json.decode(stored, type=list[_Sized])]

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, number: Any) -> Any:
        found = self._entries[number]
        return list(map(_ENTRY.decode, found)) if isinstance(number, slice) else _ENTRY.decode(found)


def decode_lazily(data: bytes) -> TokensManifest:
    """For bytes that match their pin."""
    fields = _FIELDS.decode(data)
    manifest = msgspec.json.decode(msgspec.json.encode(fields | {"shards": []}), type=TokensManifest)
    return msgspec.structs.replace(manifest, shards=cast(list[ShardEntry], ShardList(fields["shards"])))
