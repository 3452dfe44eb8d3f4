import io
import math

import numpy as np

import expjax as ej
from expjax.plot import plot_regret
from tests.games import BRIER, assert_close, insert_gaps, make_class_game

FORECASTER = ej.AggregatingAlgorithm(BRIER)


def test_regret_plot_shows_curves_bound_and_names():
    trace = ej.run(FORECASTER, *insert_gaps(*make_class_game(30)))
    names = ["_hidden", r"$\nonsense$", "c", "d"]
    ax = plot_regret(trace, names).axes[0]
    ax.figure.savefig(io.BytesIO())
    curves = np.array([line.get_ydata() for line in ax.lines[:4]])
    assert_close(curves.min(0)[1:], -trace.regret)
    assert_close(ax.lines[-1].get_ydata()[0], -math.log(4))
    assert ax.get_ylim()[0] < -math.log(4)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [*names, "bound, −1.386"]


def test_resumed_run_is_plotted_without_bound():
    game = make_class_game(30)
    resumed = ej.run(FORECASTER, *game, state=ej.run(FORECASTER, *game).state)
    assert len(plot_regret(resumed).axes[0].get_legend().get_texts()) == 4
