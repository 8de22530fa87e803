"""Rewrites the vector cores' ops into those that the vector unit has, as the compiler does."""

from collections.abc import Sequence

from farm.blocks import layout
from farm.blocks.ir import Op, Value
from farm.blocks.simplify import Simplifier, is_uniform

_NEED_A_BUFFER = ("store", "atomic", "send", "reduce", "scan", "sort", "pick")


class Expansion(Simplifier):
    def rewrite_rest(self, op: Op) -> Sequence[Value]:
        if op.regions or not op.operands:
            return self.keep(op)
        x, *_ = operands = [self.new[operand] for operand in op.operands]
        if op.kind == "map" and operands[-1].dtype == "bfloat16" and op.function != "select":
            wide = [self.cast(operand, "float32") for operand in operands]
            return [self.cast(self.map(op.function, *wide), op.result.dtype)]
        if op.kind == "reshape" and op.result.shape and not is_uniform(x):
            strides = layout.reshaped_strides(x.shape, layout.strides_of(x), op.result.shape)
            if strides is None:
                return [self.reshape(self.copy(x), op.result.shape)]
        if op.kind in _NEED_A_BUFFER and x.shape and is_uniform(x):
            old = op.operands[0]
            self.new[old] = self.copy(x)
            results = self.keep(op)
            self.new[old] = x
            return results
        return self.keep(op)
