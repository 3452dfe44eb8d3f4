"""Aggregation of a whole sample at once, after Dalalyan and Tsybakov."""
