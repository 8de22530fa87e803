"""Simulated times of fused PyPTO kernels beside published times from boards.

Run with `python benchmarks/fused_boards.py`. Exits 1 if one is over 35% off, or out of order. The
boards' figures are spans of PyPTO's swimlane, so ours leave out the launch.
"""

import sys
from functools import partial
from itertools import pairwise

from fused_tasks import launched

import farm

MOST_ERROR = 0.35


def span_us(chip: str, case, *arguments) -> float:
    launch, _ = launched(partial(case, *arguments), chip)
    return launch.outcome.runtime_us - launch.call.profile.launch_us(True, True, "pypto", True)


def main() -> int:
    farm.enable()
    from fused_kernels import boards

    gqa = {most: span_us("ascend910b1", boards.paged_gqa, most) for most in (1, 128, 512)}
    prolog = [span_us("ascend950", boards.latent_prolog, k0) for k0 in (64, 256)]
    packed = span_us("ascend910_9382", boards.packed_product)
    decode = [span_us("ascend910b3", boards.decode_and_project, t) for t in ((32, 512), (8, 2048))]
    large = [span_us("ascend910b1", boards.large_product, b) for b in ((6144, 6144), (768, 1024))]
    rows = [
        ("paged decoding, stitching 1, us", gqa[1], 1230),
        ("paged decoding, stitching 128, us", gqa[128], 180),
        ("paged decoding, stitching 512, us", gqa[512], 150),
        ("latent prolog, k0 of 256 over 64", prolog[1] / prolog[0], 0.88),
        ("packed product, us", packed, 40),
        ("decoding, cut rows over whole rows", decode[0] / decode[1], 1.24),
        ("large product, us", large[0], 2100),
        ("large product in blocks, us", large[1], 1600),
    ]
    print(f"{'':36}{'simulated':>10}{'board':>9}")
    for name, ours, board in rows:
        print(f"{name:36}{ours:10.4g}{board:9.4g}{ours / board - 1:+7.0%}")
    falling = (list(gqa.values()), prolog, decode, large)
    in_order = all(a > b for times in falling for a, b in pairwise(times))
    print("Every series is in the board's order." if in_order else "A series is out of order.")
    return int(not in_order or any(abs(ours / board - 1) > MOST_ERROR for _, ours, board in rows))


if __name__ == "__main__":
    sys.exit(main())
