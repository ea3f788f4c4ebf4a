"""Our loader. Arguments: ROOT ARM LAYOUT [cold]"""

import gc
import sys
from pathlib import Path

import numpy as np

from bench.contenders.batch_loop import BATCH, COLD_BATCHES, evict, report, timed
from pipeline import open_arm

if __name__ == "__main__":
    root, name, layout, *cold = sys.argv[1:]
    if cold:
        open_arm(name, root).batches(BATCH, layout)[0]  # loads the kernels
        gc.collect()  # unmaps that arm
        evict(Path(root).glob("artifacts/**/*.npy"))
        batches = open_arm(name, root).batches(BATCH, layout)
        report(timed(len(batch["input_ids"]) for batch in batches[:COLD_BATCHES]))
    else:
        arm = open_arm(name, root)
        batches = arm.batches(BATCH, layout)
        targets = sum(int(np.count_nonzero(batch["targets"] != -100)) for batch in batches)
        right = targets == sum(arm.locked.lock.epochs[0].targets.values())
        report(timed(len(batch["input_ids"]) for batch in batches) | {"targets": targets, "right": right})
