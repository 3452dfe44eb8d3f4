"""Plots of the results of `run`, `sweep`, `combine` and `sparse_ewa`. This imports matplotlib."""

from .calibration import plot_calibration
from .coefficients import plot_coefficients
from .losses import plot_losses
from .regret import plot_regret
from .sweep import plot_sweep
from .weights import plot_weights

__all__ = [
    "plot_calibration",
    "plot_coefficients",
    "plot_losses",
    "plot_regret",
    "plot_sweep",
    "plot_weights",
]
