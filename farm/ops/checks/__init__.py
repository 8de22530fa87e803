"""How a kernel's values are checked: the inputs, the reference, and what counts as close enough.

The script for a board holds copies of these files, so that it makes the very same check. They
therefore import only torch, NumPy and each other, run on Python 3.10, and share one namespace.
"""
