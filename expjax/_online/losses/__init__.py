"""Loss functions, a file each."""
