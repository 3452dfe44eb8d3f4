"""Noise laws, each with the temperatures at which the aggregate has an oracle inequality."""

import abc
import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from .._core.arrays import cast_floats
from .._core.constraints import Constraint, positive

_moment = Constraint("a finite number of at least 1", 0, lambda x: (x >= 1) & (x < math.inf))


class Extent(NamedTuple):
    """What the temperatures depend on. An infinite entry stands for one that is not known.

    Attributes:
        samples: n.
        diameter: D, the greatest gap between two members at one point.
        height: L̄, the greatest size of a member at one point.
        distance: L, the greatest root mean squared error of a member.
    """

    samples: int
    diameter: Array | float = math.inf
    height: Array | float = math.inf
    distance: Array | float = math.inf

    @staticmethod
    def of(predictions: ArrayLike, truth: ArrayLike | None = None) -> "Extent":
        """Of a dictionary `[samples, members]`. The distance needs the true function's values."""
        members = jnp.asarray(predictions)
        extent = Extent(len(members), jnp.ptp(members, axis=1).max(), jnp.abs(members).max())
        if truth is None:
            return extent
        errors = ((members - jnp.asarray(truth)[:, None]) ** 2).mean(0)
        return extent._replace(distance=jnp.sqrt(errors.max()))


class AbstractNoise(eqx.Module):
    """The law of independent, centred errors in the responses.

    Pass one of its subclasses as `noise` to get the temperature for which an oracle inequality
    holds.
    """

    @abc.abstractmethod
    def least_temperature(self, extent: Extent) -> Array:
        """The default, from the sharper argument that needs no knowledge of the true function."""

    @abc.abstractmethod
    def paper_temperature(self, extent: Extent) -> Array:
        """Dalalyan and Tsybakov's of 2007, repaired where it was wrong."""

    @abc.abstractmethod
    def sample_dummy(self, key: PRNGKeyArray, errors: Float[Array, "*batch samples"]) -> Array:
        """Centred variables ζ for which `errors` + ζ has the law of (1 + 1/n) · `errors`."""

    def tail_term(self, extent: Extent, paper: bool = False) -> Array | float:
        """What rare, large errors add to the bound on the summed risk."""
        return 0.0


class GaussianNoise(AbstractNoise):
    """Normal errors with standard deviation `sigma`. The least temperature is 4σ².

    Choose it when you know the noise level. Only this law gives a risk estimate.
    """

    sigma: Float[Array, ""] = positive.field()

    def __init__(self, sigma: ArrayLike) -> None:
        self.sigma = positive.leaf("sigma", sigma)

    def least_temperature(self, extent: Extent | None = None) -> Array:
        return 4 * self.sigma**2

    def paper_temperature(self, extent: Extent) -> Array:
        """Proposition 1: (4 + 2/n)σ² + 2L²."""
        return (4 + 2 / extent.samples) * self.sigma**2 + 2 * extent.distance**2

    def sample(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
        """Independent errors from this law."""
        return self.sigma * jax.random.normal(key, shape, self.sigma.dtype)

    def sample_dummy(self, key: PRNGKeyArray, errors: Float[Array, "*batch samples"]) -> Array:
        """Those of assumption (A), which are independent of the errors."""
        n = errors.shape[-1]
        return self.sample(key, errors.shape).astype(errors.dtype) * math.sqrt(2 * n + 1) / n


class LaplaceNoise(AbstractNoise):
    """Laplace errors with standard deviation `sigma`. The least temperature is 4σ² + √2 σD.

    Choose it for errors whose tails decay exponentially.
    """

    sigma: Float[Array, ""] = positive.field()

    def __init__(self, sigma: ArrayLike) -> None:
        self.sigma = positive.leaf("sigma", sigma)

    def least_temperature(self, extent: Extent) -> Array:
        return 4 * self.sigma**2 + math.sqrt(2) * self.sigma * extent.diameter

    def paper_temperature(self, extent: Extent) -> Array:
        """Proposition 2: the greater of (8 + 4/n)σ² + 2L² and 4(1 + 1/n)σL̄."""
        n = extent.samples
        return jnp.maximum(
            (8 + 4 / n) * self.sigma**2 + 2 * extent.distance**2,
            4 * (1 + 1 / n) * self.sigma * extent.height,
        )

    def sample(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
        """Independent errors from this law."""
        return self.sigma / math.sqrt(2) * jax.random.laplace(key, shape, self.sigma.dtype)

    def sample_dummy(self, key: PRNGKeyArray, errors: Float[Array, "*batch samples"]) -> Array:
        """Those of assumption (A), which are independent of the errors."""
        n, (choice_key, size_key) = errors.shape[-1], jax.random.split(key)
        vanishes = jax.random.bernoulli(choice_key, (n / (n + 1)) ** 2, errors.shape)
        sizes = self.sample(size_key, errors.shape).astype(errors.dtype)
        return jnp.where(vanishes, 0, (1 + 1 / n) * sizes)


class BoundedNoise(AbstractNoise):
    """Errors within ±`bound`. The least temperature is 4B² + 4BD/3.

    That holds for any such law with mean zero. The paper's temperature and the dummy variables
    also need it to be symmetric.

    Choose it for responses in a known range, such as labels or proportions.
    """

    bound: Float[Array, ""] = positive.field()

    def __init__(self, bound: ArrayLike) -> None:
        self.bound = positive.leaf("bound", bound)

    def least_temperature(self, extent: Extent) -> Array:
        return _compute_bounded_temperature(self.bound, extent)

    def paper_temperature(self, extent: Extent) -> Array:
        """Corollary 1, repaired: 4(1 + 1/n)(B² + BD/3) + 2L². It is false without BD/3."""
        return _compute_bounded_paper_temperature(self.bound, extent)

    def sample_dummy(self, key: PRNGKeyArray, errors: Float[Array, "*batch samples"]) -> Array:
        """Those of Lemma 1."""
        return _sample_skorokhod_dummy(key, errors)


class SymmetricNoise(AbstractNoise):
    """Any symmetric errors ξ with E exp((|ξ|/scale)^power) ≤ moment.

    Errors up to a cutoff count as bounded noise, and the rest add a tail term to the bound.

    Choose it when you know only how fast the tails decay.
    """

    scale: Float[Array, ""] = positive.field()
    power: Float[Array, ""] = positive.field()
    moment: Float[Array, ""] = _moment.field()

    def __init__(self, scale: ArrayLike, power: ArrayLike = 1.0, moment: ArrayLike = 2.0) -> None:
        self.scale = positive.leaf("scale", scale)
        self.power = positive.leaf("power", power)
        self.moment = _moment.leaf("moment", moment)

    def least_temperature(self, extent: Extent) -> Array:
        return _compute_bounded_temperature(self._compute_cutoff(extent, False)[0], extent)

    def paper_temperature(self, extent: Extent) -> Array:
        """Corollary 2, repaired: that of `BoundedNoise` with B = scale · (2 log n)^(1/power)."""
        return _compute_bounded_paper_temperature(self._compute_cutoff(extent, True)[0], extent)

    def sample_dummy(self, key: PRNGKeyArray, errors: Float[Array, "*batch samples"]) -> Array:
        """Those of Lemma 1."""
        return _sample_skorokhod_dummy(key, errors)

    def tail_term(self, extent: Extent, paper: bool = False) -> Array:
        cutoff, probability = self._compute_cutoff(extent, paper)
        n = extent.samples
        # Each of the n errors may pass the cutoff, and this is the most that it can then cost.
        cost = n * extent.distance**2 if paper else cutoff * extent.diameter
        return n * probability * cost

    def _compute_cutoff(self, extent: Extent, paper: bool) -> tuple[Array, Array]:
        """The cutoff, and a bound on the chance that one error passes it."""
        # From 1/power on, x · exp(−(x/scale)^power) decreases.
        level = jnp.maximum((2 if paper else 1) * math.log(extent.samples), 1 / self.power)
        return self.scale * level ** (1 / self.power), self.moment * jnp.exp(-level)


def build_gaussian_noise(variance: Array) -> GaussianNoise:
    return cast_floats(GaussianNoise(jnp.sqrt(variance)), variance.dtype)


def validate_noise(noise: Any, kind: type = AbstractNoise) -> Any:
    if noise is not None and not isinstance(noise, kind):
        which = "a noise law such as " if kind is AbstractNoise else ""
        raise TypeError(
            f"`noise` must be {which}`expjax.GaussianNoise(sigma)`, or None to estimate it, "
            f"but is {noise!r}."
        )
    return noise


def _compute_bounded_temperature(bound: Array, extent: Extent) -> Array:
    return 4 * bound * (bound + extent.diameter / 3)


def _compute_bounded_paper_temperature(bound: Array, extent: Extent) -> Array:
    return (1 + 1 / extent.samples) * _compute_bounded_temperature(
        bound, extent
    ) + 2 * extent.distance**2


def _sample_skorokhod_dummy(key: PRNGKeyArray, errors: Array) -> Array:
    n = errors.shape[-1]
    flips = jax.random.bernoulli(key, 1 / (2 * n + 2), errors.shape)
    return jnp.where(flips, -2 - 1 / n, 1 / n).astype(errors.dtype) * errors
