"""From bookmakers' decimal odds to probabilities. The methods have outcomes on the first axis."""

import functools
import math
from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from .._core.arrays import as_real_array, get_working_dtype, is_traced, mask_invalid
from .._core.devices import select_by_platform
from .._core.reductions import any_over, max_over, min_over, sum_over
from .._core.violations import (
    ViolationMasks,
    describe_entry,
    merge_violations,
    raise_first_violation,
)
from .numerics.roots import find_decreasing_root
from .numerics.simplex import project_on_simplex

Method = Literal["power", "basic", "shin", "odds_ratio", "additive"]

_CPU_BLOCK_ELEMENTS = 2**15  # so that the solver's steps stay in the cache


def implied_probabilities(
    odds: Float[ArrayLike, "*batch outcomes"], method: Method = "power"
) -> Float[Array, "*batch outcomes"]:
    """Converts a bookmaker's decimal odds a_i to probabilities, by removing the margin.

    Use it to turn bookmakers into experts for `run`. Odds that contain a NaN give NaN, which `run`
    treats as a sleeping expert. Margins may be negative. Under "power" and "odds_ratio", an outcome
    with odds of exactly 1 gets probability 1, which is the limit. Derivatives are exact, by the
    implicit function theorem.

    Args:
        odds: What a winning stake of 1 returns, for each outcome on the last axis. At least 1.
        method: Each has one parameter, which is set so that the probabilities sum to 1.

            - "power": a_i^(−γ), formula (3) of Vovk and Zhdanov. It takes most from long shots.
            - "basic": in proportion to 1/a_i, their formula (26).
            - "shin": Shin's model, in which a share z of the stakes comes from insiders.
            - "odds_ratio": p_i/(1 − p_i) = 1/(c (a_i − 1)).
            - "additive": 1/a_i − m, or 0 where that is negative.
    """
    if method not in _METHODS:
        raise ValueError(f"`method` must be one of {', '.join(_METHODS)}, but is {method!r}.")
    return _validate_and_convert(_METHODS[method], odds)


def overround(odds: Float[ArrayLike, "*batch outcomes"]) -> Float[Array, "*batch"]:
    """Returns the bookmaker's margin, Σ 1/a_i − 1, for decimal odds a_i on the last axis.

    Use it to compare bookmakers or to find implausible quotes. Fair odds give 0.
    """
    return _validate_and_convert(_compute_margin, odds)[..., 0]


def _get_odds_violations(odds: Any) -> ViolationMasks:
    requirement = "decimal odds are finite and at least 1 (mark a missing quote with NaN)"
    return {requirement: (odds < 1) | (odds == np.inf)}


def _validate_and_convert(convert: Callable[[Array], Array], odds: Any) -> Array:
    odds = as_real_array("odds", odds)
    if odds.ndim == 0 or odds.shape[-1] < 2:
        raise ValueError(
            f"`odds` needs at least two outcomes on its last axis, but has shape {odds.shape}."
        )
    result, is_valid = _convert_in_blocks(convert, odds)
    if not is_traced(odds) and (is_traced(is_valid) or not is_valid):
        raise_first_violation(
            _get_odds_violations(np.asarray(odds)), lambda at: describe_entry("odds", odds, at)
        )
    return result


@functools.partial(jax.jit, static_argnums=0)
def _convert_in_blocks(convert: Callable[[Array], Array], odds: Array) -> tuple[Array, Array]:
    *batch, n = odds.shape

    def convert_block(rows: Array) -> tuple[Array, Array]:
        block = rows.T.astype(get_working_dtype(odds))
        is_missing = any_over(jnp.isnan(block))[None]
        is_invalid = any_over(merge_violations(_get_odds_violations(block)))[None]
        result = mask_invalid(~is_invalid, convert(jnp.where(is_missing | is_invalid, n, block)))
        return jnp.where(is_missing, jnp.nan, result).T, ~is_invalid.any()

    def convert_all_quotes(count: int) -> tuple[Array, Array]:
        size = math.ceil(length / count)
        padding = [(0, count * size - length), (0, 0)]
        rows = jnp.pad(odds.reshape(length, n), padding, constant_values=n)
        results, is_valid = jax.lax.map(convert_block, rows.reshape(count, size, n))
        width = results.shape[-1]
        return results.reshape(-1, width)[:length].reshape(*batch, width), is_valid.all()

    length = math.prod(batch)
    return select_by_platform(
        convert_all_quotes, max(1, math.ceil(odds.size / _CPU_BLOCK_ELEMENTS)), 1
    )


def _compute_margin(odds: Array) -> Array:
    return sum_over(1 / odds)[None] - 1


def _normalize_weights(weights: Array) -> Array:
    return weights / sum_over(weights)[None]


def _solve_family(
    family: Callable[[Array], Array], initial_value: float, low: Array, high: Array
) -> Array:
    """The member of a decreasing `family` that sums to 1, for a parameter in [low, high]."""
    # Newton's method continues for a few steps after this, each of which squares the error.
    tolerance = float(jnp.finfo(low.dtype).eps) ** 0.75
    root = find_decreasing_root(
        lambda x: sum_over(family(x[None])) - 1, initial_value, low, high, tolerance
    )
    return _normalize_weights(family(root[None]))


def _extend_to_unit_odds(convert: Callable[[Array], Array]) -> Callable[[Array], Array]:
    def convert_with_limit(odds: Array) -> Array:
        is_certain = odds == 1
        has_certain = any_over(is_certain)[None]
        regular = convert(jnp.where(has_certain, len(odds), odds))
        return _normalize_weights(jnp.where(has_certain, is_certain.astype(odds.dtype), regular))

    return convert_with_limit


def _convert_power(odds: Array) -> Array:
    logs, log_n = jnp.log(odds), float(np.log(len(odds)))
    low, high = log_n / max_over(logs), log_n / min_over(logs)
    return _solve_family(lambda gamma: jnp.exp(-gamma * logs), 1.0, low, high)


def _convert_odds_ratio(odds: Array) -> Array:
    gains, others = odds - 1, len(odds) - 1
    low, high = jnp.log(others / max_over(gains)), jnp.log(others / min_over(gains))
    return _solve_family(lambda log_c: 1 / (1 + jnp.exp(log_c) * gains), 0.0, low, high)


def _convert_shin(odds: Array) -> Array:
    squares = _normalize_weights(1 / odds) / odds

    def compute_probabilities(z: Array) -> Array:
        # The positive root of (1 − z) p² + z p = squares, in the form that does not cancel.
        root = jnp.sqrt(z**2 + 4 * (1 - z) * squares)
        return jnp.where(z < 0, root - z, 2 * squares) / jnp.where(z < 0, 2 * (1 - z), root + z)

    ones = jnp.ones_like(odds[0])
    return _solve_family(compute_probabilities, 0.0, -ones / (len(odds) - 1), ones)


_METHODS: dict[str, Callable[[Array], Array]] = {
    "power": _extend_to_unit_odds(_convert_power),
    "basic": lambda odds: _normalize_weights(1 / odds),
    "shin": _convert_shin,
    "odds_ratio": _extend_to_unit_odds(_convert_odds_ratio),
    "additive": lambda odds: project_on_simplex(1 / odds),
}
