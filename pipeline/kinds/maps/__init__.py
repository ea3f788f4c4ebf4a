"""Arms whose rows are windows, served in the order of stored epoch maps."""
