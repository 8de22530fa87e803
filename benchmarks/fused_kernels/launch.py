"""Launches one case under whichever PyPTO this Python has, and prints the CPU seconds it took.

Run as `python -m fused_kernels.launch MODULE CASE`. The time includes the compiler's children.
"""

import os
import sys
from importlib import import_module

if __name__ == "__main__":
    kernel, tensors = getattr(import_module(sys.argv[1]), sys.argv[2])()
    before = sum(os.times()[:4])
    kernel(*tensors)
    print(f"\n{sum(os.times()[:4]) - before}")
