"""A subclass of `Op` may keep its tiles itself, and give its kernels as plain functions."""

from farm.device_sim import load_profile
from farm.ops import OPS, Op, source_digest

RELU, CHIP = OPS["relu"], load_profile("ascend910b3")


def clear(builder, case, out):
    with builder.cores("vector", 1):
        tile = builder.buffer("tile", "ub", case.tile, case.dtype).current()
        builder.vector("copy", tile, 0.0)
        builder.copy(out.window([0], case.tile), tile)


class Clear(Op):
    name, summary, dtypes, ranks, max_auto_tiles = "clear", "out = 0", ("float32",), range(1, 2), 2
    tile_form, params, kernels = RELU.tile_form, RELU.params, {"only": clear}

    def shape_axes(self, rank):
        return ("i",)

    def loop_axes(self, rank):
        return "i"

    def inputs(self, case):
        return []

    def outputs(self, case):
        return RELU.outputs(case)

    def flops(self, case):
        return 0

    def candidate_tiles(self, case, profile):
        yield from [(2**20,), (64,), (32,), (16,)]  # the first is too large for UB

    def repairs(self, case):
        yield (64,)

    def tile_count(self, case):
        return 1


def test_it_builds_and_proposes_tiles():
    op = Clear()
    assert op.build(op.case([2**20], tile=[64]), CHIP).estimated_instructions > 0
    assert op.auto_tiles(op.case([2**20]), CHIP) == [(64,), (32,)]
    assert op.nearest_legal_tile(op.case([2**20], tile=[2**20]), CHIP) == (64,)
    assert source_digest(op, "only") != source_digest(RELU, "tiled")
