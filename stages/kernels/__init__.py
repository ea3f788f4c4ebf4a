"""The compiled loops. Import them at the point of use: numba takes half a second to load."""
