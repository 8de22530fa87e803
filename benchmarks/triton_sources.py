"""The sources of `target: triton`: their simulated times beside the default target's.

Run with `python benchmarks/triton_sources.py [--compile]`. Each time is that of the best
automatic tile. With `--compile`, the vendor's compiler is also asked
about each problem's two best tiles, and about the best with two and four times its rows. Exits 1 if
the compiler refuses a tile that the farm accepts.
"""

import sys
from collections import Counter
from dataclasses import replace

from parts.triton_judged import judged

from farm.device_sim import RuleViolation, load_profile
from farm.frontends.triton.portable import portable_launch
from farm.kernels import tiled_of
from farm.ops import OPS
from farm.source_kernels import kernel_for
from farm.source_kernels.triton.calls import call_of
from farm.source_kernels.triton.recording import recorded

CHIP = load_profile("ascend910b3")
PAGED = {"kv_heads": 8, "page_size": 128}
LATENT = {"kv_heads": 1, "page_size": 128, "v_size": 512, "v_in_k": True}
PROBLEMS = [
    ("add", [4096, 4096], "bfloat16", {}),
    ("add", [1_000_003], "float32", {}),
    ("add", [8, 32, 512, 128], "float16", {"b_shape": "32x1x128"}),
    ("mul", [4096, 4096], "float16", {"b_shape": "4096x1"}),
    ("div", [512, 4096], "float32", {"b_shape": "4096"}),
    ("maximum", [1024, 1024], "int8", {}),
    ("gelu", [4096, 4096], "bfloat16", {}),
    ("silu", [4096, 11008], "float16", {}),
    ("cast", [4096, 4096], "float32", {}),
    ("swiglu", [2048, 22016], "bfloat16", {}),
    ("rope", [2048, 32, 128], "bfloat16", {}),
    ("softmax", [4096, 1024], "float32", {}),
    ("softmax", [32, 512, 577], "float16", {}),
    ("softmax", [64, 152064], "float32", {}),
    ("softmax", [4096, 1024], "float16", {"axis": 0}),
    ("rms_norm", [4096, 4096], "bfloat16", {}),
    ("rms_norm", [256, 16384], "float32", {}),
    ("layer_norm", [4096, 4096], "bfloat16", {}),
    ("layer_norm", [64, 50000], "float16", {}),
    ("add_rms_norm", [4096, 7168], "bfloat16", {}),
    ("matmul", [4096, 4096, 4096], "float16", {}),
    ("matmul", [16, 4096, 4096], "bfloat16", {"b_trans": True}),
    ("matmul", [2048, 4096, 6144], "bfloat16", {"b_trans": True, "bias": True}),
    ("matmul", [8, 1000, 333, 777], "float32", {"a_trans": True}),
    ("matmul", [2048, 2048, 2048], "int8", {}),
    ("attention", [1, 32, 2048, 2048, 128], "float16", {}),
    ("attention", [1, 32, 2048, 2048, 128], "float16", {"causal": True, "kv_heads": 8}),
    ("attention", [16, 32, 1, 4096, 128], "bfloat16", {"kv_heads": 8}),
    ("attention", [16, 32, 1, 4000, 128], "bfloat16", PAGED),
    ("attention", [8, 128, 1, 2048, 576], "bfloat16", LATENT),
]


def fastest(name, shape, dtype, params, target):
    """The kernel, and its cases by their times."""
    case = tiled_of(OPS[name]).case(shape, dtype, target=target, **params)
    kernel = kernel_for(tiled_of(OPS[name]), case)
    cases = [replace(case, tile=tile) for tile in kernel.auto_tiles(case, CHIP)]
    timed = [(kernel.build_alone(each, CHIP).timed().runtime_us, each) for each in cases]
    return kernel, sorted(timed, key=lambda pair: pair[0])


def taller(case, factor):
    tile = list(case.tile)
    if isinstance(tile[0], tuple):
        tile[0] = tuple(factor * size for size in tile[0])
    else:
        tile[max(0, len(tile) - 2)] *= factor
    return replace(case, tile=tuple(tile))


def our_verdict(kernel, case):
    try:
        return "single" if kernel.shipped(case, CHIP).fits_only_single_buffered else "fits"
    except RuleViolation:
        return "overflows"


def launch_of(op, case):
    [launch] = recorded(call_of(op.name, case), op.inputs(case) + op.outputs(case), 1).launches
    return portable_launch(launch.kernel, dict(launch.forms), {})


def main() -> int:
    asked = []
    print("default us  triton us  ratio  problem (simulated time)")
    for name, shape, dtype, params in PROBLEMS:
        default_us = fastest(name, shape, dtype, params, "any")[1][0][0]
        kernel, [(triton_us, best), (_, second), *_] = fastest(name, shape, dtype, params, "triton")
        figures = f"{default_us:10.1f} {triton_us:10.1f} {triton_us / default_us:6.2f}"
        print(f"{figures}  {name} {shape} {dtype} {params or ''}", flush=True)
        asked += [("best", kernel, best), ("best", kernel, second)]
        asked += [("taller", kernel, taller(best, factor)) for factor in (2, 4)]
    if "--compile" not in sys.argv:
        return 0
    theirs = judged([launch_of(kernel.op, case) for _, kernel, case in asked], CHIP)
    counts = Counter(
        (kind, our_verdict(kernel, case), verdict)
        for (kind, kernel, case), (verdict, _) in zip(asked, theirs, strict=True)
    )
    for (kind, ours, verdict), count in sorted(counts.items()):
        print(f"{count:3} {kind} tiles: {ours} by the farm, {verdict} by the compiler")
    return int(any(a != "overflows" and b not in ("fits", "single") for _, a, b in counts))


if __name__ == "__main__":
    sys.exit(main())
