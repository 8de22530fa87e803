"""From the tensors of an attention launch to our case.

The files record neither the layout nor the mask's mode, so both are inferred from the shapes.
In the vendor's names for layouts, B is the batch, S the sequence, N the heads and D the head size.
H is N and D together, and T is B and S together.
"""

from math import prod
from typing import NamedTuple

from farm.analysis.calibration.cases import Inexpressible, vendor_case
from farm.analysis.calibration.profiler.launch import Launch, Tensor
from farm.device_sim.scalars import ceil_div
from farm.ops import Case, Op
from farm.ops.case import Shape

_USUAL_HEAD_SIZES = (128, 64, 80, 96)  # for a layout that joins the heads, if nothing shows them
_USUAL_HEADS = range(8, 129)  # on one card; fewer occur too, but so do a few drafted tokens
_LARGEST_HEAD_SIZE, _LARGEST_LATENT_SIZE = 256, 576
_ROTATED_SIZE = 64  # latent attention passes this part of each head in tensors of its own
_CAUSAL_MASK = (2048, 2048)  # the vendor's causal modes take this one mask, whatever the lengths
_STATISTICS_WIDTH = 8  # the training kernel stores each row's maximum this many times
_DROPOUT_BITS_PER_BYTE = 8


class _Queries(NamedTuple):
    batches: int
    heads: int
    length: int
    head_size: int


def attention(op: Op, launch: Launch) -> Case:
    q, k, v = map(launch.input, range(3))
    others = launch.inputs[3:]
    table = next((its.shape for its in others if its.dtype == "int32" and len(its.shape) == 2), ())
    if min(len(q.in_rows()), len(k.shape if table else k.in_rows())) < 3:
        raise Inexpressible("attention without a Q and a K of three or four axes")
    if q.dtype != k.dtype:
        raise Inexpressible("attention on a quantised cache is not modelled")
    batches, heads, queries, head_size = _queries(launch, table)
    if table:
        page_size, kv_heads = _page(k.shape, heads, head_size)
        # The requests' own lengths are not recorded, so each is taken to fill its row of the table.
        keys = page_size * min(table[1], ceil_div(k.shape[0], batches))
    else:
        page_size, kv_heads = 0, _kv_heads(q.shape, k.shape, heads, head_size)
        keys = ceil_div(k.size, batches * kv_heads * head_size)
    is_causal = any(map(_is_causal_mask, others)) and 1 < queries <= keys
    params = {"kv_heads": kv_heads, "page_size": page_size, "causal": is_causal}
    params["v_size"] = head_size * (v.size if v.shape else k.size) // k.size
    if _has_rotated_part(launch, head_size):
        params["v_in_k"] = head_size > _LARGEST_HEAD_SIZE
        head_size += _ROTATED_SIZE
    return vendor_case(op, (batches, heads, queries, keys, head_size), q.dtype, params)


def does_more(launch: Launch, case: Case) -> bool:
    """Whether it also reads a mask's value, or a bit for dropout, for each score."""
    batches, heads, queries, keys, _ = case.shape
    dropout_bytes = batches * heads * queries * keys // _DROPOUT_BITS_PER_BYTE
    return queries > 1 and any(
        (its.shape[-2:] == (queries, keys) and not _is_causal_mask(its) and its.dtype != "int32")
        or (its.dtype == "uint8" and len(its.shape) == 1 and its.size >= dropout_bytes)
        for its in launch.inputs[3:]
    )


def _is_causal_mask(tensor: Tensor) -> bool:
    return tensor.shape[-2:] == _CAUSAL_MASK and tensor.size == prod(_CAUSAL_MASK)


def _has_rotated_part(launch: Launch, head_size: int) -> bool:
    q = launch.input(0)
    wanted = (*q.shape[:-1], q.shape[-1] // head_size * _ROTATED_SIZE)
    return head_size > _ROTATED_SIZE and any(
        (its.shape, its.dtype) == (wanted, q.dtype) for its in launch.inputs[3:]
    )


def _queries(launch: Launch, table: Shape) -> _Queries:
    q, k = launch.input(0).shape, launch.input(1).shape
    # Training kernels also give a maximum for each row, which shows the heads.
    is_training = len(launch.outputs) > 2 and launch.output.dtype == "float32"
    statistics = launch.output if is_training else Tensor((), "")
    if len(statistics.shape) == 4:
        batches, heads, length, _ = statistics.shape
        return _Queries(
            batches, heads, length, max(1, launch.input(0).size // (batches * heads * length))
        )
    if len(q) == 4:
        axis = _heads_axis(q, () if table else k)
        return _Queries(q[0], q[axis], q[3 - axis], q[3])
    rows = statistics.size // _STATISTICS_WIDTH
    requests = next(
        (its.size for its in launch.inputs[3:] if its.dtype == "int64" and len(its.shape) == 1), 0
    )
    has_heads = 1 < q[1] <= _USUAL_HEADS[-1] and (bool(table) or k[2] == q[2])
    has_heads &= q[2] <= (_LARGEST_LATENT_SIZE if table or requests else _LARGEST_HEAD_SIZE)
    if len(statistics.shape) == 3 or (has_heads and not rows):  # TND
        # A block table may have spare rows. The requests are taken to be equally long.
        batches = min(q[0], requests or (table[0] if table else 1))
        return _Queries(batches, q[1], ceil_div(q[0], batches), q[2])
    head_size = next((size for size in _USUAL_HEAD_SIZES if q[2] % size == 0), q[2])
    heads = max(1, rows // (q[0] * q[1])) if rows else q[2] // head_size
    # BSH, or in training also SBH. A sequence is longer than a batch.
    batches, length = sorted(q[:2]) if is_training else q[:2]
    return _Queries(batches, heads, length, q[2] // heads or 1)


def _heads_axis(q: Shape, k: Shape) -> int:
    """1 for BNSD, and 2 for BSND. `k` is empty if it is paged, as it then has another layout."""

    def doubts(axis: int) -> tuple[int, ...]:
        """The gravest comes first. If nothing else decides, there are fewer heads than queries."""
        heads, length = q[axis], q[3 - axis]
        kv_heads, keys = (k[axis], k[3 - axis]) if len(k) == 4 else (1, length)
        return (
            heads % kv_heads != 0,
            heads > _USUAL_HEADS[-1],
            length > keys,
            heads not in _USUAL_HEADS,
            length != 1,
            heads,
        )

    return min((1, 2), key=doubts)


def _kv_heads(q: Shape, k: Shape, heads: int, head_size: int) -> int:
    if len(q) == 4 and len(k) == 4:
        return k[_heads_axis(q, k) if q[1] == q[2] else 1 if q[1] == heads else 2]
    return k[1] if q[1:] == (heads, head_size) else max(1, k[-1] // head_size)


def _page(k: Shape, heads: int, head_size: int) -> tuple[int, int]:
    """The keys in a page, and the heads of K. Those two axes come in either order."""
    if len(k) == 3:
        return k[1], max(1, k[2] // head_size)
    if len(k) == 5:  # in NZ, each head is cut into blocks, which come before the page's keys
        return k[3], k[1]
    fewer, more = sorted(k[1:3])
    return (more, fewer) if heads % fewer == 0 else (fewer, more)
