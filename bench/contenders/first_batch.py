"""Open an arm and serve its last step. With `more`, also time some steps after it. Arguments: ROOT ARM BATCH [more]"""

import sys

from bench.contenders.batch_loop import report, timed
from pipeline import Receipt, open_arm

if __name__ == "__main__":
    root, name, size, *more = sys.argv[1:]
    batches, receipt = open_arm(name, root).batches(int(size), "packed"), Receipt()
    receipt.update(batches[-1])
    loop = timed(len(batch["input_ids"]) for batch in batches[: 100 if more else 0])
    report(loop | {"receipt": int(receipt.digest[:12], 16)})
