"""The graph of an arm's stages, which build, lock, verify, diff and clean all read. Light to import."""
