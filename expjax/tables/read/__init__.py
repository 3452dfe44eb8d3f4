"""From bytes or a data frame to typed columns."""
