"""Runs the graph of stages.

`prepare.py` is the place to start. It compares an arm with its lock, and if anything must be built it hands the arm to
`builder.py`, which runs one stage after another. `audit.py` then looks through the documents for things to warn of,
and `twins.py` for held-out or withdrawn text that is trained on all the same. While a build starts, `head_start.py`
gives idle cores work, and after an install `compiling.py` compiles kernels on a second core.

`verify.py` runs the same builder on an empty store, and `lock_check.py` checks a lock without any data. `rebuild.py`
builds the locks that a run has kept. `clean.py` removes what no lock needs. `workspace.py` keeps these commands out of
each other's way.
"""
