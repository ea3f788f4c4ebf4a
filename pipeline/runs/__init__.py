"""Training runs as data: their settings, folders, receipts and comparison. Nothing here imports torch."""
