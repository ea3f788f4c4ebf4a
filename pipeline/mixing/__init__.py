"""Choosing a mix from small runs: `mix sweep` and `mix fit`. Fits use floats, so only the written weights are locked.

- `real_arm` measures the arm whose mix is to be chosen: its budget, its own weights and their limits.
- `sweep` writes the small arms.
- `results` reads the runs' weights and losses, from run folders or from a CSV table.
- `law` fits a loss as a function of the weights, and finds the best mix. `fit` judges how far to trust that, and
  `plot` draws it.
"""
