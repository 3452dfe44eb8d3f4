"""The data in the solvers' units, and the weighted least-squares problems that are made of them."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from ..._core.arrays import cast_floats, get_working_dtype, mask_invalid
from ..._core.constraints import satisfies_constraints
from ..._core.products import dot
from ..inputs import are_all_finite, normalize_sample_weight
from ..noise import GaussianNoise
from .design import MIN_COLUMN_COUNT, Coefficients, Covariance, build_design
from .problem import Hyperparameters, OptionalValue, Problem
from .units import Units, measure_columns

RowValues = Float[Array, " rows"]

# Beyond this, a common factor in the columns would turn the estimator into ridge regression.
_MAX_COPY_COUNT = 40.0
_MIN_NARROW_ROW_COUNT = 320
# A label carries little information, so effects are few standard errors and need a wider prior.
_LOGISTIC_SCALE = 5.0


class AbstractSettings(eqx.Module):
    """The fields of `SparseEWA` that the compiled stages read."""

    noise: eqx.AbstractVar[GaussianNoise | None]
    temperature: eqx.AbstractVar[Array | None]
    scale: eqx.AbstractVar[Array | None]
    radius: eqx.AbstractVar[Array | None]
    guaranteed: eqx.AbstractVar[bool]
    intercept: eqx.AbstractVar[bool]
    standardize: eqx.AbstractVar[bool]
    likelihood: eqx.AbstractVar[str]
    unshrunk: eqx.AbstractVar[tuple[int, ...]]


class WorkingResponses(NamedTuple):
    """The quadratic approximation of the likelihood at `predictor`, for one copy of each row."""

    values: RowValues
    precisions: RowValues
    predictor: RowValues


class Sample(eqx.Module):
    """The standardised data. It may end in columns of zeros, and in rows of weight zero.

    Attributes:
        weights: Each row's frequency.
        total_square: tr XᵀWX at the initial precisions, or 1 in place of 0.
    """

    x: Float[Array, "rows columns"]
    y: RowValues
    weights: RowValues
    is_shrunk: Bool[Array, " columns"]
    total_square: Float[Array, ""]
    settings: Hyperparameters
    is_valid: Bool[Array, ""]
    has_intercept: bool = eqx.field(static=True)
    is_logistic: bool = eqx.field(static=True)


class System(NamedTuple):
    """A weighted least-squares `problem`, from which the intercept was removed by centring."""

    problem: Problem
    x_centre: Coefficients
    y_centre: Float[Array, ""]
    # The intercept's variance over σ², at `x_centre`.
    intercept_variance: Float[Array, ""]

    def compute_intercept(self, coef: Coefficients) -> Array:
        return self.y_centre - dot(self.x_centre, coef)

    def compute_predictor_variances(
        self, x: Array, covariance: Covariance, temperature: Array
    ) -> RowValues:
        """Of the linear predictor at the rows of `x`, over the noise variance `temperature` / 2."""
        variances = covariance.project_variance(x - self.x_centre[None])
        return variances * 2 / temperature + self.intercept_variance


def centre_columns(sample: Sample, x: Array, weights: RowValues) -> tuple[Array, Array]:
    """`x` less its weighted mean and times √`weights`, and that mean."""
    centre = dot(weights, x) / weights.sum() * float(sample.has_intercept)
    roots = jnp.where(weights > 0, jnp.sqrt(jnp.where(weights > 0, weights, 1)), 0)
    return (x - centre[None]) * roots[:, None], centre


def build_system(
    sample: Sample, responses: WorkingResponses, columns: Array | slice = slice(None)
) -> System:
    weights = sample.weights * responses.precisions
    x, x_centre = centre_columns(sample, sample.x[:, columns], weights)
    y, y_centre = centre_columns(sample, responses.values[:, None], weights)
    problem = Problem(build_design(x, y[:, 0]), sample.is_shrunk[columns], sample.settings)
    return System(problem, x_centre, y_centre[0], float(sample.has_intercept) / weights.sum())


@jax.jit(static_argnames="is_adaptive")
def build_sample(
    settings: AbstractSettings, x: Array, y: Array, weights: Array, is_adaptive: bool
) -> tuple[Sample, Units]:
    dtype, is_logistic = get_working_dtype(x, y), settings.likelihood == "logistic"
    settings = cast_floats(settings, dtype)
    x, y, weights = (array.astype(dtype) for array in (x, y, weights))
    is_valid = satisfies_constraints(settings) & (weights >= 0).all()
    if is_logistic:
        is_valid &= ((y == 0) | (y == 1)).all()
    weights = normalize_sample_weight(weights)

    sigma = None if settings.noise is None else settings.noise.sigma
    sigma = jnp.ones((), dtype) if is_logistic else sigma
    # Settings in units of y² are converted by their roots, which cannot overflow.
    root = None if settings.temperature is None else jnp.sqrt(settings.temperature)
    if root is None and sigma is not None and settings.guaranteed:
        root = 2 * sigma
    default_size = next(size for size in (sigma, root, jnp.ones((), dtype)) if size is not None)
    units, responses = _measure_units(settings, x, y, weights, default_size, is_adaptive)

    padding = max(MIN_COLUMN_COUNT - x.shape[1], 0)
    columns = jnp.pad(units.transform_rows(x), ((0, 0), (0, padding)))
    squared_norms = dot(weights, columns**2)
    # A non-finite value anywhere in x propagates to its column's norm.
    is_valid &= are_all_finite(y, squared_norms)
    total_square = jnp.where(squared_norms.any(), squared_norms.sum(), 1)
    residual_dof = weights.sum() - int(settings.intercept)
    # With 2, the term τ² tr XᵀX adds 4β to the guaranteed bound.
    scale_factor = 2.0
    if not settings.guaranteed:
        scale_factor = 0.2 * (2 + _count_copies(columns, weights, squared_norms, residual_dof))
    if is_adaptive and settings.standardize:
        # Limiting the kurtosis lowers `total_square`, which must not undo it by raising the scale.
        varying_count = jnp.maximum((squared_norms > 0).sum(dtype=dtype), 1)
        scale_factor *= (total_square / (weights.sum() * varying_count)) ** 0.25
    if is_logistic:
        frequency = (dot(weights, y) + 0.5) / (weights.sum() + 1)
        scale_factor *= _LOGISTIC_SCALE
        total_square *= frequency * (1 - frequency)

    def convert_setting(value: Array | None, unit: Array, power: int) -> OptionalValue:
        scaled = jnp.ones_like(unit) if value is None else (value / unit) ** power
        return OptionalValue(mask_invalid(is_valid, scaled), jnp.array(value is not None))

    hyperparameters = Hyperparameters(
        residual_dof=residual_dof,
        relative_scale=scale_factor / jnp.sqrt(total_square),
        noise_variance=convert_setting(sigma, units.y_size, 2),
        temperature=convert_setting(root, units.y_size, 2),
        scale=convert_setting(settings.scale, units.prior_size, 1),
        radius=None if settings.radius is None else settings.radius / units.prior_size,
    )
    is_shrunk = jnp.ones(x.shape[1], bool).at[jnp.array(settings.unshrunk, int)].set(False)
    extra_rows = 0, _compute_padded_row_count(*columns.shape) - len(y)
    return Sample(
        x=jnp.pad(columns, (extra_rows, (0, 0))),
        y=jnp.pad(responses, extra_rows),
        weights=jnp.pad(weights, extra_rows),
        is_shrunk=jnp.pad(is_shrunk, (0, padding), constant_values=True),
        total_square=total_square,
        settings=hyperparameters,
        is_valid=is_valid,
        has_intercept=settings.intercept,
        is_logistic=is_logistic,
    ), units


def _compute_padded_row_count(row_count: int, column_count: int) -> int:
    """Similar shapes, such as the folds of a cross-validation, share their compiled solver."""
    if column_count == MIN_COLUMN_COUNT and row_count <= _MIN_NARROW_ROW_COUNT:
        return _MIN_NARROW_ROW_COUNT
    step = max(2 ** row_count.bit_length() // 16, 8)
    return -(-row_count // step) * step


def _measure_units(
    settings: AbstractSettings,
    x: Array,
    y: Array,
    weights: Array,
    default_size: Array,
    is_adaptive: bool,
) -> tuple[Units, Array]:
    """The units, and y in them. `default_size` is the unit of responses that do not vary."""
    x_centre, x_sizes = measure_columns(x, weights, settings.intercept, is_adaptive)
    varies, common = x_sizes > 0, jnp.ones_like(default_size)
    if not settings.standardize:
        x_sizes = common = jax.lax.stop_gradient(jnp.where(varies.any(), x_sizes.max(), 1))
    x_gain = jnp.where(varies, 1 / jnp.where(varies, x_sizes, 1), 0)
    if settings.likelihood == "logistic":
        return Units(x_centre, x_gain, 0 * default_size, default_size, 1 / common), y
    (y_centre,), (y_size,) = measure_columns(y[:, None], weights, settings.intercept, False)
    deviations = jnp.where(y_size > 0, y - y_centre, 0)
    y_size = jax.lax.stop_gradient(jnp.where(y_size > 0, y_size, default_size))
    return Units(x_centre, x_gain, y_centre, y_size, y_size / common), deviations / y_size


def _count_copies(x: Array, weights: Array, squared_norms: Array, residual_dof: Array) -> Array:
    """The mean over columns of the sum of their squared correlations, less its null expectation.

    Correlated columns divide the evidence for an effect, so each needs a wider prior.
    """
    weighted = x * weights[:, None]
    gram = dot(x.T, weighted) if x.shape[1] < len(x) else dot(x, weighted.T)
    diagonal_sum = jnp.where(squared_norms.any(), (squared_norms**2).sum(), 1)
    null_sum = (squared_norms.sum() ** 2 - diagonal_sum) / jnp.maximum(residual_dof, 1)
    return jnp.clip(((gram * gram.T).sum() - null_sum) / diagonal_sum, 1, _MAX_COPY_COUNT)
