"""Compiles each kernel to sm_90 machine code, which needs no GPU. Run by test_cuda.py."""

from types import SimpleNamespace
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget

from farm.devices.cuda import roofs as cuda_roofs
from farm.devices.cuda.launches import triton_call
from farm.kernels import tiled_of
from farm.ops import OPS


class NoGpu:
    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", 90, 32)


def compiled(launch):
    """What a launch would have run."""
    kernels, run = [], triton.JITFunction.run

    def only_compile(kernel, *arguments, warmup, **keywords):
        kernels.append(run(kernel, *arguments, warmup=True, **keywords))

    with mock.patch.object(triton.JITFunction, "run", only_compile):
        launch()
    return kernels[0]


def ptx(name, *arguments, **params):
    op = OPS[name]
    case = tiled_of(op).case(*arguments, **params)
    operands = op.inputs(case) + op.outputs(case)
    tensors = [torch.empty(o.shape, dtype=getattr(torch, o.dtype)) for o in operands]
    return compiled(triton_call(name, case, tensors)).asm["ptx"]


triton.runtime.driver.set_active(NoGpu())

if __name__ == "__main__":
    assert "st.global.v4" not in ptx("fill", [256, 256], "int32", (), "ji")  # one value a thread
    assert "st.global.v4" in ptx("fill", [256, 256], "int32", [4, 256])
    assert "ld.global.v4" in ptx("add", [256, 256], "bfloat16", [4, 256])
    assert "ex2" in ptx("softmax", [9, 1000], "float16", [2, 128])
    blocks = [[64, 64], [32, 64], [64, 64]]
    assert "wgmma" in ptx("matmul", [256] * 3, "bfloat16", blocks, bias=True, swizzle=2)
    assert "tf32" not in ptx("matmul", [50] * 3, "float32", [[16, 16]] * 3, a_trans=True)
    assert "ex2" in ptx("swiglu", [9, 256], "bfloat16", [2, 128])
    assert "ld.global.v4" in ptx("rope", [9, 4, 128], "bfloat16", [2, 4, 64])
    assert "sqrt" in ptx("add_rms_norm", [9, 256], "bfloat16", [1, 256])
    assert "sqrt" in ptx("layer_norm", [9, 200], "float32", [1, 64])
    paged = {"causal": True, "kv_heads": 2, "page_size": 32}
    assert "mma" in ptx("attention", [2, 8, 3, 100, 16], "bfloat16", [16, 16], **paged)
    assert "mma" in ptx("attention", [2, 8, 40, 100, 16], "float16", [16, 16], window=9, **paged)

    cuda_roofs.MATMUL_SIZE = 8
    gpu = SimpleNamespace(multi_processor_count=1, L2_cache_size=1 << 20)
    probes = cuda_roofs.probes(gpu, "cpu")
    assert "fma.rn" in compiled(probes["compute"]["float32 FMA"][1]).asm["ptx"]
    assert "ld.global.cg" in compiled(probes["memory"]["L2"][1]).asm["ptx"]
