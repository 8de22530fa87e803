"""The call that a case makes of each PyPTO source."""

from collections.abc import Callable
from dataclasses import replace
from math import prod

from farm.device_sim import rules
from farm.device_sim.scalars import round_up
from farm.ops import OPS
from farm.ops.case import Case, Shape
from farm.ops.products.matmul_product import Product
from farm.ops.vector.pointwise import OPS as POINTWISE
from farm.ops.vector.rope import QK_NORM_ROPE
from farm.source_kernels.calls import Call, Keywords, Source, stored, stored_axis

_LONGEST_LINE = 8192  # of a `fill` that has no tile
_ON_ROWS = (
    *("rms_norm", "layer_norm", "add_rms_norm", "swiglu", "geglu"),
    *("dynamic_quant", "swiglu_quant", "rms_norm_quant", "add_rms_norm_quant"),
)


def in_rows(case: Case) -> Case:
    """A source takes weights in rows, which torch_npu has tagged as NZ if the case has them so."""
    return replace(case, params={**case.params, "b_format": "nd"}) if is_nz(case) else case


def is_nz(case: Case) -> bool:
    return case.params.get("b_format") == "nz"


def _stored_tile(case: Case) -> list[int]:
    return list(stored(case, case.tile[: len(case.shape)]))


def _spanning_blocks(tile: list[int], shape: Shape, dtype: str) -> list[int]:
    """A last size that spans its axis is rounded up to whole blocks, as PyPTO's reductions ask."""
    last = round_up(shape[-1], rules.block_elements(dtype)) if tile[-1] >= shape[-1] else tile[-1]
    return [*tile[:-1], last]


# Each of these gives a call's arguments and its constants.


def _tile_alone(op: str, case: Case) -> tuple[Keywords, Keywords]:
    return {}, {"tile": _stored_tile(case)}


def _elementwise(op: str, case: Case) -> tuple[Keywords, Keywords]:
    return {"function": op}, {"tile": _stored_tile(case)}


def _along_an_axis(op: str, case: Case) -> tuple[Keywords, Keywords]:
    tile = _spanning_blocks(_stored_tile(case), stored(case, case.shape), case.dtype)
    return {"axis": stored_axis(case)}, {"tile": tile}


def _on_rows(op: str, case: Case) -> tuple[Keywords, Keywords]:
    *leading, columns = _stored_tile(case)
    tile, shape = [prod(map(min, leading, case.shape)), columns], OPS[op].outputs(case)[0].shape
    epsilon = getattr(OPS[op], "epsilon", None)
    arguments = {"epsilon": epsilon} if epsilon else {}
    return arguments, {"tile": _spanning_blocks(tile, shape, case.dtype)}


def _qk_norm_rope(op: str, case: Case) -> tuple[Keywords, Keywords]:
    arguments = {"kv_heads": case.params["kv_heads"], "epsilon": QK_NORM_ROPE.epsilon}
    return arguments, {"tile": _spanning_blocks(_stored_tile(case), case.shape, "float32")}


def _fill(op: str, case: Case) -> tuple[Keywords, Keywords]:
    tile = _stored_tile(case) or [1, _LONGEST_LINE]
    return {}, {"tile": _spanning_blocks(tile, stored(case, case.shape), case.dtype)}


def _matmul(op: str, case: Case) -> tuple[Keywords, Keywords]:
    product = Product.of(case)
    arguments = {
        "further": product.further_inputs,
        **{name: getattr(product, name) for name in ("a_trans", "b_trans", "is_nz", "is_gated")},
        "scheme": product.scheme != "none" and product.scheme,
        "group_size": product.scheme == "w4a16" and product.scale_depth,
    }
    is_split = case.params["split_k"] > 1 and product.k > min(case.tile[1][1:])
    constants = {"tile": list(map(list, case.tile)), "split_k": is_split}
    return {name: value for name, value in arguments.items() if value}, constants


def _attention(op: str, case: Case) -> tuple[Keywords, Keywords]:
    arguments = {"keys": case.shape[3]} | {name: case.params[name] for name in ("causal", "v_in_k")}
    arguments |= {"window": case.params["window"]} if case.params["window"] else {}
    constants = {"tile": list(case.tile), "split_k": case.params["kv_splits"] > 1}
    rows = case.params["product_rows"]
    return arguments, constants | ({} if rows == "all" else {"product_rows": rows})


# By op: the name of its source, the launcher there, and the launcher's keywords.
_LAUNCHERS: dict[str, tuple[str, str, Callable[[str, Case], tuple[Keywords, Keywords]]]] = {
    **{op.name: ("elementwise", "elementwise", _elementwise) for op in POINTWISE},
    **{op: ("reductions", op, _along_an_axis) for op in ("softmax", "reduce_sum", "reduce_max")},
    **{op: ("rows", op, _on_rows) for op in _ON_ROWS},
    **{op: (op, op, _tile_alone) for op in ("rope", "transpose")},
    "qk_norm_rope": ("rope", "qk_norm_rope", _qk_norm_rope),
    "qr": ("qr", "qr", lambda op, case: ({}, {"tile": list(case.tile)})),
    "fill": ("fill", "fill", _fill),
    **dict.fromkeys(("matmul", "quant_matmul", "grouped_matmul"), ("matmul", "matmul", _matmul)),
    "attention": ("attention", "attention", _attention),
}
_SOURCES = {name: Source("pypto", name) for name, _, _ in _LAUNCHERS.values()}


def source_of(op: str) -> Source:
    return _SOURCES[_LAUNCHERS[op][0]]


def call_of(op: str, case: Case) -> Call:
    _, launcher, keywords_of = _LAUNCHERS[op]
    return Call(source_of(op), launcher, *keywords_of(op, case))
