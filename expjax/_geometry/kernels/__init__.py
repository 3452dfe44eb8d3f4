"""Positive definite kernels on points."""
