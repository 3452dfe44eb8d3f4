"""A numerical test of whether a loss is mixable at a given η."""

import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from .._core.arrays import cast_floats, mask_invalid, validate_count
from .._core.constraints import positive
from .losses.base import AbstractLoss, validate_loss
from .losses.mixable import AbstractMixableLoss, validate_mixable


class MixabilityCheck(eqx.Module):
    """The result of `check_mixability`: the worst case that it found.

    Attributes:
        mixable: Whether `excess` is zero but for rounding. True is evidence; False is a proof.
        excess: Against `witness`, every forecast loses this much more than the mix loss G(ω), or
            worse, under some outcome ω.
        witness: The advice of two experts of equal weight.
    """

    mixable: Bool[Array, ""]
    excess: Float[Array, ""]
    witness: Float[Array, "2 ..."]


def check_mixability(
    loss: AbstractLoss,
    eta: ArrayLike,
    n_outcomes: int = 2,
    *,
    trials: int = 16384,
    key: PRNGKeyArray | None = None,
) -> MixabilityCheck:
    """Tests numerically whether a loss is mixable at the learning rate `eta`.

    Use it to confirm the rate up to which the aggregating algorithm keeps its bound. It searches
    for two experts whose mix loss no single forecast can match. Mixability is the convexity of a
    set, so pairs of equal weight decide it. The pairs are drawn on faces of the simplex of every
    size, and at every distance from each other.

    Args:
        loss: A loss with a substitution function.
        eta: The rate to test.
        n_outcomes: The number of classes, if the loss has them.
        trials: How many pairs to try.
        key: The random key for the draws. By default it is fixed.
    """
    return _search_pairs(
        validate_mixable(validate_loss(loss)),
        positive.leaf("eta", eta),
        jax.random.key(0) if key is None else key,
        validate_count("n_outcomes", n_outcomes, 2),
        validate_count("trials", trials, 1),
    )


@functools.partial(jax.jit, static_argnums=(3, 4))
def _search_pairs(
    loss: AbstractMixableLoss, eta: Array, key: PRNGKeyArray, n_outcomes: int, trials: int
) -> MixabilityCheck:
    loss = cast_floats(loss, eta.dtype)
    outcomes, perfect = cast_floats(loss.get_extreme_outcomes(n_outcomes), eta.dtype)
    shares = _sample_pairs(key, len(outcomes), trials, eta.dtype)
    advice = jnp.tensordot(perfect, shares, (0, 0), precision="highest")
    generalized = loss.mix_losses(jnp.full((2, trials), -np.log(2), eta.dtype), advice, eta)
    common, specific = loss.compute_extreme_losses(loss.compute_substitution(generalized), 1.0)
    losses = jax.vmap(lambda term: common + term)(specific)
    # What rounding can add: that of G itself, of its division by η, and of the forecast.
    sizes = jnp.abs(generalized) + 1 / eta + jnp.abs(perfect).max() / loss.mixability**0.5
    gaps = (losses - generalized - 16 * jnp.finfo(eta.dtype).eps * sizes).max(0)
    worst = gaps.argmax()
    excess = mask_invalid(positive.holds(eta), jnp.maximum(gaps[worst], 0))
    return MixabilityCheck(excess == 0, excess, advice[..., worst].T)


def _sample_pairs(
    key: PRNGKeyArray, count: int, trials: int, dtype: np.dtype
) -> Float[Array, "count 2 trials"]:
    """Points of the simplex. The losses are symmetric, so a face is its first few vertices."""
    size_key, spread_key, noise_key = jax.random.split(key, 3)
    sizes = (2 * (count / 2) ** jax.random.uniform(size_key, (1, 1, trials), dtype)).round()
    spreads = 3 * jax.random.uniform(spread_key, (1, 3, trials), dtype) ** 2
    offsets = spreads * jax.random.normal(noise_key, (count, 3, trials), dtype)
    is_on_face = jnp.arange(count, dtype=dtype)[:, None, None] < sizes
    return jax.nn.softmax(jnp.where(is_on_face, offsets[:, :1] + offsets[:, 1:], -jnp.inf), 0)
