"""The functions of `torch_npu` that references use. They are plain torch, and are not timed."""

from enum import IntEnum
from math import inf
from typing import Any

import torch

from farm.frontends.kernel import Unsupported
from farm.frontends.tracing.faults import refusal
from farm.frontends.tracing.unknown_names import Words

_INT8_RANGE = (-128, 127)
_ALL_TOKENS = (1 << 31) - 1
_FLOATS_PER_BLOCK = 8  # attention repeats each row's statistics over 32 B
# How each layout's axes are permuted to batch, head, token and depth. H is head and depth in one.
_TO_BNSD = {"BNSD": (0, 1, 2, 3), "BSND": (0, 2, 1, 3), "BSH": (0, 2, 1, 3), "SBH": (1, 2, 0, 3)}


class Format(IntEnum, metaclass=Words):
    ND = 2
    FRACTAL_NZ = 29


def _refuse(function: str, keywords: dict[str, Any]) -> None:
    for name, given in keywords.items():
        if given is not None:
            raise Unsupported(refusal(f"the keyword {name!r} of torch_npu.{function}"))


def npu_format_cast(tensor: torch.Tensor, acl_format: int, **others: Any) -> torch.Tensor:
    """The values keep their order here. A kernel that multiplies by them loads them as NZ."""
    _refuse("npu_format_cast", others)
    if acl_format not in list(Format):
        raise Unsupported(refusal(f"the format {acl_format!r}"))
    if acl_format == get_npu_format(tensor):
        return tensor
    result = tensor.clone(memory_format=torch.contiguous_format)
    vars(result)["is_nz"] = acl_format == Format.FRACTAL_NZ
    return result


def get_npu_format(tensor: torch.Tensor) -> int:
    return int(Format.FRACTAL_NZ if getattr(tensor, "is_nz", False) else Format.ND)


def npu_quant_matmul(
    x1: torch.Tensor,
    x2: torch.Tensor,
    scale: torch.Tensor,
    *,
    pertoken_scale: torch.Tensor | None = None,
    bias: torch.Tensor | None = None,
    output_dtype: torch.dtype | None = None,
    **others: Any,
) -> torch.Tensor:
    """An integer bias is added before the scales, and a floating one after them."""
    _refuse("npu_quant_matmul", others)
    if (x1.dtype, x2.dtype) != (torch.int8, torch.int8) or not scale.is_floating_point():
        raise Unsupported(refusal("npu_quant_matmul of other than int8, or with packed scales,"))
    sums = x1.int() @ x2.int()
    if bias is not None and not bias.is_floating_point():
        sums, bias = sums + bias, None
    if output_dtype == torch.int32:
        return sums
    result = sums.float() * scale.float()
    if pertoken_scale is not None:
        result = result * pertoken_scale.float().reshape(-1, 1)
    result = result if bias is None else result + bias.float()
    return _int8(result) if output_dtype in (None, torch.int8) else result.to(output_dtype)


def npu_dynamic_quant(x: torch.Tensor, **others: Any) -> tuple[torch.Tensor, torch.Tensor]:
    _refuse("npu_dynamic_quant", others)
    scale = x.float().abs().amax(-1, keepdim=True) / _INT8_RANGE[1]
    return _int8((x.float() / scale).nan_to_num(0)), scale.squeeze(-1)


def npu_swiglu(x: torch.Tensor, dim: int = -1) -> torch.Tensor:
    gate, up = x.float().chunk(2, dim)
    return (torch.nn.functional.silu(gate) * up).to(x.dtype)


def npu_silu(x: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.silu(x)


def npu_dtype_cast(x: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return x.to(dtype)


def npu_rms_norm(
    x: torch.Tensor, gamma: torch.Tensor, epsilon: float = 1e-6
) -> tuple[torch.Tensor, torch.Tensor]:
    """Also returns the reciprocal of each root mean square, in float32."""
    wide = x.float()
    factors = torch.rsqrt(wide.square().mean(tuple(range(-gamma.ndim, 0)), keepdim=True) + epsilon)
    return (wide * factors * gamma.float()).to(x.dtype), factors


def npu_gemma_rms_norm(
    x: torch.Tensor, gamma: torch.Tensor, epsilon: float = 1e-6
) -> tuple[torch.Tensor, torch.Tensor]:
    return npu_rms_norm(x, 1 + gamma.float(), epsilon)


def npu_add_rms_norm(
    x1: torch.Tensor, x2: torch.Tensor, gamma: torch.Tensor, epsilon: float = 1e-6
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """What `npu_rms_norm` returns for the sum, and then the sum."""
    total = x1 + x2
    return *npu_rms_norm(total, gamma, epsilon), total


def npu_rotary_mul(
    input: torch.Tensor, r1: torch.Tensor, r2: torch.Tensor, rotary_mode: str = "half"
) -> torch.Tensor:
    """`r1` holds the cosines, and `r2` the sines."""
    x = input.float()
    if rotary_mode == "half":
        first, second = x.chunk(2, -1)
        turned = torch.cat((-second, first), -1)
    elif rotary_mode == "interleave":
        turned = torch.stack((-x[..., 1::2], x[..., ::2]), -1).flatten(-2)
    else:
        raise Unsupported(refusal(f"the rotary_mode {rotary_mode!r}"))
    return (x * r1.float() + turned * r2.float()).to(input.dtype)


def npu_scatter_nd_update_(
    x: torch.Tensor, indices: torch.Tensor, updates: torch.Tensor
) -> torch.Tensor:
    return x.index_put_(indices.long().unbind(-1), updates)


def npu_fusion_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    head_num: int,
    input_layout: str,
    pse: torch.Tensor | None = None,
    padding_mask: torch.Tensor | None = None,
    atten_mask: torch.Tensor | None = None,
    scale: float = 1.0,
    keep_prob: float = 1.0,
    pre_tockens: int = _ALL_TOKENS,
    next_tockens: int = _ALL_TOKENS,
    inner_precise: int = 0,
    *,
    sparse_mode: int = 0,
    **others: Any,
) -> tuple[Any, ...]:
    """The result, each row's greatest score and its sum of exponentials, and dropout's state.

    `atten_mask` is true where a query does not see a key. Without it, the mode changes nothing.
    """
    _refuse("npu_fusion_attention", others | {"pse": pse, "padding_mask": padding_mask})
    if input_layout not in _TO_BNSD or keep_prob != 1 or sparse_mode not in range(5):
        asked = f"{input_layout=}, {keep_prob=} and {sparse_mode=}"
        raise Unsupported(refusal(f"npu_fusion_attention with {asked}"))
    order, has_joined_heads = _TO_BNSD[input_layout], "H" in input_layout
    q, k, v = (tensor.float() for tensor in (query, key, value))
    if has_joined_heads:
        q, k, v = (t.unflatten(-1, (-1, query.shape[-1] // head_num)) for t in (q, k, v))
    q, k, v = (tensor.permute(order) for tensor in (q, k, v))
    k, v = (tensor.repeat_interleave(head_num // tensor.shape[1], 1) for tensor in (k, v))
    scores = q @ k.mT * scale
    if atten_mask is not None:
        queries, keys = scores.shape[-2:]
        shift = keys - queries if sparse_mode in (3, 4) else 0  # these align the last of each
        ahead = torch.arange(keys, device=q.device) - shift
        ahead = ahead - torch.arange(queries, device=q.device)[:, None]
        if sparse_mode in (0, 4):
            hidden = (ahead > next_tockens) | (-ahead > pre_tockens)
        else:
            hidden = (ahead > 0) & (sparse_mode != 1)
        # The later modes take a fixed triangle as their mask, whatever the lengths.
        scores = scores.masked_fill(hidden | atten_mask.bool() if sparse_mode < 2 else hidden, -inf)
    greatest = scores.amax(-1, keepdim=True)
    sums = (scores - greatest).exp().sum(-1, keepdim=True)
    result = (scores.softmax(-1) @ v).permute([order.index(axis) for axis in range(4)])
    result = (result.flatten(-2) if has_joined_heads else result).to(query.dtype).contiguous()
    rows = (row.repeat(1, 1, 1, _FLOATS_PER_BLOCK) for row in (greatest, sums))
    return result, *rows, query.new_empty(0), 0, 0, 0


def npu_quantize(
    x: torch.Tensor,
    scales: torch.Tensor,
    zero_points: torch.Tensor | None,
    dtype: torch.dtype,
    axis: int = 1,
    div_mode: bool = True,
) -> torch.Tensor:
    if dtype not in (torch.qint8, torch.int8):
        raise Unsupported(refusal(f"npu_quantize to {dtype}"))

    def along_axis(factors: torch.Tensor) -> torch.Tensor:
        later_axes = x.ndim - 1 - axis % x.ndim if div_mode and factors.ndim == 1 else 0
        return factors.float().reshape(*factors.shape, *[1] * later_axes)

    scaled = x.float() / along_axis(scales) if div_mode else x.float() * along_axis(scales)
    return _int8(scaled if zero_points is None else scaled + along_axis(zero_points))


def _int8(x: torch.Tensor) -> torch.Tensor:
    return x.round().clamp(*_INT8_RANGE).to(torch.int8)
