"""Rules that turn past losses into weights, a file each."""
