"""Plain PyPTO, for the simulator and a board. Each file stands alone, so it can be copied.

A launcher takes an op's inputs and then its outputs, each contiguous, and launches one kernel.

The kernels keep to what every version of PyPTO builds. Version 0.2.0 has no `erf`, no bias on a
batched product and no broadcast along two axes at once. It renames an annotation in place, so each
parameter has its own, and the `if` of a kernel must test a bool. Later versions cast to int8 only
from float16, and let a helper that assigns to its parameter change its caller's variable.
"""
