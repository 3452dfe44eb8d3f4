"""The lower bound of Theorem 1, as a strategy for the experts and for reality."""

import functools
import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._core.arrays import cast_floats, get_working_dtype, validate_count
from .forecasters.base import AbstractForecaster, validate_forecaster
from .losses.mixable import validate_mixable
from .records import State
from .validation import check_expert_count


def adversarial_game(
    forecaster: AbstractForecaster, n_experts: int, n_rounds: int, n_outcomes: int = 2
) -> tuple[Float[Array, "rounds experts ..."], Float[Array, " rounds"]]:
    """Generates advice and outcomes that are chosen, round by round, against `forecaster`.

    Use it to see a forecaster's worst case, by passing the result to `run`. As `n_rounds` grows,
    the game forces any forecaster's regret up to ln K / mixability or beyond, for K experts. So no
    algorithm has a smaller bound than the aggregating algorithm.

    Args:
        forecaster: The forecaster to test. Its loss must be mixable.
        n_experts: The number of experts, K.
        n_rounds: The number of rounds. With more of them, the regret comes closer to its limit.
        n_outcomes: The number of classes, if the loss has classes. Only two of them ever occur.
    """
    validate_mixable(validate_forecaster(forecaster).scoring_loss)
    check_expert_count(forecaster, validate_count("n_experts", n_experts, 2))
    sizes = (
        n_experts,
        validate_count("n_rounds", n_rounds, 1),
        validate_count("n_outcomes", n_outcomes, 2),
    )
    return _generate_rounds(forecaster, *sizes)


@functools.partial(jax.jit, static_argnums=(1, 2, 3))
def _generate_rounds(
    forecaster: AbstractForecaster, n_experts: int, n_rounds: int, n_outcomes: int
) -> tuple[Array, Array]:
    dtype = get_working_dtype()
    forecaster, start = cast_floats(forecaster, dtype), forecaster.init(n_experts, dtype)
    loss = validate_mixable(forecaster.scoring_loss)
    outcomes, perfect = (
        part[:2] for part in cast_floats(loss.get_extreme_outcomes(n_outcomes), dtype)
    )
    # Just above the mixability, two groups this far apart around the midpoint cannot be mixed. Some
    # outcome then raises (1/η) ln Σ exp(η · regret_k) from its start at ln K / η, whatever the
    # forecast is. Once a single expert leads, that potential is the regret.
    # Until then it gains about gap³ a round, hence the cube root.
    gap = min(0.5, (3 * math.log(n_experts) / n_rounds) ** (1 / 3))
    eta = loss.mixability * (1 + gap)

    def run_round(state: State, _: None) -> tuple[State, tuple[Array, Array]]:
        weights = jax.nn.softmax(eta * state.regrets)
        is_in_first = _select_first_group(weights).astype(dtype)
        probability = 0.5 + gap * (is_in_first - (is_in_first * weights).sum())
        advice = jnp.matmul(
            jnp.stack([1 - probability, probability], -1), perfect, precision="highest"
        )
        forecast = forecaster.predict(state, advice)
        states = jax.vmap(lambda outcome: forecaster.update(state, forecast, outcome))(outcomes)
        choice = jax.nn.logsumexp(eta * states.regrets, -1).argmax()
        return jax.tree.map(lambda leaf: leaf[choice], states), (advice, outcomes[choice])

    return jax.lax.scan(run_round, start, length=n_rounds)[1]


def _select_first_group(weights: Float[Array, " experts"]) -> Array:
    """The experts with the largest weights, as many as hold nearest to half of the weight."""
    order = jnp.argsort(-weights)
    midpoints = jnp.cumsum(weights[order]) - weights[order] / 2
    return jnp.zeros(len(weights), bool).at[order].set(midpoints <= 0.5)
