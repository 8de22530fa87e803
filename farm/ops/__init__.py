"""The built-in ops: what is computed, and how a result is checked."""

from importlib import import_module

from farm.ops.base import Op

# Each of these modules lists the ops that it defines in its own `OPS`.
_MODULES = (
    "farm.ops.pointwise",
    "farm.ops.halves",
    "farm.ops.softmax",
    "farm.ops.reductions",
    "farm.ops.norms",
    "farm.ops.quantisers",
    "farm.ops.transpose",
    "farm.ops.fill",
    "farm.ops.matmul",
    "farm.ops.quant_matmul",
    "farm.ops.grouped_matmul",
    "farm.ops.attention",
    "farm.ops.qr",
)

OPS: dict[str, Op] = {}
for _module in _MODULES:
    for _op in import_module(_module).OPS:
        _op.module, OPS[_op.name] = _module, _op
