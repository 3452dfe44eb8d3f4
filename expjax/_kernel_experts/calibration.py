"""Class probabilities from regression scores, by a softmax fitted to leave-one-out scores."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

# The link asinh(score / width) is nearly linear at a large width, which suits scores that are
# shrunk or not confined to [0, 1]. At a small one it is logarithmic, which suits probabilities.
_LINK_WIDTHS = np.array([0.01, 0.1, 1.0])
_NEWTON_STEPS = 24
_STEP_SIZES = 0.5 ** np.arange(8)
# A normal prior on the slope, of deviation 10, which keeps it finite if the scores are constant.
_SLOPE_PRECISION = 0.01


class Calibration(NamedTuple):
    width: Float[Array, ""]
    parameters: Float[Array, " classes+1"]  # the slope, and then a bias for each class

    def compute_logits(self, scores: Float[Array, "points classes"]) -> Array:
        features = jnp.arcsinh(scores / self.width) / jnp.arcsinh(1 / self.width)
        return self.parameters[0] * features + self.parameters[None, 1:]


def fit_calibration(
    scores: Float[Array, "points classes"], one_hot: Array, weights: Float[Array, " points"]
) -> Calibration:
    """Maximum likelihood with one pseudo-count for each class, and a slope of at least zero."""
    count, class_count = weights.sum(), one_hot.shape[1]
    targets = weights[:, None] * (count * one_hot + 1) / (count + class_count)
    log_frequencies = jnp.log(targets.sum(0))
    baseline = jnp.append(jnp.zeros(1, scores.dtype), log_frequencies - log_frequencies.mean())

    def compute_loss(parameters: Array, width: Array) -> Array:
        logits = Calibration(width, parameters).compute_logits(scores)
        # The last term removes the softmax's invariance under a shift.
        penalty = _SLOPE_PRECISION * parameters[0] ** 2 + parameters[1:].sum() ** 2
        return penalty / 2 - (targets * jax.nn.log_softmax(logits)).sum()

    def compute_newton_step(parameters: Array, width: Array) -> Array:
        hessian = jax.hessian(compute_loss)(parameters, width)
        return -jnp.linalg.solve(hessian, jax.grad(compute_loss)(parameters, width))

    def minimize_loss(width: Array) -> tuple[Array, Array]:
        def take_damped_step(parameters: Array, _: None) -> tuple[Array, Array]:
            step = compute_newton_step(parameters, width)
            trials = parameters[None] + jnp.outer(_STEP_SIZES.astype(step.dtype), step)
            losses = jax.vmap(compute_loss, (0, None))(trials, width)
            return jax.lax.stop_gradient((trials[jnp.nanargmin(losses)], jnp.nanmin(losses)))

        start = jax.lax.stop_gradient(baseline)
        optimum, losses = jax.lax.scan(take_damped_step, start, length=_NEWTON_STEPS)
        return optimum, losses[-1]

    widths = jnp.asarray(_LINK_WIDTHS, scores.dtype)
    optima, losses = jax.lax.map(minimize_loss, widths)
    optimum, width = optima[losses.argmin()], widths[losses.argmin()]
    # One differentiable step from the optimum has the implicit derivative.
    optimum += compute_newton_step(optimum, width)
    return Calibration(width, jnp.where(optimum[0] < 0, baseline, optimum))
