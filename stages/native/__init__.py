"""What kernels share: numba's glue, vectors, spans of text and the frozen primitives."""
