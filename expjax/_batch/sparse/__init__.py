"""Linear regression by exponential weighting under a heavy-tailed prior."""
