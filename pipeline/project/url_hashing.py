"""Pinning objects by content. Each is streamed through SHA-256 once, and none touches the disk."""

import hashlib
from collections.abc import Iterator, Sequence

from pipeline.executors.transfers import transferring
from pipeline.observer import Observer
from pipeline.project.url_globs import Listed
from stages.files.inputs import changed_error
from stages.files.remote import stamp_of_entry
from stages.store.pins import Pin


def hash_objects(objects: Sequence[Listed], observer: Observer, label: str) -> Iterator[tuple[Listed, Pin]]:
    with transferring(observer, label, sum(listed.size for listed in objects)) as transfers:

        def pin(listed: Listed) -> tuple[Listed, Pin]:
            sha256, size = hashlib.sha256(), 0
            for chunk in transfers.counted(listed.remote.chunks(listed.size)):
                sha256.update(chunk)
                size += len(chunk)
            # Else the digest of new bytes could be remembered under the old ETag.
            if size != listed.size or stamp_of_entry(listed.remote.entry()) != listed.stamp:
                raise changed_error(listed.remote.name)
            return listed, Pin(size, sha256.hexdigest())

        yield from transfers.map(pin, objects)
