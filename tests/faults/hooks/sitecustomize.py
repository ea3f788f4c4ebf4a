"""Python imports this at start-up in every process that has a `Gate`'s environment. See there."""

import os
import re
import sys
import time

FOLDER = os.environ["TEST_GATE"]


def _stop_at_gate(event, arguments):
    if event != "os.rename" or not re.search(r"/shards/[^/]+$|/epoch-\d+\.npy$", str(arguments[1])):
        return
    with open(f"{FOLDER}/log", "a+") as log:
        log.write(f"{os.path.basename(arguments[1])}\n")
        log.seek(0)
        arrivals = len(log.readlines())
    while closed := [name for name in os.listdir(FOLDER) if name.startswith("closed-after-")]:
        if arrivals <= int(closed[0].rpartition("-")[2]):
            return
        open(f"{FOLDER}/held-{os.getpid()}", "w").close()
        time.sleep(0.02)


sys.addaudithook(_stop_at_gate)
