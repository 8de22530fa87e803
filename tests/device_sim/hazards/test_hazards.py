import pytest

from farm.device_sim import Builder, KernelFault, isa, load_profile
from farm.device_sim.hazards import check_hazards
from farm.kernels import tiled_of
from farm.ops import OPS

CHIP = load_profile("ascend950")
CUBE = [[32, 64], [32, 64, 32], [32, 64]]


@pytest.mark.parametrize(
    ("op", "shape", "tile", "params"),
    [
        ("add", [70, 100], [3, 32], {"layout": "ji", "cores": 3}),
        ("softmax", [9, 300], [2, 64], {"cores": 2, "dispatch": "blocks"}),
        ("softmax", [9, 300], [2, 64], {"loop_order": "ji"}),
        ("reduce_sum", [300, 40], [8, 16], {"axis": 0, "cores": 2}),
        ("layer_norm", [9, 300], [2, 64], {"cores": 2}),
        ("attention", [1, 3, 70, 150, 40], [32, 32], {"causal": True, "cores": 2}),
        ("attention", [1, 3, 70, 150, 40], [32, 48], {"buffers": 1, "cores": 1}),
        (
            "attention",
            [2, 6, 3, 150, 40],
            [9, 32],
            {"causal": True, "kv_heads": 1, "page_size": 24, "kv_splits": 2, "product_rows": 2},
        ),
        ("matmul", [2, 100, 200, 90], CUBE, {"b_trans": True, "cores": 3}),
        ("matmul", [100, 200, 90], CUBE, {"loop_order": "kmn", "split_k": 2, "buffers": 1}),
        ("matmul", [100, 200, 90], CUBE, {"loop_order": "nkm"}),
    ],
)
def test_the_builtin_kernels_have_no_hazard_until_their_locks_are_taken_away(
    op, shape, tile, params
):
    program = tiled_of(OPS[op]).program(
        tiled_of(OPS[op]).case(shape, "float16", tile, **params), CHIP
    )
    check_hazards(program)
    program.views[:, isa.LOCK_ID] = isa.NO_LOCK
    with pytest.raises(KernelFault, match=r"a race: .* with no mutex or flag"):
        check_hazards(program)


def flags(builder, x, out, core, bug):
    tile = builder.tile_at("t", "ub", 0, [8], "float32")
    builder.copy(tile, x.window([0], [8]))
    builder.set_flag("mte2", "mte3", 0)
    if bug == "still set":
        builder.set_flag("mte2", "mte3", 0)
    if bug != "a race: mte3 .* reads tile t":
        builder.wait_flag("mte2", "mte3", 0)
    builder.copy(out.window([core * (4 if bug.startswith("two cores") else 8)], [8]), tile)
    if not bug.startswith("a race: mte2"):
        builder.drain()
    builder.copy(tile, x.window([8], [8]))


def overlap(builder, x, out, core, bug):
    lock = builder.new_locks(1)
    a = builder.tile_at("a", "ub", 0, [16], "float32", lock=lock)
    b = builder.tile_at("b", "ub", 32 if "overlapping" in bug else 64, [8], "float32", lock=lock)
    alias = builder.tile_at("alias", "ub", 0, [8], "float32", lock=lock)
    builder.vector("copy", a.window([0], [12]) if "never" in bug else a, 1.0)
    builder.vector("copy", b, alias)
    builder.vector("exp", a, a)


def handover(builder, x, out, core, bug):
    tile = builder.tile_at("t", "ub", 0, [8], "float32", lock=builder.new_locks(1))
    builder.copy(tile, x.window([0], [8]))
    with builder.when(core == 0):
        builder.copy(out.window([0], [8]), tile)
        builder.signal("mte2" if bug else "mte3", 1, "vector", 1)
    with builder.when(core == 1):
        builder.wait_signal("mte2", 1)
        builder.copy(tile, out.window([0], [8]))


@pytest.mark.parametrize(
    ("kernel", "bug"),
    [
        (flags, "a race: mte3 .* reads tile t"),
        (flags, "a race: mte2 .* writes tile t .* mte3 reads at .*test_hazards.py"),
        (flags, "still set"),
        (flags, r"two cores write one element: .* out\[4\]"),
        (overlap, r"tile a \(UB 0x20\), overwritten through the overlapping tile b"),
        (overlap, r"tile a \(UB 0x30\), which was never written"),
        (handover, r"reads out\[0\], which mte3 of vector core 0 writes .* no signal or barrier"),
    ],
)
def test_a_faulty_kernel_is_caught_and_its_twin_is_not(kernel, bug):
    def build(bug):
        builder = Builder(CHIP)
        x, out = (
            builder.tensor(n, [16], "float32", r) for n, r in (("x", "input"), ("out", "output"))
        )
        with builder.cores("vector", 2) as core:
            kernel(builder, x, out, core, bug)
        return builder.finish()

    check_hazards(build(""))
    with pytest.raises(KernelFault, match=r"test_hazards.py:\d+: .*" + bug):
        check_hazards(build(bug))
