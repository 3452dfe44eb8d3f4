import hypothesis
import hypothesis.strategies as st
import jax
import numpy as np
import pytest
from scipy import integrate, sparse, stats
from scipy.special import softmax

import expjax as ej
from benchmarks.sparse_designs import MAIN, Design
from expjax._batch.sparse.design import TallDesign, WideDesign
from expjax._batch.sparse.student import compute_student_p_values, compute_student_quantile
from expjax._batch.sparse.truncated_normal import compute_log_mass, compute_truncated_quantile

pytestmark = pytest.mark.slow

WIDE, TALL = MAIN["A"], Design(60, 12, 3, 0.5)
UNSCALED = {"intercept": False, "standardize": False}


def integrate_moments(observed, variance, scale):
    """Of one coefficient under q₀ itself, by adaptive quadrature."""

    def integrate_power(power):
        def evaluate_integrand(t):
            return (
                t**power * np.exp(-((t - observed) ** 2) / (2 * variance)) / (scale + abs(t)) ** 4
            )

        half_range = abs(observed) + 12 * variance**0.5
        cuts = np.geomspace(min(scale, half_range) / 100, half_range, 30)
        points = [0, observed, *cuts[:-1], *-cuts[:-1]]
        return integrate.quad(
            evaluate_integrand, -half_range, half_range, points=points, limit=500, epsabs=0
        )[0]

    mean = integrate_power(1) / integrate_power(0)
    return mean, (integrate_power(2) / integrate_power(0) - mean**2) ** 0.5


@pytest.mark.parametrize(("beta", "scale"), [(1, 0.01), (4, 0.3), (0.5, 1e-5), (2, 50)])
def test_orthogonal_design_against_quadrature(beta, scale):
    x = np.linalg.qr(np.random.default_rng(0).normal(size=(60, 12)))[0] * 60**0.5
    observed = np.array([0.02, -0.1, 0.2, 0.3, -0.4, 0.5, 0.6, 0.7, -1, 2, 5, -30])
    expected = np.array([integrate_moments(z, beta / 120, scale) for z in observed])
    for solver in (None, ej.Gibbs()):
        fit = ej.sparse_ewa(
            x, x @ observed, temperature=beta, scale=scale, solver=solver, **UNSCALED
        )
        np.testing.assert_allclose(fit.coef, expected[:, 0], atol=1e-5, rtol=0)
        np.testing.assert_allclose(fit.std, expected[:, 1], atol=1e-5, rtol=0)


def test_wide_and_tall_algebra_against_the_definition():
    x, y, _ = TALL.draw_sample(0)
    x = np.c_[x, x[:, :4] ** 2]
    random = np.random.default_rng(0)
    means, variances = random.normal(size=16), random.lognormal(-4, 3, 16)
    inverse = np.linalg.inv(x * variances @ x.T + 0.3 * np.eye(60))
    covariance = np.linalg.inv(x.T @ x / 0.3 + np.diag(1 / variances))
    for form in (WideDesign, TallDesign):
        conditioned = jax.jit(lambda x, y, form=form: form(x, y).condition(means, variances, 0.3))(
            x, y
        )
        np.testing.assert_allclose(conditioned.precision, np.diag(x.T @ inverse @ x), rtol=1e-9)
        np.testing.assert_allclose(conditioned.score, x.T @ inverse @ (y - x @ means), rtol=1e-8)
        assert conditioned.trace == pytest.approx(60 - 0.3 * np.trace(inverse))
        assert conditioned.residual_sum == pytest.approx(
            ((0.3 * inverse @ (y - x @ means)) ** 2).sum()
        )
        np.testing.assert_allclose(
            conditioned.covariance.project_variance(x), np.diag(x @ covariance @ x.T)
        )


@pytest.mark.parametrize("name", MAIN)
def test_accuracy_and_coverage(name):
    design, records = MAIN[name], []
    for seed in range(500, 520 if name == "B" else 530):
        x, y, coef = design.draw_sample(seed)
        fit, support = ej.sparse_ewa(x, y), coef != 0
        assert fit.converged
        oracle = np.linalg.lstsq(np.c_[x[:, support], np.ones(len(y))], y)[0][:-1]
        random = np.random.default_rng(seed)
        new = design.draw_rows(random, 100)
        responses = new @ coef + design.sigma * random.normal(size=100)
        low, high = fit.predict_interval(new)
        covered = np.mean((low < responses) & (responses < high))
        low, high = fit.coef_interval()
        errors = ((fit.coef - coef) ** 2).sum(), ((oracle - 1) ** 2).sum()
        within_two = (abs(fit.coef - coef) < 1.96 * fit.std)[support].mean(dtype=float)
        records.append(
            [*errors, covered, ((low < 1) & (high > 1))[support].mean(dtype=float), within_two]
        )
    error, oracle_error, *coverages = np.mean(records, 0)
    assert error < 1.6 * oracle_error
    assert 0.9 <= min(coverages) <= max(coverages) < 0.99


@pytest.mark.parametrize("design", [WIDE, TALL])
@hypothesis.settings(max_examples=8)
@hypothesis.given(st.integers(0, 1000))
def test_fit_is_scale_and_shift_equivariant(design, seed):
    x, y, _ = design.draw_sample(seed)
    random = np.random.default_rng(seed)
    units = 10 ** random.uniform(-9, 9, design.column_count) * random.choice(
        [-1, 1], design.column_count
    )
    unit, moved = (
        10 ** random.uniform(-9, 9),
        (x + random.normal(0, 30, design.column_count)) * units,
    )
    fit, other = ej.sparse_ewa(x, y), ej.sparse_ewa(moved, unit * (y + 7))
    np.testing.assert_allclose(other.coef * units / unit, fit.coef, atol=1e-8)
    np.testing.assert_allclose(other.std * abs(units) / unit, fit.std, atol=1e-8)
    np.testing.assert_allclose(other.fitted / unit - 7, fit.fitted, atol=1e-7)
    np.testing.assert_allclose(other.intercept + moved @ other.coef, other.fitted, atol=unit * 1e-9)
    np.testing.assert_allclose(other.predict_std(moved) / unit, fit.predict_std(x), atol=1e-7)


def test_float32_agrees_and_keeps_offset_data():
    x, y, _ = WIDE.draw_sample(1)
    fit = ej.sparse_ewa(x, y)
    with jax.enable_x64(False):
        float32_fit = ej.sparse_ewa(x + 1e9, y + 100)
        predictions = np.asarray(float32_fit.predict(x + 1e9))
        perfect = ej.sparse_ewa(x, 2 * x[:, 3])
        constant = ej.sparse_ewa(x[:, :50], 0 * y + 0.1, solver=ej.EP())
    assert constant.converged
    assert float32_fit.coef.dtype == np.float32
    assert float32_fit.converged
    np.testing.assert_allclose(np.asarray(float32_fit.coef), fit.coef, atol=3e-4)
    np.testing.assert_allclose(predictions - 100, fit.fitted, atol=2e-3)
    np.testing.assert_allclose(np.asarray(float32_fit.std), fit.std, atol=3e-4)
    np.testing.assert_allclose(perfect.coef, 2 * np.eye(200)[3], atol=1e-5)


def test_gradients_and_batches_of_settings():
    x, y, _ = TALL.draw_sample(2)

    def compute_summary(point):
        fit = ej.sparse_ewa(x, y + point[2] * x[:, 0] ** 2, None, *point[:2], solver=ej.EP(1e-11))
        return (fit.coef**3).sum() + fit.std.sum() + fit.noise.sigma

    point, steps = np.array([0.4, 0.03, 0.1]), 1e-5 * np.eye(3)
    points = np.array([point, *(point + steps), *(point - steps)])
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(compute_summary)))(points)
    np.testing.assert_allclose(slopes[0], (values[1:4] - values[4:]) / 2e-5, rtol=1e-5)


def test_gibbs_agrees_with_ep_and_reports_its_error():
    x, y, _ = TALL.draw_sample(3)
    settings = {"temperature": 0.4, "scale": 0.03, **UNSCALED}
    fits = [ej.sparse_ewa(x, y, solver=ej.Gibbs(jax.random.key(k)), **settings) for k in range(12)]
    coefs, errors = np.array([(fit.coef, fit.monte_carlo_error) for fit in fits]).swapaxes(0, 1)
    assert 0.7 < np.sqrt(np.mean(coefs.var(0, ddof=1) / (errors**2).mean(0))) < 1.3
    fit = ej.sparse_ewa(x, y, **settings)
    assert fits[0].sampled
    assert not fit.sampled
    assert (abs(fit.coef - coefs.mean(0)) < 0.1 * fit.std).all()
    assert fits[0].degrees_of_freedom == pytest.approx(float(fit.degrees_of_freedom), rel=0.05)


def test_radius_and_sampled_gradients_against_a_grid():
    x, y, _ = Design(60, 2, 2, 0.9).draw_sample(0)
    lengths, angles = np.meshgrid((np.arange(300) + 0.5) / 300, np.arange(400) * np.pi / 200)
    disc = (lengths * np.array([np.cos(angles), np.sin(angles)])).reshape(2, -1).T

    def integrate_mean(point):
        (beta, scale, _), nodes = point, point[2] * disc
        losses = (nodes @ (x.T @ x) * nodes).sum(1) - 2 * nodes @ (x.T @ y)
        logs = np.log(lengths.ravel()) - losses / beta - 4 * np.log1p(abs(nodes) / scale).sum(1)
        return softmax(logs) @ nodes

    def sample_mean(point):
        fit = ej.sparse_ewa(x, y, None, *point, solver=ej.Gibbs(draws=1500), **UNSCALED)
        return fit.coef, fit

    point = np.array([15.0, 0.3, 1.2])
    slopes, fit = jax.jit(jax.jacfwd(sample_mean, has_aux=True))(point)
    assert fit.converged
    assert (abs(fit.coef - integrate_mean(point)) < 4 * fit.monte_carlo_error).all()
    assert fit.monte_carlo_error.max() < 0.005
    expected = [
        (integrate_mean(point + step) - integrate_mean(point - step)) / 2e-4
        for step in 1e-4 * np.eye(3)
    ]
    np.testing.assert_allclose(
        np.asarray(slopes) * point, np.transpose(expected) * point, atol=0.015
    )


@pytest.mark.parametrize("settings", [{}, {"temperature": 0.1}, {"solver": ej.Gibbs()}])
def test_equal_columns_share_their_coefficient(settings):
    x, _, _ = TALL.draw_sample(4)
    x[:, 1], x[:, 2], x[:, 3] = x[:, 0], -x[:, 0], 0.1
    y = 3 * x[:, 0] + 0.3 * np.random.default_rng(4).normal(size=60)
    fit = ej.sparse_ewa(x, y, progress=False, **settings)
    assert fit.converged
    assert fit.sampled == ("solver" in settings)
    np.testing.assert_allclose(fit.coef[:4], [1, 1, -1, 0], atol=0.15)
    assert fit.noise.sigma == pytest.approx(0.3, abs=0.07)
    # Any one of the three may have the whole effect, or none of it.
    low, high = np.array(fit.coef_interval())
    assert (low[:2] < 0).all() and (high[:2] > 3).all()
    assert (low[3], high[3], fit.p_values[3]) == (-np.inf, np.inf, 1)
    assert (fit.std[:3] > 0.5).all()


def test_unconverged_fit_warns_and_names_its_columns():
    x, y, _ = TALL.draw_sample(0)
    with pytest.warns(ej.ConvergenceWarning) as caught:
        fit = ej.sparse_ewa(x, y, solver=ej.EP(most_steps=11))
    assert not fit.converged
    assert fit.steps == 11
    assert f"first columns {fit.unconverged_columns.argmax()}, " in str(caught[0].message)
    assert caught[0].filename == __file__


@pytest.mark.parametrize("design", [WIDE, TALL])
def test_degenerate_data(design):
    x, y, coef = design.draw_sample(5)
    perfect = ej.sparse_ewa(x, x @ coef + 2)
    np.testing.assert_allclose(perfect.coef, coef, atol=1e-9)
    assert perfect.noise.sigma < 1e-6
    for fit, mean in (
        (ej.sparse_ewa(x, 0 * y + 0.1), 0.1),
        (ej.sparse_ewa(0 * x + 0.1, y), y.mean()),
    ):
        assert fit.converged
        assert not fit.coef.any()
        assert fit.intercept == pytest.approx(mean)
        assert np.isfinite([fit.sure, *fit.std, *fit.predict_std(x)]).all()


def test_many_more_columns_than_rows():
    for seed in range(500, 504):
        x, y, coef = Design(60, 2000, 3).draw_sample(seed)
        fit = ej.sparse_ewa(x, y, solver=ej.EP())
        assert fit.converged
        assert ((fit.coef - coef) ** 2).sum() < 0.1


def test_five_samples():
    covered = []
    for seed in range(40):
        random = np.random.default_rng(seed)
        x = random.normal(size=(25, 8))
        y = 3 * x[:, 0] + 0.3 * random.normal(size=25)
        low, high = ej.sparse_ewa(x[:5], y[:5]).predict_interval(x[5:])
        covered.append(np.mean((low < y[5:]) & (y[5:] < high)))
    assert np.mean(covered) > 0.85


def test_only_the_preset_has_a_guarantee_and_it_holds():
    x, y, coef = WIDE.draw_sample(6)
    noise, random = ej.GaussianNoise(WIDE.sigma), np.random.default_rng(6)
    assert not ej.sparse_ewa(x, y).guarantee.holds
    assert ej.sparse_ewa(x, y, noise).guarantee.remainder(coef) == np.inf
    responses = x @ coef + WIDE.sigma * random.normal(size=(20, 100))
    fits = [ej.sparse_ewa(x, y, noise, guaranteed=True) for y in responses]
    beta, scale = 4 * WIDE.sigma**2, 4 * WIDE.sigma / (100 * 200) ** 0.5
    assert (fits[0].temperature, fits[0].scale) == pytest.approx((beta, scale))
    bound = fits[0].guarantee.remainder(coef)
    assert bound == pytest.approx(beta * (4 * np.log1p(coef * x.std(0) / scale).sum() + 4.25))
    assert np.mean([((fit.fitted - x @ coef) ** 2).sum() for fit in fits]) <= bound


def test_given_temperature_is_returned_exactly():
    noise, random = ej.GaussianNoise(0.01), np.random.default_rng(7)
    for seed in range(8):
        x, _, coef = WIDE.draw_sample(seed)
        y = x @ coef + 0.01 * random.normal(size=100)
        fit = ej.sparse_ewa(x, y, noise, guaranteed=True)
        assert fit.guarantee.holds
        assert fit.temperature == pytest.approx(4e-4, rel=1e-14, abs=0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": np.where(np.eye(60, 12, 2), np.nan, 1)}, r"`x\[0, 2\]` is nan"),
        ({"y": np.full(60, -np.inf)}, r"`y\[0\]` is -inf"),
        ({"y": np.ones(59)}, "60 rows, but `y` has 59"),
        ({"x": [[1.0]], "y": [1.0]}, "1 sample"),
        ({"scale": -1}, "`scale` must be a positive"),
        ({"guaranteed": True}, "needs `noise"),
        ({"radius": 1, "solver": ej.EP()}, "cannot keep to a `radius`"),
        ({"solver": "ep"}, "expjax.EP"),
        ({"sample_weight": -np.ones(60)}, r"`sample_weight\[0\]` is -1"),
        ({"sample_weight": np.zeros(60)}, "all zero"),
        ({"sample_weight": np.ones(3)}, "3 entries, but `y` has 60"),
        ({"likelihood": "poisson"}, "`likelihood` must be one of"),
        ({"likelihood": "logistic"}, r"`y\[0\]` is .* 0 or 1"),
        ({"likelihood": "logistic", "y": np.ones(60)}, "only 1 class"),
        ({"likelihood": "logistic", "noise": ej.GaussianNoise(1)}, "neither `noise`"),
        ({"unshrunk": [12]}, "has 12 columns"),
        ({"unshrunk": [True, False]}, "integer column indices"),
        ({"unshrunk": [0], "radius": 1}, "neither `unshrunk`"),
        ({"x": sparse.csr_array((60, 10**7))}, "at most 134,217,728 elements"),
    ],
)
def test_invalid_input_raises_with_its_name(change, message):
    x, y, _ = TALL.draw_sample(0)
    with pytest.raises((ValueError, TypeError), match=message):
        ej.sparse_ewa(**{"x": x, "y": y} | change)


def test_invalid_values_give_nan_under_a_trace():
    x, y, _ = TALL.draw_sample(0)
    xs, ys, betas = np.array([x] * 4), np.array([y] * 4), np.array([1.0, 1, 1, -1])
    xs[1, 3, 4], ys[2, 5] = np.nan, np.inf
    fits = jax.vmap(lambda x, y, beta: ej.sparse_ewa(x, y, None, beta, solver=ej.EP()))(
        xs, ys, betas
    )
    assert list(fits.converged) == [True, False, False, False]
    assert np.isnan(fits.coef[1:]).all()
    alone = ej.sparse_ewa(x, y, None, 1.0, solver=ej.EP())
    np.testing.assert_allclose(np.array(fits.coef_interval())[:, 0], alone.coef_interval())
    with pytest.raises(ValueError, match="batch of fits"):
        fits.guarantee.remainder(np.ones(4))


def test_prior_density_and_sampler():
    prior, key = ej.SparsityPrior(0.3), jax.random.key(0)
    grid = np.linspace(-2, 2, 4001)
    mass = np.trapezoid(np.exp(prior.log_density(grid[:, None])), grid)
    assert mass == pytest.approx(1 - (1 + 2 / 0.3) ** -3, abs=1e-4)
    free = np.asarray(prior.sample(key, (20_000, 2)))
    signed_tail = stats.kstest(
        free.ravel(), lambda t: 0.5 + np.sign(t) * (1 - (1 + abs(t) / 0.3) ** -3) / 2
    )
    assert signed_tail.pvalue > 0.01
    kept = np.linalg.norm(ej.SparsityPrior(0.3, 0.2).sample(jax.random.key(1), (20_000, 2)), axis=1)
    lengths = np.linalg.norm(free, axis=1)
    assert stats.ks_2samp(kept, lengths[lengths <= 0.2]).pvalue > 0.01
    with pytest.raises(ValueError, match="too little mass"):
        ej.SparsityPrior(1, 1e-9).sample(key, (2,))


def test_student_quantiles():
    residual_dof = np.array([0.5, 1, 3.7, 30, 99, 101, 1e4, np.inf])
    np.testing.assert_allclose(
        compute_student_quantile(0.95, residual_dof), stats.t.ppf(0.975, residual_dof), 1e-5
    )


def test_student_p_values():
    statistics, residual_dof = np.meshgrid([0, 0.5, -2, 5], [1, 3.7, 99, 101, 1e4, np.inf])
    expected = 2 * stats.t.sf(abs(statistics), residual_dof)
    np.testing.assert_allclose(compute_student_p_values(statistics, residual_dof), expected, 1e-3)


def test_truncated_normal_far_into_its_tail():
    means = np.array([0, 0.4, -2, 4, -5.9, 6.1, 40])
    low, high, shares = (-1 - abs(means)) / 0.5, (1 - abs(means)) / 0.5, np.full(7, 0.3)
    expected = stats.truncnorm.isf(0.3, low, high, abs(means), 0.5) * np.where(means < 0, -1, 1)
    np.testing.assert_allclose(
        jax.jit(compute_truncated_quantile)(1.0, means, 0.5, shares), expected, atol=1e-4
    )
    masses = stats.norm.logcdf(high) + np.log1p(
        -np.exp(stats.norm.logcdf(low) - stats.norm.logcdf(high))
    )
    np.testing.assert_allclose(jax.jit(compute_log_mass)(1.0, means, 0.5), masses, atol=1e-6)
