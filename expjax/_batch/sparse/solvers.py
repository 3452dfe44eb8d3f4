"""The two solvers, as users set them."""

import equinox as eqx
import jax
from jaxtyping import PRNGKeyArray

from ..._core.arrays import validate_count
from ..._core.constraints import positive


class EP(eqx.Module):
    """Expectation propagation: deterministic and fast, and exact for orthogonal columns.

    It is the default solver of `sparse_ewa`. Name it only to change its tolerance or step limit.

    Args:
        tolerance: It stops once a step changes no site variance by more than this fraction. By
            default 1e-5, or 1e-3 in float32 and for the logistic likelihood.
        most_steps: The limit on the steps of one fit.
    """

    tolerance: float | None = eqx.field(static=True)
    most_steps: int = eqx.field(static=True)

    def __init__(self, tolerance: float | None = None, most_steps: int = 400) -> None:
        if tolerance is not None:
            positive.check("tolerance", tolerance)
        self.tolerance = tolerance
        self.most_steps = validate_count("most_steps", most_steps, 1)


class Gibbs(eqx.Module):
    """Rao-Blackwellised Gibbs sampling: the reference, and the only solver for a finite radius.

    Choose it when you need the exact posterior mean on correlated columns. It is much slower than
    `EP`.

    Args:
        key: A JAX random key. By default a fixed one.
        chains: How many run side by side. Their spread gives the Monte Carlo error.
        draws: How many each chain keeps.
        most_sweeps: While the chains disagree the draws are spaced further apart, up to about
            this many sweeps in all.
    """

    key: PRNGKeyArray
    chains: int = eqx.field(static=True)
    draws: int = eqx.field(static=True)
    most_sweeps: int = eqx.field(static=True)

    def __init__(
        self,
        key: PRNGKeyArray | None = None,
        chains: int = 16,
        draws: int = 256,
        most_sweeps: int = 6000,
    ) -> None:
        self.key = jax.random.key(0) if key is None else key
        self.chains = validate_count("chains", chains, 2)
        self.draws = validate_count("draws", draws, 4)
        self.most_sweeps = validate_count("most_sweeps", most_sweeps, 1)
