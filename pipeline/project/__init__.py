"""A project on disk: its inputs, its graph of stages, its locks, and how they have drifted apart."""
