"""`export`: an arm in the files that other trainers read. A format is one module here and one line in `run.FORMATS`."""
