"""The functions of `torch_npu` that references use. They are plain torch, and are not timed."""

from enum import IntEnum
from typing import Any

import torch

from farm.frontends.kernel import Unsupported
from farm.frontends.tracing.faults import refusal
from farm.frontends.tracing.unknown_names import Words

_INT8_RANGE = (-128, 127)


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
