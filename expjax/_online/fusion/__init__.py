"""One loop over rounds for many series or settings, derived from the unchanged step function.

`scan` defines the loop and its transformations. For a GPU kernel, `simplify` reduces its step to a
few primitives, `scalarize` unrolls those over the experts, and `kernel` runs the result. Otherwise
`vectorize` runs it.
"""
