"""What torch's autograd and autocast need of a device that is written in Python."""

from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

_AUTOCAST = torch._C.DispatchKey.AutocastPrivateUse1  # type: ignore[attr-defined]
# Under autocast, these ops run in the narrow dtype, and those below in float32, as on a GPU.
_NARROW_OPS = (
    *("mm", "bmm", "mv", "addmm", "addmv", "baddbmm", "matmul", "linear", "einsum"),
    *("conv1d", "conv2d", "conv3d", "scaled_dot_product_attention"),
)
_WIDE_OPS = (
    *("exp", "expm1", "log", "log2", "log10", "log1p", "reciprocal", "rsqrt", "softplus"),
    *("pow.Tensor_Scalar", "pow.Tensor_Tensor", "sum", "sum.dim_IntList", "cumsum", "logsumexp"),
    *("softmax.int", "log_softmax.int", "layer_norm", "group_norm"),
    *("nll_loss", "kl_div", "l1_loss", "mse_loss", "binary_cross_entropy_with_logits"),
)


class DeviceGuard(torch._C._acc.DeviceGuard):
    """torch calls this even while a hook's exception unwinds, and aborts if the call then fails."""

    interrupted: BaseException | None = None

    def type_(self) -> Any:
        try:
            int("0")  # with an exception pending, this fails, and so hands the exception over
        except BaseException as error:
            DeviceGuard.interrupted = error.__cause__ if type(error) is SystemError else error
        return torch._C._autograd.DeviceType.PrivateUse1


class _Engine:
    """Runs a backward pass on the calling thread.

    The engine's own thread for a device would call Python while the interpreter exits, and would
    not hear Ctrl-C.
    """

    def __init__(self, engine: Any) -> None:
        self._engine = engine

    def run_backward(self, *args: Any, **keywords: Any) -> Any:
        try:
            with torch.autograd.set_multithreading_enabled(False):
                return self._engine.run_backward(*args, **keywords)
        except SystemError:
            interrupted, DeviceGuard.interrupted = DeviceGuard.interrupted, None
            if interrupted is None:
                raise
        raise interrupted

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)


def _autocast(op: Any, dtype: torch.dtype | None, /, *args: Any, **keywords: Any) -> Any:
    has_own_dtype = any(isinstance(given, torch.dtype) for given in (*args, *keywords.values()))

    def cast(tensor: torch.Tensor) -> torch.Tensor:
        is_cast = tensor.is_floating_point() and tensor.dtype != torch.float64
        if has_own_dtype or tensor.is_cpu or not is_cast:
            return tensor
        return tensor.to(dtype or torch.get_autocast_dtype("npu"))

    with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(_AUTOCAST)):
        args, keywords = tree_map_only(torch.Tensor, cast, (args, keywords))
        return op(*args, **keywords)


def register(fallbacks: torch.library.Library, kernels: torch.library.Library) -> None:
    variable = torch.autograd.Variable
    variable._execution_engine = _Engine(variable._execution_engine)  # type: ignore[assignment]
    fallbacks.fallback(torch.library.fallthrough_kernel, _AUTOCAST.name)
    for names, dtype in ((_NARROW_OPS, None), (_WIDE_OPS, torch.float32)):
        for name in names:
            packet, _, overload = name.partition(".")
            op = getattr(getattr(torch.ops.aten, packet), overload or "default")
            kernels.impl(name, partial(_autocast, op, dtype), _AUTOCAST.name)
