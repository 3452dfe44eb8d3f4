import io

import numpy as np
import pytest

import expjax as ej
from expjax.plot import plot_calibration, plot_coefficients, plot_losses, plot_sweep, plot_weights
from tests.games import assert_close

RANDOM = np.random.default_rng(0)


def test_legend_lists_nine_experts_and_does_not_parse_math():
    names = [rf"$\e{index}$" for index in range(65)]
    figure = plot_weights(RANDOM.dirichlet(np.arange(1, 66) ** 2, 5000), names)
    figure.savefig(io.BytesIO(), dpi=20)
    labels = [text.get_text() for text in figure.axes[0].get_legend().get_texts()]
    assert labels == ["56 others", *names[-9:]]
    with pytest.raises(ValueError, match="2 `names` for 3 experts"):
        plot_weights(np.eye(3), names[:2])


def test_true_forecasts_are_calibrated():
    probabilities, levels = RANDOM.random(20_000), [0.1, 0.5, 0.9]
    outcomes = RANDOM.random(20_000) < probabilities
    for figure in (
        plot_calibration(probabilities, outcomes),
        plot_calibration(np.c_[1 - probabilities, probabilities], outcomes),
        plot_calibration(np.tile(levels, (20_000, 1)), probabilities, levels),
    ):
        x, y = np.array(figure.axes[0].lines[0].get_data(), float)
        assert np.ptp(x) > 0.7 and abs(x - y).max() < 0.03


def test_sweep_surface_marks_minimum():
    grid = {"eta": [0.1, 1, 10], "alpha": [0.9, 0]}
    sweep_result = ej.sweep(ej.Allocator(ej.FixedShare(1, 0)), grid, np.tile([0, 1], (9, 1)))
    ax = plot_sweep(sweep_result, "total_loss").axes[0]
    assert_close(np.asarray(ax.images[0].get_array()), sweep_result.total_loss.T)
    assert ax.lines[0].get_xydata().tolist() == [[2, 1]]


@pytest.mark.parametrize(
    ("etas", "label"),
    [([0.001, 0.01], "bound, off the scale: 69.31 or more"), ([0.01, 1], "bound")],
)
def test_large_bound_does_not_set_axis_limits(etas, label):
    advice = np.tile([[0.99, 0.01], [0.01, 0.99]], (9, 1, 1))
    sweep_result = ej.sweep(
        ej.AggregatingAlgorithm(ej.BrierLoss()), {"eta": etas}, advice, np.zeros(9)
    )
    ax = plot_sweep(sweep_result).axes[0]
    low, high = ax.get_ylim()
    assert low < sweep_result.max_regret.min() and sweep_result.max_regret.max() < high
    assert high - low < 2.2 * np.ptp(sweep_result.max_regret)
    assert ax.get_legend().get_texts()[1].get_text() == label
    assert (high > sweep_result.regret_bound.min()) == (label == "bound")


@pytest.mark.slow
def test_the_true_coefficients_are_listed_first():
    x = RANDOM.normal(size=(60, 40))
    fit = ej.sparse_ewa(x, 3 * x[:, 7] - x[:, 2] + 0.1 * RANDOM.normal(size=60))
    ax = plot_coefficients(fit).axes[0]
    labels = [text.get_text() for text in ax.get_yticklabels()]
    assert (labels[:2], labels[-1]) == (["column 7", "column 2"], "15 others")
    (low, _), (high, _) = ax.collections[0].get_segments()[0]
    assert_close((low, high), [each[7] for each in fit.coef_interval()])


def test_plots_reject_invalid_input():
    members, y = np.eye(5, 4), np.ones(5)
    batch = ej.sweep(ej.EWA(ej.GaussianNoise(1)), {"temperature": [4, 5]}, members, y)
    with pytest.raises(TypeError, match=r"`sweep` must be .* but is of type AggregateSweep"):
        plot_sweep(batch)
    with pytest.raises(TypeError, match=r"`summary` must be .*summary"):
        plot_losses(batch)
    with pytest.raises(ValueError, match="2 `levels` for 4 quantiles"):
        plot_calibration(members, y, [0.1, 0.9])
