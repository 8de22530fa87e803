"""The ops whose results on a board differ from the CPU's in ways that scripts rely on."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import torch

from farm.device_sim import Program, load_profile
from farm.kernels import tiled_of
from farm.kernels.kernel import DEFAULT_DEVICE
from farm.ops.problem_data import as_array
from farm.ops.products.matmul import MATMUL

_aten = torch.ops.aten
_CUBE_FLOATS = (torch.float32, torch.float16, torch.bfloat16)
_TILE = [[128, 128], [64, 256], [128, 128]]  # the sums are the same for every tile
_EXACT_DEPTH = 1 << 17  # so many products of int8 values still fit int32
_LARGEST_REUSED_BYTES = 32 << 20  # the host's allocator takes fresh pages for anything larger


@lru_cache(maxsize=64)
def _program(shape: tuple[int, ...], dtype: str) -> Program:
    wide = {} if dtype == "int8" else {"out_dtype": "float32"}
    return tiled_of(MATMUL).program(
        tiled_of(MATMUL).case(shape, dtype, _TILE, **wide), load_profile(DEFAULT_DEVICE)
    )


def _sums(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    from farm.device_sim.values import run_program

    program = _program((*a.shape, b.shape[-1]), str(a.dtype).removeprefix("torch."))
    (sums,) = run_program(program, [as_array(tensor.detach().contiguous()) for tensor in (a, b)])
    return torch.from_numpy(sums)


def _suits_cube(a: torch.Tensor, b: torch.Tensor) -> bool:
    """Any other pair goes to torch, which also has the message for a mistake."""
    is_product = a.ndim == b.ndim > 1 and (*a.shape[:-2], a.shape[-1]) == b.shape[:-1]
    return is_product and a.dtype == b.dtype and a.numel() * b.numel() > 0


def _product(func: Any, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """A reference and a kernel round alike on a board, and tests have tolerances to match."""
    if a.dtype != b.dtype and {a.dtype, b.dtype}.issubset(_CUBE_FLOATS):
        a, b = a.float(), b.float()
    if _suits_cube(a, b) and a.dtype in _CUBE_FLOATS:
        return _sums(a, b).to(a.dtype)
    if _suits_cube(a, b) and a.dtype == torch.int32 and a.shape[-1] < _EXACT_DEPTH:
        narrow = [tensor.to(torch.int8) for tensor in (a, b)]
        if torch.equal(narrow[0], a) and torch.equal(narrow[1], b):
            return _sums(*narrow)  # torch takes a hundred times as long over integers
    return func(a, b)  # type: ignore[no-any-return]


def _biased(
    func: Any, bias: torch.Tensor, a: torch.Tensor, b: torch.Tensor, beta: Any = 1, alpha: Any = 1
) -> torch.Tensor:
    if _suits_cube(a, b) and a.dtype == bias.dtype in _CUBE_FLOATS:
        sums = _sums(a, b).mul_(alpha)
        return (sums.add_(bias, alpha=beta) if beta else sums).to(a.dtype)  # 0 drops even a NaN
    return func(bias, a, b, beta=beta, alpha=alpha)  # type: ignore[no-any-return]


def _in_every_form(name: str, replacement: Callable[..., torch.Tensor]) -> dict[Any, Any]:
    """The CPU takes sixty times as long over any form of a 16-bit product that is left to it."""
    packet = getattr(_aten, name)
    plain = partial(replacement, packet.default)

    def into(*args: Any, out: torch.Tensor, **factors: Any) -> Any:
        if out.dtype != args[0].dtype:
            return packet.out(*args, out=out, **factors)
        result = plain(*args, **factors)
        return (out if out.shape == result.shape else out.resize_(result.shape)).copy_(result)

    def in_place(bias: torch.Tensor, *args: Any, **factors: Any) -> torch.Tensor:
        return bias.copy_(plain(bias, *args, **factors))

    def to_dtype(*args: Any, **factors: Any) -> torch.Tensor:
        *tensors, dtype = args
        return plain(*(tensor.to(dtype) for tensor in tensors), **factors)

    forms = {packet.default: plain, packet.out: into, packet.dtype: to_dtype}
    return forms | ({getattr(_aten, f"{name}_").default: in_place} if "add" in name else {})


def _topk(
    x: torch.Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[torch.Tensor, ...]:
    """A board's result is always sorted, with the lower index first among equal values."""
    if x.ndim == 0 or not 0 <= k <= x.shape[dim]:
        return tuple(torch.topk(x, k, dim, largest))
    ordered = x.sort(dim=dim, descending=largest, stable=True)
    return tuple(tensor.narrow(dim, 0, k).contiguous() for tensor in ordered)


def _uniform(x: torch.Tensor, *arguments: Any, **keywords: Any) -> torch.Tensor:
    """Scripts allocate integer outputs with `torch.rand`."""
    is_real = x.is_floating_point() or x.is_complex()
    return x.uniform_(*arguments, **keywords) if is_real else x.zero_()


def _rand(size: Any, **keywords: Any) -> torch.Tensor:
    return _uniform(torch.empty(size, **keywords))


def _fresh(func: Any, *args: Any, **keywords: Any) -> torch.Tensor:
    """What the host's memory held before would make a script's results differ from run to run."""
    tensor: torch.Tensor = func(*args, **keywords)
    if (storage := tensor.untyped_storage()).nbytes() <= _LARGEST_REUSED_BYTES:
        storage.fill_(0)  # type: ignore[attr-defined]
    return tensor


def _histc(x: torch.Tensor, *args: Any) -> torch.Tensor:
    return (
        torch.histc(x.double(), *args).to(x.dtype) if not x.is_floating_point() else x.histc(*args)
    )


def _abs(x: torch.Tensor) -> torch.Tensor:
    return x.clone() if x.dtype == torch.bool else x.abs()


def _with_long_index(func: Any, x: torch.Tensor, dim: int, index: torch.Tensor, new: Any) -> Any:
    return func(x, dim, index.long() if index.dtype == torch.int32 else index, new)


_EMPTY = (
    *(_aten.empty.memory_format, _aten.empty_strided.default, _aten.empty_like.default),
    *(_aten.new_empty.default, _aten.new_empty_strided.default),
)
_INDEXED = (
    _aten.index_copy.default,
    _aten.index_copy_.default,
    _aten.index_fill.int_Scalar,
    _aten.index_fill_.int_Scalar,
)
REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    **_in_every_form("mm", _product),
    **_in_every_form("bmm", _product),
    **_in_every_form("addmm", _biased),
    **_in_every_form("baddbmm", _biased),
    **{func: partial(_fresh, func) for func in _EMPTY},
    # The CPU refuses some dtypes of these ops that a board takes.
    **{func: partial(_with_long_index, func) for func in _INDEXED},
    _aten.histc.default: _histc,
    _aten.abs.default: _abs,
    _aten.topk.default: _topk,
    _aten.uniform_.default: _uniform,
    _aten.rand.default: _rand,
    _aten._efficientzerotensor.default: torch.zeros,  # torch's own has no data for an op to read
}
# Under `inference_mode` these ops arrive whole, and must be decomposed to reach the replacements.
COMPOSITES = (_aten.matmul.default, _aten.linear.default, _aten.einsum.default)
