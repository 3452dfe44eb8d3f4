"""Exponential weights over a continuous family, integrated on a finite set of parameters."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray, PyTree

from .._core.arrays import validate_count
from .._core.constraints import simplex
from .._core.log_domain import softmax
from .._core.products import dot
from .aggregate import Fit, raise_if_nan_fit, run_compiled_fit
from .convergence import warn_unless
from .finite import EWA
from .inputs import build_optional_leaf, check_length, validate_responses, validate_shape
from .noise import AbstractNoise

Model = Callable[[Any, Any], Array]

# The trapezoid rule is right to 1e-6 for a normal posterior that spans three effective nodes.
_MIN_EFFECTIVE_NODES = 3
_MIN_EFFECTIVE_DRAWS = 30


class FamilyFit(Fit):
    """A `Fit` whose members are `model(parameters[k], x)`. Its guarantee is against those members.

    Attributes:
        effective_sample_size: 1 / Σ weights².
        converged: Whether that is large enough for the weights to stand for the integral.
        monte_carlo_error: The standard error of each fitted value; None for quadrature.
    """

    model: Model
    parameters: PyTree
    effective_sample_size: Float[Array, ""]
    converged: Bool[Array, ""]
    monte_carlo_error: Float[Array, " samples"] | None

    @property
    def mean_parameters(self) -> PyTree:
        """The parameters, averaged by the weights."""
        return self._average_values(lambda fit: fit.parameters)

    def predict(self, points: Any) -> Array:
        """The aggregate at a new `x`."""
        return self._average_values(lambda fit: _evaluate_model(fit.model, fit.parameters, points))

    def _average_values(self, get_values: Callable[["FamilyFit"], PyTree]) -> PyTree:
        """The axes of a batch of fits come first."""
        if self.weights.ndim > 1:
            return jax.vmap(lambda fit: fit._average_values(get_values))(self)
        return jax.tree.map(
            lambda values: dot(
                jnp.moveaxis(values, 0, -1).astype(self.weights.dtype), self.weights
            ),
            get_values(self),
        )


def quadrature_ewa(
    model: Model,
    x: Any,
    y: ArrayLike,
    nodes: PyTree,
    weights: ArrayLike | None = None,
    noise: AbstractNoise | None = None,
    temperature: ArrayLike | None = None,
) -> FamilyFit:
    """`ewa` over a family with few parameters, by a quadrature rule for its prior.

    Choose it over `sampled_ewa` when a grid of nodes can cover the parameters.

    Args:
        model: `model(parameters, x)` gives one member's predictions, `[samples]`.
        x: Whatever `model` takes.
        y: As for `ewa`, and so are `noise` and `temperature`.
        nodes: Parameters: an array or a pytree of them, with a node on each leading index.
        weights: The rule's weights times the prior's density, of any sum. By default, equal.
    """
    nodes, weights = (
        jax.tree.map(jnp.asarray, nodes),
        build_optional_leaf(simplex, "weights", weights),
    )
    return _fit_on_nodes(model, x, y, nodes, weights, noise, temperature, sampled=False)


def sampled_ewa(
    model: Model,
    x: Any,
    y: ArrayLike,
    sample: Callable[[PRNGKeyArray], PyTree],
    key: PRNGKeyArray,
    draws: int = 4096,
    log_ratio: Callable[[Any], Array] | None = None,
    noise: AbstractNoise | None = None,
    temperature: ArrayLike | None = None,
) -> FamilyFit:
    """`ewa` over a family whose prior can be sampled, by importance sampling.

    Choose it when there are too many parameters for `quadrature_ewa`, and check `converged`.

    Args:
        model: As for `quadrature_ewa`, and so are `x`, `y`, `noise` and `temperature`.
        sample: `sample(key)` draws one set of parameters from the prior, or from a proposal.
        key: A JAX random key.
        draws: How many to take.
        log_ratio: For a proposal: the log of the prior's density over its own, up to a constant.
    """
    nodes = jax.vmap(sample)(jax.random.split(key, validate_count("draws", draws, 1)))
    weights = None if log_ratio is None else jax.jit(softmax)(jax.vmap(log_ratio)(nodes))
    return _fit_on_nodes(model, x, y, nodes, weights, noise, temperature, sampled=True)


def _fit_on_nodes(
    model: Model,
    x: Any,
    y: ArrayLike,
    nodes: PyTree,
    prior: ArrayLike | None,
    noise: AbstractNoise | None,
    temperature: ArrayLike | None,
    sampled: bool,
) -> FamilyFit:
    # As a pytree without leaves, a plain function can pass through `jit` inside the result.
    if jax.tree_util.all_leaves([model]):
        model = jax.tree_util.Partial(model)
    values = _evaluate_model(model, nodes, x)
    if values.ndim != 2:
        raise ValueError(f"`model` must return shape `[samples]`, but returns {values.shape[1:]}.")
    values = validate_shape("model(nodes, x)", values, "nodes", "samples")
    y = validate_responses(y, "model(parameters, x)", values.shape[1])
    settings = EWA(noise, temperature, prior)
    if settings.prior is not None:
        check_length("`weights`", len(settings.prior), "entries", "`nodes`", len(values))
    fit, size, converged, error = _fit_with_errors(settings, values, y, sampled)
    raise_if_nan_fit(fit, "model(nodes, x)", values)
    warn_unless(
        converged,
        "The weight sits on too few parameter values: see `effective_sample_size`. Use more of "
        "them, or place them nearer to the data.",
    )
    shared = {field.name: getattr(fit, field.name) for field in dataclasses.fields(fit)}
    return FamilyFit(
        **shared,
        model=model,
        parameters=nodes,
        effective_sample_size=size,
        converged=converged,
        monte_carlo_error=error,
    )


@jax.jit(static_argnames="sampled")
def _fit_with_errors(
    settings: EWA, values: Float[Array, "nodes samples"], y: Array, sampled: bool
) -> tuple[Fit, Array, Array, Array | None]:
    fit = run_compiled_fit(settings, values.T, y)
    size = 1 / (fit.weights**2).sum()
    if not sampled:
        return fit, size, size >= _MIN_EFFECTIVE_NODES, None
    gaps = values.astype(size.dtype) - fit.fitted[None]
    error = jnp.sqrt(((fit.weights[:, None] * gaps) ** 2).sum(0))
    return fit, size, size >= _MIN_EFFECTIVE_DRAWS, error


def _evaluate_model(model: Model, nodes: PyTree, x: Any) -> Array:
    """Not compiled as a whole, which would be done anew for each `lambda`."""
    return jax.vmap(lambda parameters: model(parameters, x))(nodes)
