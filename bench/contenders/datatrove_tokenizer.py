"""datatrove's DocumentTokenizer: a task on each core, whole documents, no shuffle. Arguments: TOKENIZER OUT FILE..."""

import json
import sys
from pathlib import Path

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.readers import ParquetReader
from datatrove.pipeline.tokens import DocumentTokenizer

from bench.contenders.paragraphs import CORES

if __name__ == "__main__":
    tokenizer, out, *files = sys.argv[1:]
    listing = Path(out, "files.txt")
    listing.write_text("".join(f"{Path(file).name}\n" for file in files))
    steps = [
        ParquetReader(str(Path(files[0]).parent), paths_file=str(listing), read_metadata=False),
        DocumentTokenizer(out, tokenizer, batch_size=100, shuffle_documents=False),
    ]
    LocalPipelineExecutor(steps, tasks=CORES, logging_dir=f"{out}/logs", start_method="fork").run()
    print(json.dumps({"tokens": sum(path.stat().st_size for path in Path(out).glob("*.ds")) // 2}))
