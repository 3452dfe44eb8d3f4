"""What people would use otherwise."""

import functools

import jax
import jax.numpy as jnp
from river import base, ensemble, optim


@functools.partial(jax.jit, static_argnames="per_expert")
def run_plain_scan(advice, outcomes, eta, per_expert):
    """Algorithm 1 with one `scan` step a round, and the results of `run_brier_game`."""
    _, n_experts, n = advice.shape

    def run_step(carry, row):
        (totals, total), (forecasts, outcome) = carry, row
        losses = (forecasts**2).sum(1, keepdims=True) + 1 - 2 * forecasts
        weights = jax.nn.softmax(-eta * totals)
        g = -jnp.log(weights @ jnp.exp(-eta * losses)) / eta
        below = g[None] <= g[:, None]  # faster than a sort
        level = ((2 + (below * g).sum(1)) / below.sum(1)).min()
        prediction = jnp.maximum(level - g, 0) / 2
        loss = ((prediction - (jnp.arange(n) == outcome)) ** 2).sum()
        totals, total = totals + losses[:, outcome], total + loss
        results = prediction, loss, total - totals.min(), weights, losses[:, outcome]
        return (totals, total), results[: 5 if per_expert else 3]

    return jax.lax.scan(run_step, (jnp.zeros(n_experts), 0.0), (advice, outcomes))[1]


class _Column(base.Regressor):
    def __init__(self, index):
        self.index = index

    def learn_one(self, x, y):
        pass

    def predict_one(self, x):
        return x[self.index]


def run_river_average(advice, outcomes, eta):
    """River has no substitution function, so it runs the weighted average under square loss.

    The data come as lists, which it reads fastest.
    """
    experts = [_Column(index) for index in range(len(advice[0]))]
    model = ensemble.EWARegressor(experts, optim.losses.Squared(), learning_rate=eta)
    predictions = []
    for x, y in zip(advice, outcomes, strict=True):
        predictions.append(model.predict_one(x))
        model.learn_one(x, y)
    return predictions
