"""Exact heat kernels, a file for each scheme."""
