"""Logits, with the classes on the last axis. A vector whose maximum is not finite counts as zeros.

The derivatives are written out, since the automatic ones store several arrays of the input's size.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..._core.reductions import max_over, sum_over


def split_logits(logits: Float[Array, "*batch classes"]) -> tuple[Array, Array]:
    """The logits less their maximum, and the log of the sum of their exponentials."""
    fixed = jax.lax.stop_gradient(logits)
    offset = fixed.max(-1, keepdims=True)
    is_valid = jnp.isfinite(offset)
    shifted = jnp.where(is_valid, logits - offset, 0)
    # A sum of `shifted` would make XLA store it first.
    total = jnp.where(is_valid[..., 0], jnp.exp(fixed - offset).sum(-1), logits.shape[-1])
    return shifted, _attach_softmax(jnp.log(total), shifted)


def normalize_logits(logits: Float[Array, "*batch classes"]) -> Array:
    shifted, log_total = split_logits(logits)
    return shifted - log_total[..., None]


def mix_logits(log_weights: Float[Array, "*batch experts"], logits: Array) -> Array:
    """ln Σ_k weight_k · softmax(logits_k), for logits of shape [*batch, experts, classes]."""
    shifted, log_total = split_logits(logits)
    return _sum_experts(shifted, normalize_logits(log_weights) - log_total)


@jax.custom_jvp
def _attach_softmax(log_total: Array, shifted: Array) -> Array:
    """`log_total`, with its derivative in `shifted`."""
    return log_total


@_attach_softmax.defjvp
def _attach_softmax_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> Any:
    log_total = _attach_softmax(*primals)
    return log_total, (jnp.exp(primals[1] - log_total[..., None]) * tangents[1]).sum(-1)


@jax.custom_jvp
def _sum_experts(shifted: Array, log_factors: Array) -> Array:
    logs = shifted + log_factors[..., None]
    offset = _zero_if_masked(max_over(logs, -2))
    return offset + jnp.log(sum_over(jnp.exp(logs - offset[..., None, :]), -2))


@_sum_experts.defjvp
def _sum_experts_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> Any:
    total = _sum_experts(*primals)
    fractions = jnp.exp(primals[0] + primals[1][..., None] - _zero_if_masked(total)[..., None, :])
    from_factors = jnp.einsum("...k,...kc->...c", tangents[1], fractions, precision="highest")
    return total, (fractions * tangents[0]).sum(-2) + from_factors


def _zero_if_masked(logs: Array) -> Array:
    return jnp.where(logs > -jnp.inf, logs, 0)
