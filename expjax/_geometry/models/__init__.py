"""The formulas of each model of points, at unit scale and with no validation."""
