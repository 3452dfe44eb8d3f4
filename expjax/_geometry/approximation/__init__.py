"""Quadrature, interpolation and special functions that only the geometry uses."""
