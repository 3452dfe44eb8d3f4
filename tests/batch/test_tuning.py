import numpy as np
import pytest

import expjax as ej
from tests.batch.test_finite import NOISE, M, draw_sample
from tests.batch.test_sparse import TALL

TEMPERATURES = np.geomspace(0.02, 200, 41)


def test_sweep_equals_single_fits():
    members, y, _ = draw_sample(0)
    priors = np.array([np.ones(M), np.arange(M)])
    swept = ej.sweep(ej.EWA(NOISE), {"temperature": TEMPERATURES, "prior": priors}, members, y)
    single = ej.ewa(members, y, NOISE, TEMPERATURES[17], priors[1])
    assert swept.sure.shape == (41, 2)
    np.testing.assert_allclose(swept.sure[17, 1], single.sure)
    np.testing.assert_allclose(swept.fits.weights[17, 1], single.weights)


def test_the_choice_stays_above_the_guaranteed_temperature():
    members, y, truth = draw_sample(1)
    members[:, 0] = truth + 0.35 * (y - truth)
    swept = ej.sweep(ej.EWA(NOISE), {"temperature": TEMPERATURES}, members, y)
    assert swept.best(guaranteed=False).temperature < 1.96 <= swept.best().temperature
    tuned = ej.tune(ej.EWA(NOISE), members, y)
    assert 1.96 <= tuned.aggregate.temperature < 1.97
    assert ej.tune(ej.EWA(NOISE), members, y, guaranteed=False).values["temperature"] < 1.5


def test_tune_minimizes_sure_and_does_not_report_it():
    members, y, _ = draw_sample(2)
    high_temperatures = TEMPERATURES * 100
    swept = ej.sweep(ej.EWA(NOISE), {"temperature": high_temperatures}, members, y)
    tuned = ej.tune(ej.EWA(NOISE), members, y)
    assert tuned.converged
    assert tuned.aggregate.fit(members, y).sure <= swept.sure.min() + 1e-5
    assert tuned.fit.sure is None
    assert not tuned.fit.guarantee.holds
    scaled = ej.tune(ej.EWA(ej.GaussianNoise(700)), 1000 * members, 1000 * y)
    np.testing.assert_allclose(scaled.fit.weights, tuned.fit.weights, atol=1e-9)


def test_a_prior_is_tuned_on_held_out_rows():
    members, y, _ = draw_sample(3)
    members[20:, 5] = y[20:]
    aggregate = ej.EWA(ej.LaplaceNoise(0.7))
    tuned = ej.tune(aggregate, members, y, wrt="prior", holdout=10)
    assert tuned.aggregate.prior[5] > 0.9
    first = aggregate.fit(members[:20], y[:20]).predict(members[20:])
    np.testing.assert_allclose(tuned.history[0], ((first - y[20:]) ** 2).sum())
    with pytest.raises(ValueError, match="give `holdout`"):
        ej.tune(aggregate, members, y)


@pytest.mark.slow
def test_sweep_of_the_sparse_settings():
    x, y, _ = TALL.draw_sample(0)
    grid = {"temperature": [0.2, 0.5, 2.0], "scale": [0.01, 0.1]}
    swept = ej.sweep(ej.SparseEWA(solver=ej.EP()), grid, x, y)
    single = ej.sparse_ewa(x, y, temperature=2.0, scale=0.01)
    np.testing.assert_allclose(swept.fits.coef[2, 0], single.coef, atol=1e-8)
    assert swept.best().temperature >= ej.sparse_ewa(x, y).temperature


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f, y: ej.sweep(ej.EWA(NOISE), {"eta": [1]}, f, y), "'temperature', 'prior'"),
        (lambda f, y: ej.sweep(ej.EWA(NOISE), {"temperature": [-1]}, f, y), "positive"),
        (lambda f, y: ej.sweep(ej.EWA(NOISE), {"temperature": [1]}, f, y).best(), "guaranteed"),
        (lambda f, y: ej.tune(ej.EWA(NOISE), f, y, delay=1), "`delay` is for online"),
        (lambda f, y: ej.tune(ej.EWA(NOISE), f, y * np.nan), "finite"),
    ],
)
def test_invalid_input_raises_with_its_name(call, message):
    with pytest.raises(ValueError, match=message):
        call(*draw_sample(0)[:2])
