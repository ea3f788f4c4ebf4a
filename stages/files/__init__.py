"""Input files, local or behind a URL, pinned by content."""
