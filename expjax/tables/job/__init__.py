"""Backtests of a panel, their summaries, and the daily job."""
