"""Forecasters: the ways to join a loss to a rule."""
