"""Ordered maps over tasks, on threads, processes or Ray. The choice changes no byte."""
