"""Exponential weights over models whose parameters are stacked on a first axis."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from ..._core.alignment import copy_aligned
from ..._core.arrays import append_axes, as_real_array, cast_floats, get_working_dtype, mask_invalid
from ..._core.constraints import satisfies_constraints, simplex
from ..._core.log_domain import compute_tempered_weights
from ..._core.reductions import all_over_vmap
from ..._core.violations import describe_entry, raise_first_violation
from ..forecasters.allocator import Allocator
from ..rules.hedge import Hedge
from ..validation import check_expert_count


def exponential_weights(
    losses: ArrayLike, eta: ArrayLike, prior: ArrayLike | None = None
) -> Float[Array, " members"]:
    """Returns weights in proportion to prior · exp(−eta · losses), from one loss for each member.

    Use it to weight trained models by their validation losses, for example for `mix_parameters`. A
    member whose loss is NaN or infinite, as after a run that diverged, gets no weight.
    """
    losses, rule = as_real_array("losses", losses), Hedge(eta, prior)
    if losses.ndim != 1:
        raise ValueError(f"`losses` must have shape [members], but has shape {losses.shape}.")
    check_expert_count(Allocator(rule), len(losses))
    weights, has_no_usable = _compute_weights(rule, losses.astype(get_working_dtype(losses)))
    violations = {"some member with prior weight must have a finite loss": has_no_usable}
    raise_first_violation(violations, lambda at: describe_entry("losses", losses, at))
    return weights


@jax.jit
def _compute_weights(rule: Hedge, losses: Array) -> tuple[Array, Array]:
    rule = cast_floats(rule, losses.dtype)
    is_usable = jnp.isfinite(losses) & rule.is_supported(len(losses))
    log_prior = jnp.where(is_usable, rule.get_log_prior(len(losses), losses.dtype), -jnp.inf)
    weights = compute_tempered_weights(losses, log_prior, 1 / rule.eta)
    return mask_invalid(is_usable.any() & satisfies_constraints(rule), weights), ~is_usable.any()


def mix_parameters[Tree](members: Tree, weights: ArrayLike) -> Tree:
    """Averages each floating-point array of `members` over its first axis, with `weights`.

    Use it to merge checkpoints or fine-tuned copies of one model into a single model. A member of
    weight zero may contain anything. Other arrays, such as step counts, are taken from the member
    of greatest weight, and leaves that are not arrays are kept.

    Args:
        members: A pytree, such as an equinox model made under `vmap`.
        weights: A weight for each member, of any sum.
    """
    weights = simplex.leaf("weights", weights)
    arrays, static = eqx.partition(members, eqx.is_array)
    for path, array in jax.tree.leaves_with_path(arrays):
        if array.shape[:1] != weights.shape:
            raise ValueError(
                f"There are {len(weights)} `weights`, but `members{jax.tree_util.keystr(path)}` "
                f"has shape {array.shape}. Stack the members on a first axis."
            )
    return eqx.combine(_mix_arrays(jax.tree.map(copy_aligned, arrays), weights), static)


@jax.jit
def _mix_arrays(arrays: Any, weights: Array) -> Any:
    weights = mask_invalid(simplex.holds(weights), weights / weights.sum())

    def mix_array(array: Array) -> Array:
        if not jnp.issubdtype(array.dtype, jnp.inexact):
            return array[weights.argmax()]
        widened = array.astype(jnp.float32) if array.dtype.itemsize < 4 else array
        fractions = weights.astype(widened.dtype)

        def compute_mean(members: Array) -> Array:
            return jnp.tensordot(fractions, members, 1, precision="highest").astype(array.dtype)

        def compute_masked_mean(members: Array) -> Array:
            return compute_mean(
                jnp.where(append_axes(fractions == 0, members) & ~jnp.isfinite(members), 0, members)
            )

        # The mask copies every member.
        return jax.lax.cond(
            all_over_vmap((fractions != 0).all()), compute_mean, compute_masked_mean, widened
        )

    return jax.tree.map(mix_array, arrays)
