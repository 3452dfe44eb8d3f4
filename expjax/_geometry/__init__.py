"""Heat kernels on noncompact symmetric spaces."""
