"""Opening an arm that is streamed from a bucket, in this process or from a pickle."""

from typing import Any

from pipeline.loader.arguments import whole
from pipeline.loader.base import BaseArm, rows_class, unchanged_project
from pipeline.project.folder import Project

DEFAULT_CACHE_BYTES = 1 << 30


def open_from_url(project: Project, name: str, url: str, cache_bytes: int | None) -> BaseArm:
    from pipeline.transfer.streaming import open_in_bucket

    limit = DEFAULT_CACHE_BYTES if cache_bytes is None else whole("cache_bytes", cache_bytes, 0)
    locked, bucket = open_in_bucket(project, name, url, limit)
    spooled: Any = rows_class(locked)
    return spooled(locked, bucket)


def reopen_from_url(root: str, name: str, digest: str, url: str, cache_bytes: int) -> BaseArm:
    return open_from_url(unchanged_project(root, name, digest), name, url, cache_bytes)
