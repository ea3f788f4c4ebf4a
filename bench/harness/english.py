"""Over 100 MB of distinct English: the test corpus, and three of Debian's packages of documentation.

A small corpus that is repeated would flatter any cache of words. The packages are fetched with `apt-get download`.
"""

import gzip
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

from bench.harness import WORK, check

PACKAGES = (r"linux-doc-[0-9.]+", r"python3\.[0-9]+-doc", "dict-gcide")
_DOCUMENT = 4000  # characters, about as in a web page


def debian_texts() -> list[str]:
    root = _unpacked()
    files = [
        *root.glob("usr/share/doc/linux-doc-*/Documentation/**/*.gz"),
        *root.glob("usr/share/doc/python3*/html/_sources/**/*.txt"),
        root / "usr/share/dictd/gcide.dict.dz",
    ]
    contents = {file.resolve(): file.read_bytes() for file in sorted(files) if file.is_file()}
    plain = (content if file.suffix == ".txt" else gzip.decompress(content) for file, content in contents.items())
    return [text for content in plain if b"\0" not in content for text in _cut(content.decode(errors="ignore"))]


def _cut(text: str) -> Iterator[str]:
    start = 0
    while start < len(text):
        end = text.find("\n\n", start + _DOCUMENT) + 1 or len(text)
        if document := text[start:end].strip():
            yield document
        start = end


def _unpacked() -> Path:
    folder = WORK / "debian"
    if not (folder / "done").exists():
        folder.mkdir(parents=True, exist_ok=True)
        depends = subprocess.getoutput("apt-cache depends linux-doc python3-doc") + " dict-gcide"
        names = [found[0] for pattern in PACKAGES if (found := re.search(pattern, depends))]
        fetched = len(names) == len(PACKAGES) and not subprocess.call(
            ["apt-get", "-qq", "download", *names], cwd=folder
        )
        check(fetched, "linux-doc, python3-doc and dict-gcide could not be downloaded; this needs Debian's apt-get")
        for package in folder.glob("*.deb"):
            subprocess.run(["dpkg-deb", "--extract", package, folder], check=True)
        (folder / "done").touch()
    return folder
