"""The tiled matrix product, plain, quantised or grouped: which cores do what, and where they meet.

`division.py` cuts it into tasks, and `walk.py` has the loops over those.
"""

from farm.device_sim import Builder, TileSpec, View, clipped, isa
from farm.device_sim.scalars import ceil_div, round_up
from farm.kernels.handover import HALVES, Ring, ring_workspace
from farm.kernels.matmul.cube import Cube
from farm.kernels.matmul.plan import Plan
from farm.kernels.matmul.scaling import SumFinisher, WeightWidener
from farm.kernels.targets import ANY, pypto, target_of
from farm.ops.case import Case
from farm.ops.products.matmul_product import Product, accumulator_dtype


def tiled_matmul(builder: Builder, case: Case, a: View, b: View, *others: View) -> None:
    """With k innermost, a sum stays in L0C. Otherwise its parts are added up in global memory."""
    product = Product.of(case)
    tensors = dict(zip([*product.further_inputs, "out"], others, strict=True), b=b)
    out = tensors["out"]
    plan = Plan(builder, case, product, out.dtype, tensors.get("group_ends"))
    cores, splits, wide = plan.cores, plan.splits, accumulator_dtype(product.dtype)
    in_pypto = pypto.split_k_limit(splits > 1, product.dtype, out.dtype, product.has_bias)
    if target_of(case) is ANY and not (in_pypto.holds or product.finishes_on_vector_cores):
        builder.warnings.append(in_pypto.reason())

    hands_over_sums = product.finishes_on_vector_cores and not plan.is_staged
    if plan.is_staged:
        sums = builder.tensor(
            "partial_sums", (splits, *product.batches, product.m, product.n), wide
        )
    elif hands_over_sums:
        sums = ring_workspace(builder, "sums", cores, plan.block_shape, wide)
    else:
        sums = out.broadcast_to((1, *out.shape))
    if product.widens_weights:
        b = ring_workspace(builder, "weights", cores, plan.b.shape, product.dtype)

    with builder.cores("cube", cores) as core:
        Cube(
            builder,
            plan,
            a,
            Ring(builder, b, "cube", core, "mte2") if product.widens_weights else b,
            tensors["bias"] if product.cube_adds_bias else None,
            Ring(builder, sums, "cube", core, "fixpipe") if hands_over_sums else sums,
        ).run()
    if product.widens_weights:
        with builder.cores("vector", HALVES * cores) as core:
            ring = Ring(builder, b, "vector", core, "mte3")
            WeightWidener(builder, plan, core, tensors).lead(ring)
    if plan.is_staged:
        builder.barrier()
    if product.finishes_on_vector_cores:
        with builder.cores("vector", HALVES * cores) as core:
            finisher = SumFinisher(builder, plan, core, tensors)
            if plan.is_staged:
                finisher.add_up(sums)
            else:
                finisher.follow(Ring(builder, sums, "vector", core, "mte2"))
    elif plan.is_staged:
        _add_up(builder, sums, out, plan.batches * product.m * product.n, splits)


def _add_up(builder: Builder, sums: View, out: View, size: int, splits: int) -> None:
    """On the vector cores, add the splits' partial sums and round them to the output's dtype."""
    sums, out = sums.restride((splits, size), (size, 1), 0), out.restride((size,), (1,), 0)
    profile = builder.profile
    fitting = profile.safe_ub_bytes // 24 // isa.BLOCK_BYTES * isa.BLOCK_BYTES  # six 4 B tiles
    tile = min(fitting, round_up(ceil_div(size, profile.vector_cores), profile.line_bytes))
    specs = [
        TileSpec("part", (tile,), sums.dtype),
        TileSpec("total", (tile,), sums.dtype),
        TileSpec("out", (tile,), out.dtype),
    ]
    tiles = ceil_div(size, tile)
    with builder.cores("vector", min(profile.vector_cores, tiles)):
        parts, totals, results = builder.buffers("ub", specs)
        for task in builder.tasks(tiles):
            start = task * tile
            shape = [clipped(start, tile, size)]
            total, result = totals.next(shape), results.next(shape)
            builder.copy(total, sums.window((0, start), shape))
            for split in builder.loop(1, splits):
                part = parts.next(shape)
                builder.copy(part, sums.window((split, start), shape))
                builder.vector("add", total, total, part)
            builder.vector("copy", result, total)
            builder.copy(out.window([start], shape), result)
