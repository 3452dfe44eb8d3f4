"""A state records its hyperparameters, since a bound needs the same ones in every update."""

import dataclasses
import zlib
from collections.abc import Iterator
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, UInt32

from .._core.arrays import mask_invalid, select_tree
from .learner import AbstractLearner
from .records import State

# Priors that differ by less in every log weight count as equal, and the difference as rounding.
_PRIOR_TOLERANCE = 1e-4
_FLOAT32_BITS, _REMAINING_BITS = 24, 29
_HASH_MULTIPLIER = np.uint32(0x9E3779B1)


def compute_digest(forecaster: Any, with_prior: bool = False) -> UInt32[Array, "2"]:
    """Hashes of the classes and hyperparameters in float32, and of the bits that float32 drops."""
    items = list(_list_settings(forecaster, None if with_prior else forecaster.rule.prior))
    text = " ".join(item for item in items if isinstance(item, str))
    seed = np.array([zlib.crc32(text.encode()), 0], np.uint32)
    arrays = [jnp.ravel(item).astype(float) for item in items if not isinstance(item, str)]
    if not arrays:
        return jnp.asarray(seed)
    mantissas, exponents = jnp.frexp(jax.lax.stop_gradient(jnp.concatenate(arrays)))
    scaled = mantissas * 2.0**_FLOAT32_BITS
    high, low = scaled.round(), (scaled - scaled.round()) * 2.0**_REMAINING_BITS
    words = jnp.stack([high.astype("int32") + exponents * 0x2545F491, low.astype("int32")])
    words = (words.astype("uint32") + np.arange(len(high), dtype="uint32")[None]) * _HASH_MULTIPLIER
    return ((words ^ (words >> 15)) * _HASH_MULTIPLIER).sum(1, dtype="uint32") + seed


def record_hyperparameters(forecaster: AbstractLearner, state: State, n_experts: int) -> State:
    """`state` for updates by `forecaster`. If earlier ones used other values, its bound is void.

    `n_experts` exceeds the state's count when experts join. Their prior is then recorded too.
    """
    dtype, digest = state.total_loss.dtype, compute_digest(forecaster)
    log_prior = jax.lax.stop_gradient(forecaster.rule.get_log_prior(n_experts, dtype))
    shared = log_prior[: len(state.log_prior)]
    is_unsupported = jnp.isinf(shared) & jnp.isinf(state.log_prior)
    ratios = jnp.where(is_unsupported, 0, shared) - jnp.where(is_unsupported, 0, state.log_prior)
    drift = sum(jnp.where(is_unsupported, -jnp.inf, each).max() for each in (ratios, -ratios))
    is_same = (digest[0] == state.digest[0]) & (drift <= _PRIOR_TOLERANCE)
    drift += (digest[1] != state.digest[1]).astype(dtype) * 2.0 ** (2 - _FLOAT32_BITS)
    return dataclasses.replace(
        state,
        is_bounded=state.is_bounded & (is_same | (state.rounds == 0)),
        log_prior=log_prior,
        digest=digest,
        rounding_errors=state.rounding_errors
        + jnp.where(is_same & (state.rounds > 0) & np.array([False, True]), drift, 0),
    )


def record_updates(
    forecaster: AbstractLearner, before: State, after: State, shape: tuple[int, ...]
) -> State:
    """`after`, with the hyperparameters of `forecaster` recorded if it made any update.

    `shape` is that of one forecast.
    """
    n_outcomes = jnp.maximum(after.n_outcomes, max(shape, default=0))
    names = "is_bounded", "log_prior", "digest", "rounding_errors", "n_outcomes"
    recorded = dataclasses.replace(after, rounds=before.rounds, n_outcomes=n_outcomes)
    recorded = record_hyperparameters(forecaster, recorded, len(after.log_prior))
    new, old = ({name: getattr(state, name) for name in names} for state in (recorded, after))
    return dataclasses.replace(after, **select_tree(after.rounds > before.rounds, new, old))


def restrict_bound(bound: Array, state: State) -> Array:
    """`bound` plus the rounding error of the losses, or infinity if `state` voids it."""
    holds = state.is_bounded & jnp.isfinite(state.total_loss)
    bound = jnp.where(holds, bound + state.rounding_errors[0], jnp.inf)
    return mask_invalid(~jnp.isnan(state.total_loss), bound)


def _list_settings(node: Any, excluded: Any) -> Iterator[Any]:
    """Class names and static options as strings, and hyperparameters as arrays."""
    if isinstance(node, eqx.Module):
        yield type(node).__name__
        for field in dataclasses.fields(node):
            value = getattr(node, field.name)
            if not field.metadata.get("affects_bound", True):
                continue
            if field.metadata.get("static"):
                yield from [repr(value)] * isinstance(value, bool | int | float | str)
            else:
                yield from _list_settings(value, excluded)
    elif node is not excluded:
        yield from jax.tree.leaves(node)
