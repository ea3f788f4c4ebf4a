"""An object or folder behind a URL, through fsspec, which is imported on first use. Reads go in chunks, so memory
does not grow with the object.

A library's error text may quote the URL, credentials and all, in any encoding. So none is ever passed on: a message
gives our own name for the object, and the kind of the error.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import unquote

from stages.errors import InputError, PipelineError, require
from stages.files.urls import WEB_SCHEMES, split_url

CHUNK_BYTES = 8 << 20
_S3_SCHEMES = ("s3", "s3a")
_ETAG_KEYS = ("ETag", "etag", "blob_id")  # as S3 and HTTP, Google and Azure, and Hugging Face call it


class RemoteError(InputError):
    """The store could not be reached, or refused."""


class NotThereError(RemoteError):
    """The store answered that it has no such object."""


def _code(error: BaseException | None) -> str | None:
    """The S3 error code or HTTP status behind an error."""
    while error is not None:
        response, status = getattr(error, "response", None), getattr(error, "status", None)
        if isinstance(response, dict) and "Error" in response:
            return str(response["Error"].get("Code"))
        if isinstance(status, int):
            return str(status)
        error = error.__cause__
    return None


def _explain(error: Exception, name: str) -> RemoteError:
    code = _code(error)
    if isinstance(error, FileNotFoundError):
        # fsspec's HTTP client reports every failure as a missing file.
        if error.__cause__ is None or code in ("404", "NoSuchKey", "NoSuchBucket"):
            what = "is in a bucket that does not exist" if code == "NoSuchBucket" else "does not exist"
            return NotThereError(f"{name} {what}.\nCorrect the URL.")
        error = error.__cause__ if isinstance(error.__cause__, Exception) else error
    kind = code or type(error).__name__
    if isinstance(error, PermissionError) or code in ("401", "403") or "Credential" in kind:
        return RemoteError(f"Access to {name} was refused ({kind}).\nCheck the credentials in the environment.")
    return RemoteError(
        f"The request for {name} failed ({kind}).\n"
        "Check the URL, the endpoint and the network, then run the command again. Finished work is kept."
    )


def stamp_of_entry(entry: dict[str, Any]) -> str:
    """The size and ETag in what fsspec knows of an object. With no ETag it ends at the colon."""
    etag = next((str(entry[key]) for key in _ETAG_KEYS if entry.get(key)), "")
    return f"{entry['size']}:" + etag.strip('"')


@dataclass(frozen=True)
class Remote:
    name: str  # free of credentials, for messages
    url: str = field(repr=False)
    below: str = ""  # a path under the URL, which is never parsed

    def child(self, below: str) -> "Remote":
        return replace(self, name=f"{self.name.rstrip('/')}/{below}", below=f"{self.below}/{below}")

    @property
    def is_web(self) -> bool:
        return split_url(self.url).scheme.lower() in WEB_SCHEMES

    @contextmanager
    def opened(self) -> Iterator[tuple[Any, str]]:
        """The file system, and the path in it. What goes wrong inside becomes a `RemoteError`."""
        fsspec = require("fsspec", extra="remote", purpose=self.name)
        scheme, login, address, query = split_url(self.url)
        scheme, options = scheme.lower(), {}
        if query and not self.is_web:
            raise InputError(f"{self.name} has a query, which only http and https URLs can have.\nRemove it.")
        if scheme in _S3_SCHEMES:
            require("s3fs", extra="remote", purpose=self.name)
            if login:
                key, _, secret = login[:-1].partition(":")
                login, options = "", {"key": unquote(key), "secret": unquote(secret)}
        try:
            fsspec.get_filesystem_class(scheme)
        except (ImportError, ValueError) as error:  # these know of the scheme alone
            raise InputError(f"{self.name} needs an fsspec back end that is not installed.\n{error}") from None
        try:
            system, path = fsspec.core.url_to_fs(f"{scheme}://{login}{address}", **options)
            yield system, (path.rstrip("/") + self.below if self.below else path) + query
        except PipelineError:
            raise
        except Exception as error:  # each back end has its own classes, with no common base
            raise _explain(error, self.name) from None

    def entry(self) -> dict[str, Any]:
        with self.opened() as (system, path):
            entry: dict[str, Any] = system.info(path)
        if entry.get("size") is None:
            raise InputError(f"The server of {self.name} does not tell its size.\nDownload it, and name the copy.")
        return entry

    def chunks(self, size: int, start: int = 0) -> Iterator[bytes]:
        """The bytes from `start` of an object that should have `size`, and one more if it has grown."""
        if start >= size:
            return
        with self.opened() as (system, path):
            yield from (_streamed if self.is_web else _ranged)(system, path, start, size)


def _ranged(system: Any, path: str, start: int, size: int) -> Iterator[bytes]:
    for first in range(start, size, CHUNK_BYTES):
        end = first + CHUNK_BYTES if first + CHUNK_BYTES < size else size + 1
        try:
            chunk = system.cat_file(path, start=first, end=end)[: end - first]
        except OSError as error:
            if _code(error) in ("InvalidRange", "416"):  # it has shrunk
                return
            raise
        yield chunk
        if len(chunk) < end - first:
            return


def _streamed(system: Any, path: str, start: int, size: int) -> Iterator[bytes]:
    """In one request, since a web server may ignore ranges."""
    position = 0
    with system.open(path, "rb", block_size=0, size=size) as stream:
        while position <= size and (chunk := stream.read(min(CHUNK_BYTES, size + 1 - position))):
            yield chunk[max(0, start - position) :]
            position += len(chunk)
