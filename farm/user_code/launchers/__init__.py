"""A launcher: a function or module of the user's that launches kernels, and returns the outputs."""
