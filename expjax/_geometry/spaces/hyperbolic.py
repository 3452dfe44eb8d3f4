"""Real hyperbolic space of any negative curvature, with points in either of two models."""

import dataclasses
import functools
import math
from collections.abc import Callable
from types import ModuleType
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from ..._core.arrays import attach_derivatives, is_traced, mask_invalid, validate_count
from ..._core.compilation import call_unfused
from ..._core.constraints import positive
from ..approximation.special import (
    compute_acosh1p_squared,
    compute_safe_sqrt,
    compute_sinhc_of_root,
)
from ..estimates import Estimates
from ..models import hyperboloid, poincare
from ..roots import RootSystem
from ..validation import (
    align_batch_ranks,
    broadcast_batch_shapes,
    convert_to_floats,
    find_nonpositive_entries,
    to_host_array,
    validate_array,
    validate_requirement,
)
from .base import Profile, compute_log_correction
from .points import AbstractPointSpace
from .rank_one import AbstractRankOne, RankOne, check_dimension

_negative = dataclasses.replace(
    positive,
    requirement="a negative, finite number",
    holds=lambda x: positive.holds(-x),
    to_free=lambda x: positive.to_free(-x),
    from_free=lambda free, start: -positive.from_free(free, start),
)


class AbstractHyperbolic(AbstractRankOne, AbstractPointSpace):
    """The base class of the two models of real hyperbolic space.

    Points and tangent vectors lie along the last axis, and the other axes broadcast.

    Rounding moves a point at distance r from the origin by about eps · sinh r. Where that passes
    10⁻³, at r = 10.4 in float32 and 30.5 in float64, the point is *far*. Each model states which
    operations reject far points. These lengths are in units of 1/√−curvature.
    """

    name: str = eqx.field(static=True)
    unit_roots: RootSystem = eqx.field(static=True, repr=False)
    # Exactly one of these is None. An optimizer must not change a constant curvature, as the
    # user's points would no longer be on the manifold.
    constant_curvature: float | None = eqx.field(static=True, repr=False)
    variable_curvature: Array | None = eqx.field(repr=False, metadata={"constraint": _negative})
    _model: ClassVar[ModuleType]

    def __init__(self, n: int, curvature: ArrayLike = -1.0) -> None:
        self.unit_roots = RootSystem.rank_one(check_dimension(validate_count("n", n, 2)) - 1, 0)
        if isinstance(curvature, int | float | np.integer | np.floating):
            _negative.check("curvature", np.float64(curvature))
            self.constant_curvature, self.variable_curvature = float(curvature), None
            self.name = f"H^{n}" + ("" if curvature == -1 else f" of curvature {curvature:.6g}")
        else:
            self.constant_curvature = None
            self.variable_curvature = _negative.leaf("curvature", curvature)
            self.name = f"H^{n} of variable curvature"

    @property
    def curvature(self) -> Any:
        """The sectional curvature: a constant Python float, or an array leaf of the space."""
        return self.constant_curvature or self.variable_curvature

    @property
    def roots(self) -> RootSystem:
        """The root system, which requires a concrete `curvature`."""
        if self.constant_curvature == -1:
            return self.unit_roots
        if is_traced(self.curvature):
            raise ValueError(
                "`roots`, `estimates` and products of spaces need a concrete `curvature`, but it "
                "is traced. Give it as a Python number."
            )
        return RootSystem.rank_one(self.m_alpha, 0, math.sqrt(-self.curvature))

    @property
    def rho(self) -> Any:
        """The number (n − 1) · √−curvature / 2."""
        return self.m_alpha / 2 * self._split_scale(float)[1]

    @property
    def estimates(self) -> Estimates:
        """Bounds and asymptotics, which require a concrete `curvature`."""
        return Estimates(RankOne(self.m_alpha, root_length=self._root_length))

    @property
    def point_shape(self) -> tuple[int, ...]:
        """The shape of one point: (n + 1,) on the hyperboloid, and (n,) in the ball."""
        return self._model.build_origin(self.dimension).shape

    @property
    def origin(self) -> Array:
        """The point that `from_tangent` gives for the zero vector."""
        return jnp.asarray(self._build_origin(jnp.result_type(float)))

    def distance(self, x: ArrayLike, y: ArrayLike) -> Array:
        """Returns the geodesic distance between x and y.

        Its gradient is zero where x = y. Use `squared_distance` for second derivatives there.
        """
        return _compute_distance(self, *self._validate_pair(*convert_to_floats(x=x, y=y)))

    def squared_distance(self, x: ArrayLike, y: ArrayLike) -> Array:
        """Returns the squared geodesic distance, which is smooth also where x = y."""
        return _compute_squared_distance(self, *self._validate_pair(*convert_to_floats(x=x, y=y)))

    def exp_map(self, x: ArrayLike, v: ArrayLike) -> Array:
        """Returns the point at unit time on the geodesic from x with velocity v."""
        x, v = self._validate_step(*convert_to_floats(x=x, v=v))
        return self._validate_range("exp_map(x, v)", _compute_exp_map(self, x, v))

    def log_map(self, x: ArrayLike, y: ArrayLike) -> Array:
        """Returns the tangent vector v at x for which `exp_map(x, v)` is y."""
        return _compute_log_map(self, *self._validate_pair(*convert_to_floats(x=x, y=y)))

    def norm(self, x: ArrayLike, v: ArrayLike) -> Array:
        """Returns the Riemannian length of the tangent vector v at x."""
        x, v = self._validate_step(*convert_to_floats(x=x, v=v))
        return _compute_norm(self, x, v)

    def from_tangent(self, v: ArrayLike) -> Array:
        """Returns the point at distance |v| from the origin in direction v, of shape `[..., n]`.

        Every v gives a valid point, so use it to learn points with an unconstrained optimizer.
        """
        steps = self._validate_shape("v", *convert_to_floats(v=v), size=self.dimension)
        return self._validate_range("from_tangent(v)", _convert_from_tangent(self, steps))

    def sample_brownian(
        self,
        key: PRNGKeyArray,
        t: ArrayLike,
        start: ArrayLike | None = None,
        shape: tuple[int, ...] = (),
    ) -> Array:
        """Samples Brownian motion with generator Δ at time t. Its density is the heat kernel.

        It starts by default from the origin. The batch shape is that of `t`, `start` and `shape`,
        broadcast. A sample is differentiable in `t` and `start`.
        """
        times, point = convert_to_floats(t=t, start=self._default_to_origin(start, t=t))
        point = self._validate_base_point("start", point)
        shape = broadcast_batch_shapes(t=times.shape, start=point.shape[:-1], shape=shape)
        distance_key, direction_key = jax.random.split(key)
        distances = self.sample_distance(distance_key, times, shape)
        return self._validate_range(
            "sample", _step_in_random_direction(self, direction_key, point, distances)
        )

    def score(self, t: ArrayLike, x: ArrayLike, start: ArrayLike | None = None) -> Array:
        """Returns the Riemannian gradient in x of log h(t, distance(x, start)).

        This tangent vector at x is the target of score matching. `start` defaults to the origin.
        """
        t, x, start = convert_to_floats(t=t, x=x, start=self._default_to_origin(start, t=t, x=x))
        x, start = self._validate_pair(x, start, names=("x", "start"))
        t = validate_requirement("t", t, find_nonpositive_entries)
        return _compute_score(
            self, *align_batch_ranks(("t", t, 0), ("x", x, 1), ("start", start, 1))
        )

    def _default_to_origin(self, start: ArrayLike | None, **others: ArrayLike) -> ArrayLike:
        if start is not None:
            return start
        return self._build_origin(convert_to_floats(**others)[0].dtype)

    def _build_origin(self, dtype: np.dtype) -> Any:
        return self._model.build_origin(self.dimension).astype(dtype) / self._split_scale(dtype)[1]

    @property
    def _unit_space(self) -> Self:
        return self if self.constant_curvature == -1 else type(self)(self.unit_roots.dimension)

    def _split_scale(self, dtype: Any) -> tuple[Self, Any]:
        curvature = self.curvature
        if is_traced(curvature):
            scale = mask_invalid(_negative.holds(curvature), jnp.sqrt(-curvature)).astype(dtype)
            return self._unit_space, scale
        if self.constant_curvature is None:
            _negative.check("curvature", curvature)
        return self._unit_space, math.sqrt(-float(curvature))

    def _convert_to_unit_scale(self, x: Any) -> Any:
        """For validation, so a concrete array stays on the host."""
        x = to_host_array(x)
        return x if self.constant_curvature == -1 else self._split_scale(x.dtype)[1] * x

    def _convert_to_coordinates(self, center: Array, X: Array) -> Array:
        return _convert_to_coordinates(self, center[None], X)

    def _convert_from_coordinates(self, center: Array, coordinates: Array) -> Array:
        return _step_in_frame(self, center, coordinates)

    def _validate_step(self, x: Any, v: Any) -> tuple[Array, Array]:
        x, v = align_batch_ranks(
            ("x", self._validate_base_point("x", x), 1), ("v", self._validate_shape("v", v), 1)
        )
        unit_x, unit_v = self._convert_to_unit_scale(x), self._convert_to_unit_scale(v)
        return x, validate_array(
            "v", v, lambda: self._model.find_tangent_violations(unit_x, unit_v)
        )

    def _validate_shape(self, name: str, x: Any, size: int | None = None) -> Any:
        size = size or self.point_shape[0]
        if x.shape[-1:] != (size,):
            raise ValueError(
                f"In {type(self).__name__}({self.dimension}), `{name}` must have shape "
                f"[..., {size}], but has {x.shape}."
            )
        return x

    def _validate_point(self, name: str, x: Any) -> Array:
        unit = self._convert_to_unit_scale(self._validate_shape(name, x))
        return validate_array(name, x, lambda: self._model.find_point_violations(unit))

    def _validate_base_point(self, name: str, x: Any) -> Array:
        """The start of a step, which must not be far."""
        x = self._validate_point(name, x)
        is_far = self._model.is_far(self._convert_to_unit_scale(x))
        return validate_array(name, x, lambda: hyperboloid.build_range_violation(is_far, x))

    def _validate_range(self, name: str, x: Array) -> Array:
        unit = self._convert_to_unit_scale(x)
        return validate_array(name, x, lambda: self._model.find_range_violations(unit))

    def _validate_pair(
        self, x: Any, y: Any, names: tuple[str, str] = ("x", "y")
    ) -> tuple[Array, Array]:
        x, y = align_batch_ranks(
            (names[0], self._validate_point(names[0], x), 1),
            (names[1], self._validate_point(names[1], y), 1),
        )
        return self._validate_resolution(names[0], x, y, lambda far: far), y

    def _validate_point_sets(
        self, X: Any, Y: Any, names: tuple[str, str] = ("X", "Y")
    ) -> tuple[Array, Array]:
        X, Y = (
            (self._validate_point(names[0], X),) * 2
            if Y is X
            else (self._validate_point(names[0], X), self._validate_point(names[1], Y))
        )
        return self._validate_resolution(names[0], X, Y, lambda far: far.any()), Y

    def _validate_resolution(
        self, name: str, x: Any, y: Any, reduce_mask: Callable[[Any], Any]
    ) -> Array:
        """A distance's error depends on the point nearer the origin, so the other may be far."""
        if x.dtype == np.float64:
            return x
        x_far, y_far = (self._model.is_far(self._convert_to_unit_scale(each)) for each in (x, y))
        return validate_array(
            name, x, lambda: hyperboloid.build_range_violation(x_far & reduce_mask(y_far), x)
        )

    def _compute_gram(
        self, profile: Profile, X: Array, Y: Array, postprocess: Callable[[Array], Array]
    ) -> Array:
        def compute_relative_profile(space: AbstractHyperbolic, *arguments: Array) -> Array:
            *scalars, q = arguments
            with_origin = jnp.append(jnp.zeros(1, q.dtype), q)
            values = profile.function(space, *scalars, compute_acosh1p_squared(with_origin))
            difference = values[1:].reshape(q.shape) - values[0]
            # Exactly zero where the points coincide.
            return attach_derivatives(jnp.where(q == 0, 0 * difference, difference), difference)

        # In the separation, kernels are analytic off the negative axis.
        separations = self._model.compute_pairwise_separations(X, Y)
        return self._evaluate_profile(
            profile._replace(function=compute_relative_profile), (separations,), 4, postprocess
        )


class Hyperbolic(AbstractHyperbolic):
    """Hⁿ as the hyperboloid −x₀² + x₁² + … + xₙ² = 1/curvature, with x₀ > 0 first.

    Choose it for embeddings of trees and hierarchies. It represents points much further from the
    origin than `PoincareBall` does.

    A point is read from its last n coordinates. Tangent vectors are ambient, with ⟨x, v⟩ = 0 in
    Minkowski's product. Beyond 10.4/√−curvature from the origin in float32, and 30.5/√−curvature in
    float64, a point cannot be the base of `exp_map`. In float32, the distance between two such
    points raises `ValueError` too.

    Args:
        n: The dimension.
        curvature: Negative. A Python number is a constant. An array is a leaf of the space, which
            `jax.grad` differentiates and an optimizer updates.

    Examples:
        >>> import expjax as ej
        >>> space = ej.Hyperbolic(2)
        >>> x, y = space.from_tangent([[3.0, 0.0], [0.0, 4.0]])
        >>> print(f"{space.distance(x, y):.3f}")  # In the Euclidean plane it is 5.
        6.310
    """

    _model = hyperboloid

    def __init__(self, n: int, curvature: ArrayLike = -1.0) -> None:
        super().__init__(n, curvature)

    def to_poincare(self, x: ArrayLike) -> Array:
        """Converts points of the hyperboloid to `PoincareBall(n, curvature)`."""
        return _convert_to_poincare(self, self._validate_base_point("x", *convert_to_floats(x=x)))

    def from_poincare(self, p: ArrayLike) -> Array:
        """Converts points of `PoincareBall(n, curvature)` to the hyperboloid."""
        ball = PoincareBall(self.dimension, self.curvature)
        return _convert_from_poincare(self, ball._validate_point("p", *convert_to_floats(p=p)))


class PoincareBall(AbstractHyperbolic):
    """Hⁿ as the open ball of radius 1/√−curvature, with the metric 4|dp|²/(1 + curvature·|p|²)².

    Choose it when the data are Poincaré embeddings. Tangent vectors are in the ball's own
    coordinates. A point further than 10.4/√−curvature from the origin raises `ValueError` in
    float32, and the limit is 30.5/√−curvature in float64. The arguments are those of `Hyperbolic`.
    """

    _model = poincare

    def __init__(self, n: int, curvature: ArrayLike = -1.0) -> None:
        super().__init__(n, curvature)


def _extend_to_any_curvature(function: Callable[..., Array]) -> Callable[..., Array]:
    """For `function(space, *arrays)` at curvature −1, whose arrays and result scale as lengths."""

    @functools.wraps(function)
    def call_at_unit_scale(space: AbstractHyperbolic, *arrays: Array) -> Array:
        space, scale = space._split_scale(arrays[0].dtype)
        return function(space, *(scale * array for array in arrays)) / scale

    return jax.jit(call_at_unit_scale)


_convert_to_poincare = _extend_to_any_curvature(lambda _, x: poincare.convert_from_hyperboloid(x))
_convert_from_poincare = _extend_to_any_curvature(lambda _, p: poincare.convert_to_hyperboloid(p))


@jax.jit
def _compute_squared_distance(space: AbstractHyperbolic, x: Array, y: Array) -> Array:
    _, scale = space._split_scale(x.dtype)
    return compute_acosh1p_squared(space._model.compute_separation(scale * x, scale * y)) / scale**2


@jax.jit
def _compute_distance(space: AbstractHyperbolic, x: Array, y: Array) -> Array:
    return compute_safe_sqrt(_compute_squared_distance(space, x, y))


@_extend_to_any_curvature
def _compute_norm(space: AbstractHyperbolic, x: Array, v: Array) -> Array:
    return compute_safe_sqrt(space._model.compute_squared_norm(x, v))


@_extend_to_any_curvature
def _compute_exp_map(space: AbstractHyperbolic, x: Array, v: Array) -> Array:
    return space._model.compute_exp_map(x, v)


@_extend_to_any_curvature
def _compute_log_map(space: AbstractHyperbolic, x: Array, y: Array) -> Array:
    q = space._model.compute_separation(x, y)
    return (
        space._model.compute_direction(x, y, q)
        / compute_sinhc_of_root(compute_acosh1p_squared(q))[..., None]
    )


@_extend_to_any_curvature
def _convert_to_coordinates(space: AbstractHyperbolic, x: Array, y: Array) -> Array:
    return space._model.express_in_frame(x, _compute_log_map(space, x, y))


@_extend_to_any_curvature
def _step_in_frame(space: AbstractHyperbolic, start: Array, step: Array) -> Array:
    """`step` is in an orthonormal frame at `start`."""
    start = jnp.broadcast_to(start, (*step.shape[:-1], start.shape[-1]))
    return space._model.step_in_frame(start, step)


@jax.jit
def _convert_from_tangent(space: AbstractHyperbolic, v: Array) -> Array:
    return _step_in_frame(space, space._build_origin(v.dtype), v)


@jax.jit
def _step_in_random_direction(
    space: AbstractHyperbolic, key: PRNGKeyArray, start: Array, distances: Array
) -> Array:
    def sample_normal(key: PRNGKeyArray) -> Array:
        return jax.random.normal(key, (distances.size * space.dimension,), distances.dtype)

    # With a short last axis, the generator takes up to four times as long to compile.
    normal = call_unfused(sample_normal, key).reshape(*distances.shape, space.dimension)
    step = normal * (distances / jnp.linalg.norm(normal, axis=-1))[..., None]
    return _step_in_frame(space, start, step)


@jax.jit
def _compute_score(space: AbstractHyperbolic, t: Array, x: Array, start: Array) -> Array:
    unit_space, scale = space._split_scale(t.dtype)
    square = _compute_squared_distance(space, x, start)
    _, slope = jax.jvp(
        lambda square: compute_log_correction(unit_space, scale**2 * t, scale**2 * square),
        (square,),
        (jnp.ones_like(square),),
    )
    # The gradient of the squared distance is −2 log_map.
    return (1 / (2 * t) - 2 * slope)[..., None] * _compute_log_map(space, x, start)
