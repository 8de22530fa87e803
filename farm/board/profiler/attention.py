"""From the tensors of an attention launch to our case.

The files record neither the layout nor the mask's mode. So every reading that fits the tensors is
listed, and the launch counts only if its own figures leave one.

In the vendor's names for layouts, B is the batch, S the sequence, N the heads and D the head size.
H is N and D together, and T is B and S together.
"""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from farm.board.profiler.launch import Launch, Tensor
from farm.board.times.cases import Inexpressible, vendor_case
from farm.device_sim.scalars import ceil_div
from farm.ops.base import Op
from farm.ops.case import Case

_MOST_HEADS = 128  # that a model has on one card
_HEAD_SIZES = range(16, 577, 8)  # which a layout that joins the heads may hide
_LARGEST_PLAIN_HEAD_SIZE = 256  # a wider head is that of latent attention
_ROTATED_SIZE = 64  # latent attention passes this part of each head in tensors of its own
_CAUSAL_MASK = (2048, 2048)  # the vendor's causal modes take this one mask, whatever the lengths
_MASK_DTYPES = ("bool", "int8", "uint8")
_STATISTICS_WIDTH = 8  # the training kernel stores each row's maximum this many times
_DROPOUT_BITS_PER_BYTE = 8


class _Sizes(NamedTuple):
    batches: int
    heads: int
    queries: int
    kv_heads: int
    keys: int
    head_size: int
    is_packed: bool = False  # the requests are then taken to be equally long


def attention(op: Op, launch: Launch) -> Case:
    q, k, evidence = launch.input(0), launch.input(1), launch.evidence
    if any(tensor.dtype == "int32" and len(tensor.shape) == 2 for tensor in launch.inputs[3:]):
        raise Inexpressible("paged attention, whose requests' lengths are not recorded")
    if (len(q.in_rows()), len(k.in_rows())) not in ((3, 3), (4, 4)):
        raise Inexpressible("attention without a Q and a K of three or four axes")
    if q.dtype != k.dtype:
        raise Inexpressible("attention on a quantised cache is not modelled")
    readings = [
        (sizes, _case(op, launch, sizes, is_causal))
        for sizes in _fitting_sizes(launch)
        for is_causal in _causal_modes(launch, sizes)
    ]
    if not readings:
        raise Inexpressible("attention whose tensors fit no layout")
    possible = [(sizes, case) for sizes, case in readings if not evidence.rules_out(op, case)]
    if not possible:
        raise Inexpressible("attention that is too fast for its shapes, so it skipped some keys")
    confirmed = [
        (sizes, case) for sizes, case in possible if evidence.confirms(op, case, sizes.queries)
    ]
    (sizes, case), *others = confirmed or possible
    if any(other.shape != case.shape for _, other in others):
        raise Inexpressible("ambiguous attention: its layout or its head size is not recorded")
    if any(other != case for _, other in others):
        raise Inexpressible("ambiguous attention: its mask's mode or its KV heads are not recorded")
    if not confirmed and _hides_lengths(launch, sizes):
        raise Inexpressible("attention whose requests' lengths are not recorded")
    return case


def does_more(launch: Launch, case: Case) -> bool:
    """Whether the launch also reads a mask's value, or a bit for dropout, for each score."""
    batches, heads, queries, keys, _ = case.shape
    dropout_bytes = batches * heads * queries * keys // _DROPOUT_BITS_PER_BYTE
    return queries > 1 and any(
        (
            len(tensor.shape) > 1
            and (tensor.dtype in _MASK_DTYPES or tensor.shape[-2:] == (queries, keys))
            and not (_is_causal_mask(tensor) and case.params["causal"])
        )
        or (tensor.dtype == "uint8" and len(tensor.shape) == 1 and tensor.size >= dropout_bytes)
        for tensor in launch.inputs[3:]
    )


def _case(op: Op, launch: Launch, sizes: _Sizes, is_causal: bool) -> Case:
    q, k, v = map(launch.input, range(3))
    head_size = sizes.head_size
    params = {"kv_heads": sizes.kv_heads, "causal": is_causal}
    params["v_size"] = head_size * (v.size if v.shape else k.size) // k.size
    rotated = (*q.shape[:-1], q.shape[-1] // head_size * _ROTATED_SIZE)
    if head_size > _ROTATED_SIZE and any(
        (tensor.shape, tensor.dtype) == (rotated, q.dtype) for tensor in launch.inputs[3:]
    ):
        params["v_in_k"] = head_size > _LARGEST_PLAIN_HEAD_SIZE
        head_size += _ROTATED_SIZE
    shape = (sizes.batches, sizes.heads, sizes.queries, sizes.keys, head_size)
    return vendor_case(op, shape, q.dtype, params)


def _fitting_sizes(launch: Launch) -> list[_Sizes]:
    fitting = [
        sizes
        for sizes in _layouts(launch)
        if sizes.heads % sizes.kv_heads == 0 and _suits_statistics(launch, sizes)
    ]
    # A mask with a value for each score shows both lengths.
    masks = {tensor.shape[-2:] for tensor in launch.inputs[3:] if not _is_causal_mask(tensor)}
    return [sizes for sizes in fitting if (sizes.queries, sizes.keys) in masks] or fitting


def _layouts(launch: Launch) -> Iterator[_Sizes]:
    q, k, requests = launch.input(0).shape, launch.input(1).shape, _requests(launch)
    if len(q) == 4:
        if (q[0], q[3]) == (k[0], k[3]):
            yield _Sizes(q[0], q[1], q[2], k[1], k[2], q[3])  # BNSD
            yield _Sizes(q[0], q[2], q[1], k[2], k[1], q[3])  # BSND
        return
    if q[2] == k[2] <= _HEAD_SIZES[-1]:  # TND
        batches = min(q[0], requests or 1)
        queries, keys = ceil_div(q[0], batches), ceil_div(k[0], batches)
        yield _Sizes(batches, q[1], queries, k[1], keys, q[2], is_packed=True)
    # BSH, and in training also SBH
    for batch_axis in (0, 1) if _is_training(launch) else (0,):
        batches, queries, keys = q[batch_axis], q[1 - batch_axis], k[1 - batch_axis]
        if batches == k[batch_axis] and requests in (0, batches):
            for size in _HEAD_SIZES:
                if q[2] % size == k[2] % size == 0:
                    yield _Sizes(batches, q[2] // size, queries, k[2] // size, keys, size)


def _is_training(launch: Launch) -> bool:
    return len(launch.outputs) > 2 and launch.output.dtype == "float32"


def _suits_statistics(launch: Launch, sizes: _Sizes) -> bool:
    """An output with each row's maximum, or the logarithm of its sum, shows the heads."""
    outputs = launch.outputs[:1] if _is_training(launch) else launch.outputs[1:2]
    shape = outputs[0].shape if outputs and outputs[0].dtype == "float32" else ()
    if len(shape) == 4:
        return not sizes.is_packed and shape[:3] == (sizes.batches, sizes.heads, sizes.queries)
    if len(shape) == 3:
        return sizes.is_packed and shape[1] == sizes.heads
    if shape and _is_training(launch):  # older files flatten it
        return prod(shape) == launch.input(0).size // sizes.head_size * _STATISTICS_WIDTH
    return sizes.heads <= _MOST_HEADS


def _causal_modes(launch: Launch, sizes: _Sizes) -> tuple[bool, ...]:
    has_mask = any(map(_is_causal_mask, launch.inputs[3:]))
    if sizes.queries == 1:
        return (False,)
    if sizes.queries > sizes.keys:
        return () if has_mask else (False,)
    if has_mask:  # at its own size, the mask may also be an ordinary one
        return (True, False) if (sizes.queries, sizes.keys) == _CAUSAL_MASK else (True,)
    return (True, False) if launch.is_users else (False,)  # a user's kernel needs no mask for it


def _is_causal_mask(tensor: Tensor) -> bool:
    return tensor.shape[-2:] == _CAUSAL_MASK and tensor.size == prod(_CAUSAL_MASK)


def _requests(launch: Launch) -> int:
    """How many lengths the launch was given. The files have their number, but not their values."""
    lists = (tensor for tensor in launch.inputs[3:] if len(tensor.shape) == 1)
    return next((tensor.size for tensor in lists if tensor.dtype in ("int32", "int64")), 0)


def _hides_lengths(launch: Launch, sizes: _Sizes) -> bool:
    """One packed request fills its tensors. Padded ones may be of any length."""
    return _requests(launch) != (1 if sizes.is_packed else 0)
