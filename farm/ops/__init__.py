"""The built-in ops: what is computed, and how a result is checked."""

from importlib import import_module

from farm.ops.base import Op

# Each of these modules lists the ops that it defines in its own `OPS`.
_MODULES = (
    "farm.ops.vector.pointwise",
    "farm.ops.vector.halves",
    "farm.ops.vector.rope",
    "farm.ops.vector.softmax",
    "farm.ops.vector.reductions",
    "farm.ops.vector.norms",
    "farm.ops.vector.quantisers",
    "farm.ops.vector.transpose",
    "farm.ops.vector.fill",
    "farm.ops.products.matmul",
    "farm.ops.products.quant_matmul",
    "farm.ops.products.grouped_matmul",
    "farm.ops.attention.dot_product",
    "farm.ops.attention.indexer",
    "farm.ops.attention.delta_rule",
    "farm.ops.attention.causal_conv",
    "farm.ops.qr.factorisation",
    "farm.ops.communication",
)

OPS: dict[str, Op] = {}
for _module in _MODULES:
    for _op in import_module(_module).OPS:
        _op.module, OPS[_op.name] = _module, _op

COMMUNICATION_OPS = [name for name, op in OPS.items() if op.is_communication]
