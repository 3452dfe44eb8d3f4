"""Choosing hyperparameters: over a grid, by gradient, or online."""
