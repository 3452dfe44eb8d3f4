"""Tables for the benchmarks of `Stacking`, and baselines for them in plain NumPy."""

import numpy as np
import pandas as pd

from .timing import SHARED

ROLE_COLUMNS = ["series", "time", "horizon", "level", "y"]
OUTLIERS = {"× 20": lambda x: 20 * x, "× 1e5": lambda x: 1e5 * x, "−9999": lambda x: 0 * x - 9999}
ROLLING_WINDOW, MIN_ROLLING_COUNT = 100, 20


def load_real_sets():
    paths = sorted((SHARED / "data" / "forecasts").glob("*.parquet"))
    return {path.stem: pd.read_parquet(path) for path in paths}


def simulate_panel(deviations, length, series_count=1, seed=0):
    """Each expert is the outcome plus independent noise of its own standard deviation."""
    random, row_count = np.random.default_rng(seed), length * series_count
    outcomes = 10 + random.normal(size=row_count)
    advice = outcomes[:, None] + random.normal(size=(row_count, len(deviations))) * deviations
    series, times = np.divmod(np.arange(row_count), length)
    experts = {f"model_{index}": column for index, column in enumerate(advice.T)}
    return pd.DataFrame({"series": series, "time": times, "y": outcomes} | experts)


def compute_total_loss(frame, predictions):
    errors = np.asarray(predictions) - frame.y.to_numpy()
    losses = errors * ((errors > 0) - frame.level.to_numpy()) if "level" in frame else errors**2
    return np.nansum(losses)


def compute_baseline_losses(frame):
    """Of the mean, the median and the trimmed mean."""
    advice = np.sort(frame.drop(columns=ROLE_COLUMNS, errors="ignore").to_numpy(float), 1)
    counts, ranks = np.isfinite(advice).sum(1, keepdims=True), np.arange(advice.shape[1])
    cuts = np.where(counts >= 3, np.maximum(counts // 5, 1), 0)
    trimmed = advice.mean(1, where=(cuts <= ranks) & (ranks < counts - cuts))
    baselines = np.nanmean(advice, 1), np.nanmedian(advice, 1), trimmed
    return np.array([compute_total_loss(frame, each) for each in baselines])


def compute_rolling_bounds(frame, predictions, coverage):
    """From order statistics of the last errors of each series and horizon. NaN at first."""
    errors, bounds = frame.y.to_numpy() - predictions, np.full((len(frame), 2), np.nan)
    for rows in frame.groupby(["series", "horizon"]).indices.values():
        rows = rows[frame.time.to_numpy()[rows].argsort()]
        times = frame.time.to_numpy()[rows]
        counts = times.searchsorted(times - frame.horizon.to_numpy()[rows], "right")
        for row, count in zip(rows, counts, strict=True):
            window = np.sort(errors[rows[max(count - ROLLING_WINDOW, 0) : count]])
            if len(window) >= MIN_ROLLING_COUNT:
                rank = max(int((len(window) + 1) * (1 - coverage) / 2 + 1e-9), 1)
                bounds[row] = predictions[row] + window[[rank - 1, -rank]]
    return bounds


def compute_interval_scores(bounds, outcomes, coverage):
    lower, upper = bounds.T
    misses = np.maximum(lower - outcomes, 0) + np.maximum(outcomes - upper, 0)
    return upper - lower + 2 / (1 - coverage) * misses
