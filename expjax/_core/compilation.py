"""Workarounds, each for a measured cost of equinox or of XLA's CPU backend."""

from collections.abc import Callable
from typing import Any, cast

import jax
import jax.numpy as jnp
from jaxtyping import Array

# Distinguishes the branches of `use_fast_path` from those of a user's `platform_dependent`.
FAST_PATH_SCOPE = "expjax_fast_path"


class _PartialMethod:
    def __init__(self, method: Callable[..., Any]) -> None:
        self.method = method

    def __get__(self, module: Any, kind: type | None = None) -> Callable[..., Any]:
        if module is None:
            return self.method
        bound = jax.tree_util.Partial(self.method, module)
        bound.__doc__ = self.method.__doc__
        return bound


def bind_as_partial[Method: Callable[..., Any]](method: Method) -> Method:
    """Still a pytree once bound. Equinox's own binding costs several calls of a `jit`."""
    return cast(Method, _PartialMethod(method))


def inline_jit_calls[Function: Callable[..., Any]](function: Function) -> Function:
    """For traced code with no long loop, which this would unroll.

    Each function of `jax.numpy` is a `jit` of its own. Without those, `vmap` traces thrice as fast.
    """
    return jax.disable_jit()(function)


def use_fast_path(is_valid: Array, fast: Callable[[], Any], general: Callable[[], Any]) -> Any:
    """`general()`, which `fast()` equals if `is_valid`.

    Only the CPU branches. A GPU would copy the condition to the host, and wait for it.
    """
    general = jax.jit(general, inline=True)  # to trace it once
    with jax.named_scope(FAST_PATH_SCOPE):
        return jax.lax.platform_dependent(
            cpu=lambda: jax.lax.cond(is_valid, fast, general), default=general
        )


def call_unfused(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)`, compiled apart from what comes before and after it.

    On the CPU, XLA otherwise moves a polynomial into the loops that use it, and stores every
    coefficient that was looked up. It fuses across a barrier, but not a branch.
    """
    function = jax.jit(function, inline=True)  # to trace it once

    def return_zeros(*arguments: Any) -> Any:
        return jax.tree.map(jnp.zeros_like, jax.eval_shape(function, *arguments))

    def call_in_branch(*arguments: Any) -> Any:
        is_taken = jax.lax.optimization_barrier(jnp.array(True))
        return jax.lax.cond(is_taken, function, return_zeros, *arguments)

    return jax.lax.platform_dependent(*arguments, cpu=call_in_branch, default=function)
