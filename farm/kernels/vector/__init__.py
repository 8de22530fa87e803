"""The kernels that run on the vector cores alone."""
