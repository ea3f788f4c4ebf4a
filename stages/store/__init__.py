"""Artifacts on disk: pins, manifests, typed views of their arrays, and publishing them whole."""
