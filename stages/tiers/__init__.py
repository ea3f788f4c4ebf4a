"""Stage 3: which documents are held out, left out, or in which pool."""
