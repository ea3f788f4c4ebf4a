"""The spool: a chunk arm's rows, written out in training order so that they can be read in sequence."""
