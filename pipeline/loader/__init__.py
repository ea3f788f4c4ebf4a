"""The loader: a batch is a function of the arm and the step. It imports no torch."""
