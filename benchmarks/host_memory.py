"""Holds the estimate behind the limit on host memory against the measured peak. Linux only.

Exits 1 if a peak is more than a tenth above its estimate, or under 40% of it.
"""

import ctypes
import gc
import re
import sys
from dataclasses import replace
from pathlib import Path

from farm.device_sim import load_profile
from farm.devices.simulated import SimulatedDevice
from farm.devices.workbench import Workbench
from farm.kernels import ai_cpu_kernels_of, kernels_of, tiled_of
from farm.ops import OPS

_MMAP_THRESHOLD = -3
SQUARE = (3000, 3000)
CASES = [
    *((name, SQUARE, None, {}) for name, op in OPS.items() if 2 in op.ranks and op.check_name),
    ("add", SQUARE, "bfloat16", {"layout": "ji", "inputs": "special"}),
    ("div", SQUARE, "float16", {"b_shape": "3000x1"}),
    ("maximum", SQUARE, "int8", {}),
    ("swiglu", SQUARE, "bfloat16", {"inputs": "special"}),
    ("rope", (4096, 18, 128), "bfloat16", {}),
    ("rope", (70_000, 1, 128), "float16", {}),
    ("add_rms_norm", SQUARE, "bfloat16", {}),
    ("dynamic_quant", SQUARE, "bfloat16", {}),
    ("dynamic_quant", (4_500_000, 2), "float16", {}),
    ("gelu", SQUARE, "float16", {"layout": "ji"}),
    ("softmax", SQUARE, "float16", {"axis": 0}),
    ("reduce_sum", (9_000_000, 1), "float16", {}),
    ("layer_norm", (9_000_000,), "float16", {}),
    ("layer_norm", (4_500_000, 2), "float16", {}),
    ("transpose", SQUARE, "int64", {"inputs": "special"}),
    ("transpose", SQUARE, "float16", {"layout": "ji"}),
    ("fill", SQUARE, None, {"layout": "ji"}),
    ("matmul", (2200, 2200, 2200), "float16", {}),
    ("matmul", (3000, 16, 3000), "float16", {"bias": True}),
    ("matmul", (16, 3000, 3000), "float32", {"b_format": "nz", "b_trans": True}),
    ("matmul", (16, 3000, 3000), "int8", {"inputs": "special"}),
    ("quant_matmul", (2200, 2200, 2200), "bfloat16", {"bias": True}),
    ("quant_matmul", (16, 3000, 3000), "float16", {"scheme": "w4a16", "b_format": "nz"}),
    ("grouped_matmul", (16, 512, 1000, 1000), "float16", {}),
    ("grouped_matmul", (16, 4096, 1000, 2000), "float16", {"scheme": "w8a8"}),
    ("attention", (8, 64, 128, 128, 128), "float16", {}),
    ("attention", (1, 1, 4096, 4096, 64), "float16", {"causal": True}),
    ("attention", (16, 16, 1, 4096, 128), "float16", {"kv_heads": 2, "page_size": 128}),
    ("attention", (8, 8, 1, 4096, 576), "float16", {"kv_heads": 1, "v_size": 512, "v_in_k": True}),
    ("qr", (20_000, 16, 16), "float32", {}),
    ("qr", (20_000, 16, 16), "complex64", {}),
    ("qr", (20_000, 16, 16), "complex128", {}),
    ("qr", (1_200_000, 4), "float64", {}),
    ("qr", (4, 1_200_000), "float16", {}),
    ("qr", (2100, 4), "float32", {"some": False}),
]


def resident_bytes(field: str) -> int:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024


def main() -> int:
    profile, ratios = load_profile("ascend910b3"), []
    ctypes.CDLL(None).mallopt(_MMAP_THRESHOLD, 1 << 20)  # or a case would reuse the last one's heap
    SimulatedDevice(profile).warm_up(verify=True)
    for name, shape, dtype, params in CASES:
        op = OPS[name]
        case, kernel = (
            tiled_of(op).case(shape, dtype, (), None, **params),
            next(iter(kernels_of(op))),
        )
        if kernel not in ai_cpu_kernels_of(op):
            case = replace(case, tile=tiled_of(op).auto_tiles(case, profile)[0])
        gc.collect()
        Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
        before = resident_bytes("VmRSS")
        status = (
            Workbench()
            .run(kernels_of(op)[kernel], case, SimulatedDevice(profile), verify=True)
            .status
        )
        peak = resident_bytes("VmHWM") - before
        ratios.append(peak / op.verification_bytes(case))
        label = f"{name} {list(shape)} {case.dtype} {params or ''}"
        print(f"{peak >> 20:5} MiB, {ratios[-1]:.2f} of the estimate, {status}: {label}")
    return int(not 0.4 <= min(ratios) <= max(ratios) <= 1.1)


if __name__ == "__main__":
    sys.exit(main())
