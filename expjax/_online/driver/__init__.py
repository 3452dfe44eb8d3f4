"""The one driver, which owns time, masks and saving."""
