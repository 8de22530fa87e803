"""Parameters, launch forms, the cache of traces, and refusals."""

from __future__ import annotations

from dataclasses import dataclass

import pytest
import torch

from farm.device_sim import KernelFault, load_profile
from farm.device_sim.timing import time_program
from farm.frontends import pro as pl
from farm.frontends.kernel import Call, Unsupported

CHIP = load_profile("ascend950")
ROW = pl.TileType(shape=[1, 8], dtype=pl.DT_FP32)


@dataclass
class Tiling:
    rows: list[int]


@pl.jit
def fill(value: pl.DT_INT64, out: pl.Tensor[[pl.DYNAMIC, 8, ...], pl.DT_FP32]):
    row = pl.make_tile_group(type=ROW, addrs=0, mutex_ids=[0]).next()
    pl.expands(row, value)
    pl.store(out, row, [pl.get_block_idx(), 0])


def test_launch_forms_choose_the_blocks():
    for kernel, blocks in [(fill, 1), (fill[3], 3), (fill[None, 64], 64), (fill, 1)]:
        out = torch.zeros(70, 8)
        kernel(7, out=out)
        assert out[:, 0].tolist() == [7] * blocks + [0] * (70 - blocks)


def test_a_sweep_sets_the_blocks_of_a_bare_kernel_only():
    def cores(kernel, **params):
        call = Call(profile=CHIP, tensors=[torch.empty(70, 8)], arguments=[1], params=params)
        return kernel.compile(call).program.vector_cores

    assert [cores(fill), cores(fill, cores=5), cores(fill[2], cores=5)] == [1, 5, 2]


@pytest.mark.parametrize(
    ("launch", "says"),
    [
        (lambda: fill(1, torch.zeros(8)), r"out is annotated .*, but its shape is \[8\]"),
        (lambda: fill(1, torch.zeros(2, 9)), r"its shape is \[2, 9\]"),
        (lambda: fill(1, torch.zeros(2, 8).half()), "DT_FP32, but the tensor is float16"),
        (lambda: fill(1.5, torch.zeros(2, 8)), "value is annotated DT_INT64"),
        (lambda: fill(1, [0.0]), "out must be a tensor"),
        (lambda: fill(1), "missing a required argument: 'out'"),
        (lambda: fill[0], "positive integer"),
        (lambda: fill[2.0], "positive integer"),
        (lambda: pl.get_block_idx(), "inside a kernel"),
        (lambda: pl.TileType([16, 16], pl.DT_FP16, pl.MemorySpace.Right, layout=pl.ND), "is ZN"),
    ],
)
def test_wrong_launches_are_named(launch, says):
    with pytest.raises(KernelFault, match=rf"test_pro_launches.py:\d+: .*{says}"):
        launch()


def test_a_launch_is_traced_again_only_if_its_arguments_differ():
    traced, element = [], pl.DT_FP32

    @pl.jit(tiling_key=object)
    def kernel(out: pl.Ptr[element], tiling: Tiling):
        traced.append(1)
        row = pl.make_tile_group(type=ROW, addrs=0, mutex_ids=[0]).next()
        pl.expands(row, KEY)  # noqa: F821
        for top in tiling.rows:
            pl.store(pl.make_tensor(pl.addptr(out, 8), [3, 8]), row, [top, 0])

    tiling = Tiling([0])
    for row, key, traces in [(0, 1, 1), (0, 1, 1), (2, 1, 2), (2, 5, 3), (0, 1, 3)]:
        out, tiling.rows[0] = torch.zeros(4, 8), row
        kernel[None, 1, {"KEY": key}](out, tiling)
        assert (out[row + 1].tolist(), out.sum(), len(traced)) == ([key] * 8, 8 * key, traces)


def test_a_group_starts_on_its_last_slot():
    addresses = []

    @pl.jit
    def kernel():
        group = pl.make_tile_group(type=ROW, addrs=64, depth=3)
        steps = [group.current, group.next, group.previous, lambda: group[1], *[group.next] * 3]
        addresses.extend(step().storage.address for step in steps)

    kernel()
    assert addresses == [128, 64, 128, 96, 96, 128, 64]


def test_a_second_slot_shortens_the_simulated_time():
    @pl.jit
    def kernel(x, slots):
        piece = pl.TileType(shape=[16, 512], dtype=pl.DT_FP32)
        group = pl.make_tile_group(type=piece, addrs=0, mutex_ids=list(range(slots)))
        for i in pl.range(16):
            pl.load_tile(group.next(), x, [i, 0])
            pl.exp(group.current(), group.current())
            pl.store_tile(x, group.current(), [i, 0])

    def runtime_us(slots):
        call = Call(profile=CHIP, tensors=[torch.empty(256, 512)], arguments=[slots])
        return time_program(kernel.compile(call).program, CHIP).runtime_us

    assert runtime_us(2) < 0.9 * runtime_us(1)


@pytest.mark.parametrize(
    ("use", "name"),
    [
        (lambda: pl.sort32, "pl.sort32"),
        (lambda: pl.system.dcci(), "pl.system.dcci"),
        (lambda: pl.vf.histograms, "vf.histograms"),
        (lambda: pl.make_tile(ROW, addr=0).reshape, "pl.Tile.reshape"),
        (lambda: pl.make_tile(ROW, addr=0, bank=1), "the keyword 'bank' of make_tile"),
        (lambda: pl.MemorySpace.ScaleLeft, "MemorySpace.ScaleLeft"),
        (lambda: pl.TileType([1, 8], pl.DT_FP8E5M2), "pl.DT_FP8E5M2"),
    ],
)
def test_what_is_unsupported_says_so_by_name_and_line(use, name):
    @pl.jit
    def kernel():
        use()

    line = use.__code__.co_firstlineno
    with pytest.raises(Unsupported, match=f"launches.py:{line}: .*{name}.* is not supported"):
        kernel()


def test_a_barrier_cannot_join_more_blocks_than_run_at_once():
    @pl.jit
    def kernel():
        pl.system.sync_all()

    kernel[CHIP.vector_cores]()
    with pytest.raises(KernelFault, match="never ends: sync_all needs all 57 blocks"):
        kernel[CHIP.vector_cores + 1]()
