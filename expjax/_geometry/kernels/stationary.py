"""The heat and Matérn kernels, which are invariant under the space's isometries."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from ..._core.arrays import mask_invalid
from ..._core.constraints import positive, satisfies_constraints
from .. import subordination
from ..spaces.base import AbstractSpace, Profile
from ..spaces.points import AbstractPointSpace
from .base import AbstractKernel, scale_constraint, validate_point_space

# The integral over time has a tail of length 1/ν.
_MIN_NU = 0.01
_smoothness = dataclasses.replace(
    positive,
    requirement=f"a finite number of at least {_MIN_NU} (`HeatKernel` is the limit at infinity)",
    holds=lambda nu: (nu >= _MIN_NU) & (nu < np.inf),
    to_free=lambda nu: positive.to_free(jnp.maximum(nu - _MIN_NU, _MIN_NU**3)),
    from_free=lambda free, start: _MIN_NU + positive.from_free(free, start),
)


class HeatKernel(AbstractKernel):
    """The heat kernel at time t, normalised as h(t, d(x, y)) / h(t, 0).

    Choose it for very smooth functions. It is the positive definite counterpart of the Gaussian
    kernel: near a point it is exp(−d²/4t), with length scale √(2t).

    As t grows it tends to the spherical function φ₀, and not to 1. φ₀ decays exponentially, at a
    rate that grows with the dimension. For a longer range, reduce the curvature or use
    `TangentKernel`.

    Examples:
        >>> import expjax as ej
        >>> space = ej.Hyperbolic(3)
        >>> X = space.from_tangent([[0.0, 0.0, 0.0], [1.0, 0.0, 0.0], [0.0, 2.0, 0.0]])
        >>> gram = ej.HeatKernel(space, t=1.0)(X)
        >>> [round(float(x), 3) for x in gram[0]]
        [1.0, 0.663, 0.203]
    """

    space: AbstractPointSpace
    t: Array = scale_constraint.field()

    def __init__(self, space: AbstractSpace, t: ArrayLike) -> None:
        self.space = validate_point_space(space)
        self.t = scale_constraint.leaf("t", t)

    def _compute_matrix(self, X: Array, Y: Array, as_log: bool) -> Array:
        profile = Profile(_compute_log_heat, (self.t,), is_mixture=False)
        return _compute_radial_matrix(self, profile, 2, X, Y, as_log)


class MaternKernel(AbstractKernel):
    """The kernel of (2ν/lengthscale² − Δ − |ρ|²)^(−ν − n/2), divided by its value on the diagonal.

    Choose it for functions that are rougher than `HeatKernel` assumes. `nu` sets the smoothness,
    and 0.5, 1.5 and 2.5 are usual values.

    The Laplacian is shifted so that its spectrum starts at zero. As ν grows, this tends to
    `HeatKernel` at t = lengthscale²/2. For ν ≤ 1 it is not twice differentiable where x = y, and
    its gradient in the points is taken to be zero there.
    """

    space: AbstractPointSpace
    nu: Array = _smoothness.field()
    lengthscale: Array = scale_constraint.field()

    def __init__(self, space: AbstractSpace, nu: ArrayLike, lengthscale: ArrayLike) -> None:
        self.space = validate_point_space(space)
        self.nu = _smoothness.leaf("nu", nu)
        self.lengthscale = scale_constraint.leaf("lengthscale", lengthscale)

    def _compute_matrix(self, X: Array, Y: Array, as_log: bool) -> Array:
        profile = Profile(
            subordination.compute_log_matern, (self.nu, self.lengthscale), is_mixture=True
        )
        return _compute_radial_matrix(self, profile, 1, X, Y, as_log)


def _compute_log_heat(space: AbstractSpace, t: Array, *position: Array) -> Array:
    correction = space._build_correction(position)(t)
    return correction - space._compute_squared_distance(position) / (4 * t)


def _compute_radial_matrix(
    kernel: AbstractKernel, profile: Profile, length_power: int, X: Array, Y: Array, as_log: bool
) -> Array:
    """The last of `profile.parameters` is a length to the power `length_power`."""
    dtype, (*others, bandwidth) = X.real.dtype, profile.parameters
    space, scale = kernel.space._split_scale(dtype)
    bandwidth = bandwidth.astype(float) * jnp.asarray(scale, float) ** length_power

    # Below `minimum` a derivative overflows. There, log k ∝ 1 / bandwidth.
    limits = jnp.finfo(dtype)
    minimum, maximum = float(limits.tiny) ** 0.4, float(limits.max) / 256
    log_ratio = jax.nn.relu(math.log(minimum) - jnp.log(bandwidth)).astype(dtype)
    ratio = jnp.exp(jnp.minimum(log_ratio, math.log(maximum)))

    is_valid = satisfies_constraints(kernel)
    parameters = (*others, jnp.clip(bandwidth, minimum, maximum))
    profile = profile._replace(
        parameters=tuple(mask_invalid(is_valid, each.astype(dtype)) for each in parameters)
    )
    rows = scale * X

    def convert_logs(logs: Array) -> Array:
        return ratio * logs if as_log else jnp.exp(ratio * logs)

    return space._compute_gram(profile, rows, rows if Y is X else scale * Y, convert_logs)
