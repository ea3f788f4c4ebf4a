"""From a step to a batch, with NumPy only: what all kinds of arm share. `base.BaseArm` is the interface."""
