"""Stage 1: input files to shards of token ids."""
