"""The best that could have been done in hindsight. These run on the host, in float64."""
