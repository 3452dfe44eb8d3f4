"""Experts, priors and transitions made from heat kernels."""
