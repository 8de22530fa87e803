"""The call that a case makes of each Triton source. Its constants are each a `tl.constexpr`."""

from collections.abc import Callable
from math import prod

from farm.ops.attention.delta_rule import GATED_DELTA_RULE
from farm.ops.case import Case
from farm.ops.vector.norms import OPS as NORMS
from farm.ops.vector.pointwise import OPS as POINTWISE
from farm.source_kernels.calls import Call, Keywords, Source, stored, stored_axis

_EPSILONS = {op.name: op.epsilon for op in NORMS}
# These round only once, so float16 is as exact as float32 would be.
_ONE_STEP = ("add", "sub", "mul", "maximum", "relu")


def _rows_and_columns(case: Case) -> Keywords:
    *leading, columns = stored(case, case.tile[: len(case.shape)])
    return {"BLOCK_ROWS": prod(leading), "BLOCK_COLUMNS": columns}


# Each of these gives a call's arguments and its constants.


def _elementwise(op: str, case: Case) -> tuple[Keywords, Keywords]:
    is_mixed = case.params.get("b_dtype", "same") != "same"
    is_narrow = case.dtype == "float16" and op in _ONE_STEP and not is_mixed
    arguments = {"function": op, "in_float32": not (is_narrow or case.dtype.startswith("int"))}
    contiguous = sorted(case.loop_order)[0 if case.params["layout"] == "ji" else -1]
    return arguments, _rows_and_columns(case) | {"ROWS_OUTER": case.loop_order.endswith(contiguous)}


def _gated(op: str, case: Case) -> tuple[Keywords, Keywords]:
    return {"is_gelu": op == "geglu"}, _rows_and_columns(case)


def _rope(op: str, case: Case) -> tuple[Keywords, Keywords]:
    return {}, dict(zip(("BLOCK_TOKENS", "BLOCK_HEADS", "BLOCK_COLUMNS"), case.tile, strict=False))


def _norm(op: str, case: Case) -> tuple[Keywords, Keywords]:
    return {"epsilon": _EPSILONS[op]}, _rows_and_columns(case)


def _softmax(op: str, case: Case) -> tuple[Keywords, Keywords]:
    sizes, axis = list(stored(case, case.tile[: len(case.shape)])), stored_axis(case)
    length = sizes.pop(axis)
    return {"axis": axis}, {"BLOCK_ROWS": prod(sizes), "BLOCK_LENGTH": length}


def _matmul(op: str, case: Case) -> tuple[Keywords, Keywords]:
    """The blocks are the L1 tile. The compiler cuts them for L0 itself."""
    blocks = {f"BLOCK_{axis}": sizes[1] for axis, sizes in zip("MKN", case.tile, strict=True)}
    order = {"M_OUTER": case.loop_order == "mnk", "SWIZZLE": case.params["swizzle"]}
    return {name: case.params[name] for name in ("a_trans", "b_trans")}, blocks | order


def _attention(op: str, case: Case) -> tuple[Keywords, Keywords]:
    arguments = {"keys": case.shape[3]} | {name: case.params[name] for name in ("causal", "v_in_k")}
    arguments |= {"window": case.params["window"]} if case.params["window"] else {}
    blocks = dict(zip(("BLOCK_M", "BLOCK_N"), case.tile, strict=True))
    return arguments, blocks | {"HEADS_OUTER": case.loop_order == "hq"}


def _delta_rule(op: str, case: Case) -> tuple[Keywords, Keywords]:
    blocks = dict(zip(("CHUNK", "BLOCK_V"), case.tile, strict=True))
    return {"epsilon": GATED_DELTA_RULE.epsilon}, blocks


def _causal_conv(op: str, case: Case) -> tuple[Keywords, Keywords]:
    return {}, dict(zip(("BLOCK_TOKENS", "BLOCK_CHANNELS"), case.tile, strict=True))


# By op: its source, the launcher there, and the launcher's keywords.
_LAUNCHERS: dict[str, tuple[Source, str, Callable[[str, Case], tuple[Keywords, Keywords]]]] = {
    **{op.name: (Source("triton", "elementwise"), "elementwise", _elementwise) for op in POINTWISE},
    **{op.name: (Source("triton", "norms"), op.name, _norm) for op in NORMS},
    **dict.fromkeys(("swiglu", "geglu"), (Source("triton", "halves"), "gated", _gated)),
    "rope": (Source("triton", "halves"), "rope", _rope),
    "softmax": (Source("triton", "softmax"), "softmax", _softmax),
    "matmul": (Source("triton", "matmul"), "matmul", _matmul),
    "attention": (Source("triton", "attention"), "attention", _attention),
    "gated_delta_rule": (Source("triton", "delta_rule"), "gated_delta_rule", _delta_rule),
    "causal_conv": (Source("triton", "causal_conv"), "causal_conv", _causal_conv),
}


def source_of(op: str) -> Source:
    return _LAUNCHERS[op][0]


def call_of(op: str, case: Case) -> Call:
    """The case's tile must have a size for each axis. No block is clipped to the shape."""
    source, launcher, keywords_of = _LAUNCHERS[op]
    return Call(source, launcher, *keywords_of(op, case))
