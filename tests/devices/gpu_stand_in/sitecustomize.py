"""Stands in for a GPU in the inspector that measures launchers.

Each launch is compiled for sm_90, and then interpreted on the host's memory.
"""

import os
import sys

SHARED_BYTES, CORES = 232_448, 3


def stand_in():
    from types import SimpleNamespace
    from unittest import mock

    import numpy as np
    import triton
    from torch.utils._python_dispatch import _disable_current_modes
    from triton.backends.compiler import GPUTarget
    from triton.runtime.interpreter import InterpretedFunction, _patch_lang

    from farm.devices.cuda import Cuda

    def open_gpu(*_):
        os.register_at_fork(before=lambda: os._exit(99))  # a real GPU's state would be lost
        assert "farm.frontends.torch_npu" not in sys.modules
        return 0

    def compile_and_interpret(kernel, *arguments, grid, warmup, **keywords):
        with _disable_current_modes(), np.errstate(all="ignore"):
            compiled = compile_only(kernel, *arguments, grid=grid, warmup=True, **keywords)
            if (needed := compiled.metadata.shared) > SHARED_BYTES:
                raise triton.OutOfResources(needed, SHARED_BYTES, "shared memory")
            with mock.patch.object(triton.JITFunction, "__call__", interpret_helper):
                InterpretedFunction(kernel.fn).run(*arguments, grid=grid, warmup=False, **keywords)

    def interpret_helper(helper, *arguments, **keywords):
        """The interpreter's own call would leave the language patched for the next compilation."""
        patches = _patch_lang(helper.fn)
        try:
            return InterpretedFunction(helper.fn).rewrite()(*arguments, **keywords)
        finally:
            patches.restore()

    def benchmark(call, quantiles):
        call()
        return [1.0] * len(quantiles)

    compile_only = triton.JITFunction.run
    triton.JITFunction.run = compile_and_interpret
    driver = SimpleNamespace(
        get_current_device=open_gpu,
        get_current_stream=open_gpu,
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
        get_benchmarker=lambda: benchmark,
        utils=SimpleNamespace(get_device_properties=lambda n: {"multiprocessor_count": CORES + n}),
    )
    triton.runtime.driver.set_active(driver)
    Cuda.torch_device = "cpu"
    Cuda.time_s = lambda self, call: 2e-6
    Cuda.flush_caches = lambda self: None


if "farm.user_code.inspector" in sys.orig_argv:
    stand_in()
