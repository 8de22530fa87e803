"""The toolchains that a sweep can name as its `target`. Each one's rules are in its own file.

Built-in kernels, front ends, searches and exports all take the rules from here.
"""

from farm.kernels.targets.catlass import Catlass
from farm.kernels.targets.pypto import PyPto
from farm.kernels.targets.target import Target
from farm.kernels.targets.triton import Triton
from farm.ops.case import Case

__all__ = ["ANY", "CATLASS", "PYPTO", "TARGETS", "TRITON", "Target", "target_of"]

ANY, CATLASS, PYPTO, TRITON = Target(), Catlass(), PyPto(), Triton()
TARGETS = {target.name: target for target in (ANY, CATLASS, PYPTO, TRITON)}


def target_of(case: Case) -> Target:
    """For a built-in kernel's case. A user's kernel may have a `target` of its own."""
    return TARGETS[case.params.get("target", ANY.name)]
