"""Detects float64 input that loses its information in JAX's default cast to float32."""

import math
from typing import Any

import jax
import numpy as np

from .losses.base import AbstractLoss

_SAMPLED_ROUND_COUNT = 64
_MIN_DIFFERENCE_COUNT = 3
# Relative differences below this are rounding errors of float64, and not information.
_NOISE_LEVEL = 1e-13


def check_float32_cast(loss: AbstractLoss, advice: Any, outcomes: Any = None) -> None:
    """Raises if the cast changes most errors of the experts by more than a quarter.

    Without `outcomes`, it compares the experts with the first of them.
    """
    is_cast = isinstance(advice, np.ndarray) and advice.itemsize > 4 and advice.size
    if jax.config.jax_enable_x64 or not (is_cast and loss.has_units):
        return
    advice = advice[None] if advice.ndim == 1 + loss.forecast_ndim else advice
    shape = advice.shape[: -1 - loss.forecast_ndim]
    count = math.prod(shape)
    rows = np.unravel_index(np.arange(0, count, max(1, count // _SAMPLED_ROUND_COUNT)), shape)
    advice = advice[rows].T
    has_outcomes = isinstance(outcomes, np.ndarray) and loss.advice_name == "advice"
    has_outcomes &= not loss.outcome_ndim
    reference = outcomes[rows] if has_outcomes else advice[..., :1, :]
    with np.errstate(all="ignore"):
        exact = advice - reference.astype(float)
        error = advice.astype(np.float32) - reference.astype(np.float32) - exact
        is_informative = abs(exact) > _NOISE_LEVEL * abs(advice)
        lost_count = np.count_nonzero(is_informative & (4 * abs(error) > abs(exact)))
    if lost_count >= max(_MIN_DIFFERENCE_COUNT, np.count_nonzero(is_informative) / 2):
        raise ValueError(
            f"`{loss.advice_name}` has values of about {np.nanmedian(abs(advice)):.3g} with "
            f"differences of about {np.median(abs(exact[is_informative])):.3g}, which float32 "
            "cannot represent. "
            "Call `jax.config.update('jax_enable_x64', True)`, or subtract a common offset from "
            "the advice and the outcomes."
        )
