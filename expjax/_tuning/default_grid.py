"""The grid that `Calibrated` uses unless it is given one. The data's units do not affect it."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._core.hyperparameters import list_hyperparameters
from .._core.reductions import max_entry
from .._online.forecasters.base import AbstractForecaster
from .._online.losses.mixable import is_mixable
from .._online.rules.fixed_share import FixedShare

# Multiples of the mixability, or of one over the greatest loss.
_RATES = 2.0 ** np.arange(-7, 6)
# Multiples of one over the first spread of losses, which is a far rougher unit.
_RELATIVE_RATES = 10 ** np.arange(-6, 2.1, 0.5)
_SHARES = 10.0 ** np.arange(-5, 0)


def get_default_grid(forecaster: AbstractForecaster) -> tuple[dict[str, Any], bool]:
    """Values by path with the rates first, and whether those still need `scale_rates`."""
    rule, loss = forecaster.rule, forecaster.loss
    paths = {id(each.value): each.path for each in list_hyperparameters(forecaster)}
    if rule.rate is None or id(rule.rate) not in paths:
        raise ValueError(f"This {type(rule).__name__} has no rate to calibrate: give a `grid`.")
    if is_mixable(loss):
        rates = loss.mixability * _RATES
    else:
        rates = _RELATIVE_RATES if loss.greatest is None else _RATES / loss.greatest
    shares = {paths[id(rule.alpha)]: _SHARES} if isinstance(rule, FixedShare) else {}
    return {paths[id(rule.rate)]: rates} | shares, rates is _RELATIVE_RATES


def update_unit(unit: Array, losses: Float[Array, " experts"], awake: Array) -> Array:
    """`unit` if it is known, or else the spread of these losses, if it is more than rounding."""
    is_counted = (awake > 0) & jnp.isfinite(losses)
    losses = jnp.where(is_counted, losses, 0)
    size = max_entry(jnp.abs(losses))
    spread = sum(max_entry(jnp.where(is_counted, each, -size)) for each in (losses, -losses))
    exceeds_rounding = spread > float(jnp.finfo(losses.dtype).eps) ** 0.5 * size
    return jnp.where((unit == 0) & exceeds_rounding, spread, unit)


def scale_rates(rates: Array, unit: Array) -> Array:
    """Until the unit is known, the weights stay at the prior."""
    return jnp.where(unit > 0, rates / jnp.where(unit > 0, unit, 1), jnp.finfo(rates.dtype).tiny)
