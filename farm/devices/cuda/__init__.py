"""The first visible NVIDIA GPU, with Triton kernels and torch's ops to compare them with."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from importlib.metadata import version
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from farm.base.errors import InputError
from farm.device_sim import RuleViolation
from farm.devices.cuda import tiles
from farm.devices.measured_kernel import KernelSpec, Prepared
from farm.devices.real import Hardware, RealDevice, Roofs
from farm.frontends.upstream import upstream_triton
from farm.kernels.kernel import Kernel
from farm.ops.base import Op
from farm.ops.case import Case
from farm.ops.outcome import Outcome

if TYPE_CHECKING:
    import numpy as np
    import torch

FLOATS = ("float32", "float16", "bfloat16")
# A GPU's quick exponential and division lose more of a float32 than these ops' checks allow.
_APPROXIMATED = ("div", "exp", "sigmoid", "silu", "swiglu")
_BINARY = ("add", "sub", "mul", "div", "maximum")
# The GPU spins this long before a timed call, so that Python has queued the kernel by the time the
# first event is reached. Otherwise the time of a short kernel would be mostly Python's.
HEAD_START_CYCLES = 1_000_000
FLUSH_L2_MULTIPLE = 4


def _kernels(
    ours: str, torchs: str, dtypes: tuple[str, ...], params: tuple[str, ...], **tiling: Any
) -> dict[str, KernelSpec]:
    own_params = params + tiling.pop("own_params", ())
    return {
        "triton": KernelSpec(
            summary=ours, dtypes=dtypes, params=own_params, takes_order=True, **tiling
        ),
        "torch": KernelSpec(summary=torchs, dtypes=dtypes, params=params),
    }


def _further_kernels() -> dict[str, dict[str, KernelSpec]]:
    """Only some of these ops are one function of torch's that writes into a given tensor."""

    def dtypes(op: str) -> tuple[str, ...]:
        return FLOATS[1:] if op in _APPROXIMATED else FLOATS

    def ours(op: str, summary: str, **spec: Any) -> dict[str, KernelSpec]:
        spec = {"refusal": tiles.vector_refusal} | spec
        return {"triton": KernelSpec(summary=summary, dtypes=dtypes(op), **spec)}

    each_tile = "one block for each tile"
    flat: dict[str, Any] = {"auto_tiles": tiles.vector_tiles, "refusal": tiles.vector_refusal}
    specs = {
        op: _kernels(each_tile, f"torch.{op}", dtypes(op), ("layout", "b_shape"), **flat)
        for op in _BINARY
    }
    for op in ("relu", "exp", "gelu", "sigmoid", "silu", "cast"):
        params = ("layout", "out_dtype") if op == "cast" else ("layout",)
        specs[op] = ours(op, each_tile, params=params, takes_order=True, **flat)
    for op in ("swiglu", "rope"):
        specs[op] = ours(op, each_tile, auto_tiles=tiles.half_tiles)
    for op in ("rms_norm", "layer_norm", "add_rms_norm"):
        specs[op] = ours(op, "one pass over rows that fit in a tile", auto_tiles=tiles.row_tiles)
    specs["attention"] = ours(
        "attention",
        "fused, with an online softmax",
        params=("causal", "kv_heads", "page_size", "v_size", "v_in_k"),
        takes_order=True,
        auto_tiles=tiles.attention_tiles,
        refusal=tiles.attention_refusal,
    )
    return specs


class Cuda(RealDevice):
    name = "cuda"
    summary = "the first NVIDIA GPU, if there is one"
    resource = "GPU"
    how_to_choose = ", and choose the GPU with CUDA_VISIBLE_DEVICES"
    torch_device = "cuda"
    runs_users_kernels = True
    head_starts = 1  # a call of many launches needs more
    specs = {  # noqa: RUF012
        "fill": _kernels(
            "untiled, one thread for each value of the outer loop; or one block for each tile",
            "torch.add of a column and a row",
            ("int32",),
            ("layout",),
            auto_tiles=lambda case: [()],
            refusal=tiles.vector_refusal,
        ),
        "softmax": _kernels(
            "one pass over rows that fit in a tile, two over longer ones",
            "torch.softmax",
            FLOATS,
            ("layout", "axis"),
            auto_tiles=tiles.row_tiles,
            refusal=tiles.vector_refusal,
        ),
        "matmul": _kernels(
            "one block for each output tile, in grouped order",
            "torch.bmm, which calls cuBLAS",
            FLOATS,
            ("a_trans", "b_trans", "bias"),
            own_params=("out_dtype", "swizzle"),
            auto_tiles=tiles.matmul_tiles,
            refusal=tiles.matmul_refusal,
        ),
        **_further_kernels(),
    }

    @upstream_triton()
    def hardware(self) -> Hardware:
        import torch

        if torch.version.cuda is None:
            raise InputError(
                "device cuda needs an NVIDIA GPU and a build of torch for CUDA, "
                f"but torch {torch.__version__} has no CUDA"
            )
        if not torch.cuda.is_available():
            raise InputError("device cuda needs an NVIDIA GPU, and torch finds none here")
        if find_spec("triton") is None:
            raise InputError("device cuda needs Triton: pip install 'npu-farm[cuda]'")
        if os.environ.get("TRITON_INTERPRET", "0") != "0":
            raise InputError("device cuda would time Triton's interpreter: unset TRITON_INTERPRET")
        gpu = self._gpu
        return Hardware(
            name=self.name,
            description=gpu.name,
            cores=gpu.multi_processor_count,
            details=f"sm_{gpu.major}{gpu.minor}, L2 {gpu.L2_cache_size >> 20} MiB, "
            f"memory {gpu.total_memory >> 20} MiB, CUDA {torch.version.cuda}, "
            f"torch {torch.__version__}, Triton {version('triton')}",
        )

    @cached_property
    def _gpu(self) -> Any:
        import torch

        return torch.cuda.get_device_properties(0)

    def prepare(
        self,
        op: Op,
        kernel: str,
        case: Case,
        inputs: Sequence[np.ndarray],
        outputs: Sequence[np.ndarray],
    ) -> Prepared:
        import torch

        from farm.devices.cuda.launches import torch_call, triton_call
        from farm.ops.problem_data import as_array

        def upload(array: np.ndarray, dtype: str) -> torch.Tensor:
            tensor = torch.from_numpy(array).view(getattr(torch, dtype))
            return _or_refused(partial(tensor.to, self.torch_device, copy=True))

        dtypes = [operand.dtype for operand in op.inputs(case) + op.outputs(case)]
        tensors = list(map(upload, [*inputs, *outputs], dtypes))
        call = (triton_call if kernel == "triton" else torch_call)(op.name, case, tensors)
        results = tensors[len(inputs) :]
        return Prepared(partial(_or_refused, call), lambda: [as_array(x.cpu()) for x in results])

    def users_kernels(self, kernels: Sequence[Any], are_simulated: bool) -> Sequence[Kernel]:
        from farm.devices.cuda.users_kernel import is_for_an_npu_alone, measured_form

        return [measured_form(k) for k in kernels if not (are_simulated and is_for_an_npu_alone(k))]

    def measure_users(
        self, kernel: Any, case: Case, seed: int, rtol: float | None, atol: float | None
    ) -> Outcome:
        from farm.devices.cuda.users_kernel import measure

        return measure(kernel, self, case, seed, rtol, atol)

    @upstream_triton()  # here, so that making way for it is no part of the time
    def time_s(self, call: Callable[[], object]) -> float:
        import torch

        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda._sleep(self.head_starts * HEAD_START_CYCLES)
        start.record()
        call()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / 1e3

    @cached_property
    def _ballast(self) -> torch.Tensor:
        import torch

        floats = FLUSH_L2_MULTIPLE * self._gpu.L2_cache_size // 4
        return torch.zeros(floats, device=self.torch_device)

    def flush_caches(self) -> None:
        # Reading leaves no dirty lines for the timed kernel to write back.
        self._ballast.sum()

    def roofs(self) -> Roofs:
        from farm.devices.cuda.roofs import measure

        return measure(self._gpu, self.torch_device, self.time_s)


def _or_refused(call: Callable[[], Any]) -> Any:
    try:
        return call()
    except Exception as error:
        if refused := refusal_of(error):
            raise refused from error
        raise


def refusal_of(error: BaseException) -> RuleViolation | None:
    """None unless the error says that the GPU has no room for the trial."""
    import torch
    from triton.runtime.errors import OutOfResources, PTXASError

    if isinstance(error, OutOfResources):
        return RuleViolation(
            "compiler",
            f"a block needs {error.required:,} of {error.name}, and the GPU allows "
            f"{error.limit:,}: try a smaller tile or fewer stages",
        )
    is_refusal = isinstance(error, PTXASError | torch.cuda.OutOfMemoryError)
    return RuleViolation("compiler", str(error)) if is_refusal else None
