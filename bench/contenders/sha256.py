"""One core hashing the files that are listed, one a line, in the file given."""

import hashlib
import json
import sys

if __name__ == "__main__":
    digests = {}
    with open(sys.argv[1]) as listing:
        for path in listing.read().splitlines():
            with open(path, "rb", buffering=0) as file:
                digests[path] = hashlib.file_digest(file, "sha256").hexdigest()
    print(json.dumps(digests))
