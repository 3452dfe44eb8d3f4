"""Electricity load, with its forecasts."""

import numpy as np

import expjax as ej

LOSSES = {
    "square": ej.SquareLoss(),
    "absolute": ej.AbsoluteLoss(),
    "percentage": ej.PercentageLoss(),
    "pinball": ej.PinballLoss(0.9),
}


def read_table(path):
    """Text, such as dates, becomes NaN."""
    return np.genfromtxt(path, delimiter=",", skip_header=1)
