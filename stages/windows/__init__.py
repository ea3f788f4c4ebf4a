"""Stage 2: sequences to windows, each of which is one training row."""
