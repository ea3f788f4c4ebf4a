"""Arms with `draw = "chunks"`: full rows of joined documents, in an order that is computed and not stored."""
