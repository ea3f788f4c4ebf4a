"""Running the later stages on sequence lengths alone, with no text and no token."""

import numpy as np

from pipeline.executors.pools import Threads
from stages.stage import Work
from stages.store.artifacts import Store
from stages.store.manifests import ShardEntry, TiersManifest, TokensManifest
from stages.store.shards import DOCUMENT
from stages.store.views import view_of
from stages.windows.stage import IndexWindows, WindowsRequest

HEADER = {"format": 1, "revision": 1, "request": {}, "inputs": ["synthetic"]}


class Lab:
    def __init__(self, root):
        self.store = Store(root)
        self.made = 0

    def _publish(self, draft, stage, manifest):
        self.made += 1
        pin = draft.seal(manifest)
        return view_of(self.store.publish(draft, stage, f"{self.made:x}"), manifest, pin)

    def run(self, stage):
        with self.store.draft() as draft, Threads(2) as threads:
            return self._publish(draft, stage.NAME, stage.build(Work(draft, threads)))

    def tokens(self, lengths, *, ids=None, characters=0, shards=2):
        """One document for each sequence."""
        lengths, entries = np.asarray(lengths, np.int64), []
        characters = np.broadcast_to(characters, len(lengths))
        for rows in np.array_split(np.arange(len(lengths)), shards):
            names = [ids[row].encode() for row in rows] if ids else []
            table = np.zeros(len(rows), DOCUMENT)
            table["sequences_end"], table["characters"] = np.arange(1, len(rows) + 1), characters[rows]
            table["id_end"] = np.cumsum([len(name) for name in names]) if ids else 0
            table["digest"][:, 0] = rows
            with self.store.draft() as draft:
                draft.write("offsets.npy", np.append(0, np.cumsum(lengths[rows])).astype("<u8"))
                draft.write("documents.npy", table.view("<u8"))
                draft.write("ids.npy", np.frombuffer(b"".join(names), np.uint8))
                self.made += 1
                key = self.store.publish(draft, "shards", f"{self.made:x}-0").name
            counts = {"tokens": int(lengths[rows].sum()), "documents": len(rows), "records": len(rows)}
            entries.append(ShardEntry(key=key, input=0, counts=counts, files={}))
        manifest = TokensManifest(**HEADER, counts={"documents": len(lengths)}, files={}, shards=entries, found=[])
        with self.store.draft() as draft:
            return self._publish(draft, "tokens", manifest)

    def windows(self, lengths, context, overflow="split"):
        return self.run(IndexWindows(WindowsRequest(context=context, overflow=overflow), self.tokens(lengths)))

    def tiers(self, values):
        with self.store.draft() as draft:
            files = {"tiers.npy": draft.write("tiers.npy", np.asarray(values, np.uint8))}
            manifest = TiersManifest(**HEADER, counts={}, files=files, documents_by_tier={}, characters_by_tier={})
            return self._publish(draft, "tiers", manifest)
