"""The peers at cleaning, each with one worker and otherwise at its defaults. Prints the ids that it removes.

Arguments: the name of a function here, a folder made by `harness.planted`, an empty folder, and `en` or `zh`.
"""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_WORD = re.compile(r"[\u3400-\u9fff]|[^\W_\u3400-\u9fff]+")


def _records(folder: Path) -> Iterator[dict[str, Any]]:
    for path in sorted(folder.glob("*.jsonl")):
        with path.open("rb") as file:
            yield from map(json.loads, file)


def rensa_near(root: Path, scratch: Path, language: str) -> list[str]:
    """Under a plain driver, which finds the runs of words."""
    from rensa import RMinHashDeduplicator

    def runs(text: str) -> list[str]:
        words = _WORD.findall(text.lower())
        return list(map(" ".join, zip(*(words[at:] for at in range(5)), strict=False))) or [" ".join(words)]

    records, index = list(_records(root / "data")), RMinHashDeduplicator(threshold=0.8, num_perm=128, use_lsh=True)
    kept = index.add_pairs((record["id"], runs(record["text"])) for record in records)
    return [record["id"] for record, keep in zip(records, kept, strict=True) if not keep]


def _datatrove_removals(root: Path, last: Any) -> list[str]:
    from datatrove.pipeline.readers import JsonlReader

    kept = {document.id for document in last.run(JsonlReader(str(root / "data")).run())}
    return [record["id"] for record in _records(root / "data") if record["id"] not in kept]


def datatrove_near(root: Path, scratch: Path, language: str) -> list[str]:
    from datatrove.pipeline.dedup import minhash
    from datatrove.pipeline.readers import JsonlReader

    signatures, buckets, clusters = (str(scratch / name) for name in ("signatures", "buckets", "clusters"))
    minhash.MinhashDedupSignature(signatures, language=language).run(JsonlReader(str(root / "data")).run())
    count = minhash.MinhashConfig().num_buckets
    for bucket in range(count):
        minhash.MinhashDedupBuckets(signatures, buckets).run(None, bucket, count)
    minhash.MinhashDedupCluster(buckets, clusters).run()
    return _datatrove_removals(root, minhash.MinhashDedupFilter(clusters))


def datatrove_benchmark(root: Path, scratch: Path, language: str) -> list[str]:
    """Its indexer wants lighteval's tasks, so the items are hashed here as it would hash them."""
    import numpy as np
    from datatrove.pipeline.decont import NGramsDecontConfig, NGramsDecontFilter
    from datatrove.utils.text import ngrams, simplify_text

    config = NGramsDecontConfig(n_grams=8)
    step = NGramsDecontFilter(str(scratch), config, language=language)
    texts = (simplify_text(item["question"], config.norm_config) for item in _records(root / "eval"))
    hashes = [step.hash_func(" ".join(run)) for text in texts for run in ngrams(step.tokenizer.word_tokenize(text), 8)]
    np.array(hashes, config.hash_config.np_descr).tofile(scratch / "items.index.hashes")
    return _datatrove_removals(root, step)


def decon_benchmark(root: Path, scratch: Path, language: str) -> list[str]:
    import decon

    decon.detect(decon.Config(str(root / "data"), str(root / "eval"), str(scratch), worker_threads=1))
    ids = {
        path.name: [json.loads(line)["id"] for line in path.read_bytes().splitlines()] for path in root.glob("data/*")
    }
    reports = (json.loads(line) for path in scratch.rglob("*.jsonl") for line in path.read_bytes().splitlines())
    return [ids[Path(report["training_file"]).name][report["training_line"]] for report in reports]


if __name__ == "__main__":
    name, root, scratch, language = sys.argv[1:]
    print("\n" + json.dumps({"removed": globals()[name](Path(root), Path(scratch), language)}))
