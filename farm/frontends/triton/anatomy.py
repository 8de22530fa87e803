"""What a plan has made of a Triton kernel, for an explanation to show."""

from farm import blocks
from farm.kernels.anatomy import Anatomy, Blocking, ScalarLoop, Spill

_HANDOVERS = {  # by what the cube does: a name for a value that has none, and why it is handed over
    "send": ("the product", "the cube makes it, and its vector cores work on it"),
    "receive": ("an operand", "the vector cores make it, and the cube needs it"),
}


def anatomy_of(plan: blocks.Plan, multibuffer: bool) -> Anatomy:
    loops = (ScalarLoop(op.line, why, bool(op.access)) for op, why in plan.scalar_loops)
    spills = [
        Spill(op.line, x.name or name, x.size * x.element_bytes, why)
        for op, x in plan.handed_over
        for name, why in [_HANDOVERS[op.kind]]
    ]
    return Anatomy(
        spills=tuple(sorted(spills, key=lambda spill: -spill.size_bytes)),
        blocking=Blocking(multibuffer, plan.is_single_buffered, tuple(dict.fromkeys(loops))),
    )
