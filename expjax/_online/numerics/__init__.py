"""Numerical routines that only the online part uses."""
