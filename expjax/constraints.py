"""Constraints for the hyperparameters of your own rule or loss.

Declare a field as `eta: jax.Array = expjax.constraints.positive.field()`. Its value is then
converted and checked, `sweep` checks a grid for it, and `tune` keeps it valid. Choose the
constraint that describes the valid values:

- `positive`: a positive number, such as a learning rate.
- `fraction`: a number from 0 to 1, such as a share.
- `proper_fraction`: a number strictly between 0 and 1, such as a quantile level.
- `finite`: any finite number.
- `real`: an array of finite numbers, of any shape.
- `simplex`: a vector of nonnegative weights of any positive sum, such as a prior.
- `stochastic`: a square matrix whose rows are such weights.
"""

from ._core.constraints import (
    finite,
    fraction,
    positive,
    proper_fraction,
    real,
    simplex,
    stochastic,
)

__all__ = ["finite", "fraction", "positive", "proper_fraction", "real", "simplex", "stochastic"]
