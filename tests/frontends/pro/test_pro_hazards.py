"""Each faulty kernel beside its correct twin. `# here` marks the lines that the fault must name."""

import inspect
import re

import pytest
import torch

from farm.device_sim import KernelFault
from farm.frontends import pro as pl

Matrix = pl.Tensor[[pl.DYNAMIC, 64], pl.DT_FP32]
PIECE = pl.TileType(shape=[16, 64], dtype=pl.DT_FP32)
PIECE_BYTES = 16 * 64 * 4
Pipe, Space = pl.PipeType, pl.MemorySpace
TWINS = []


def twin(says, blocks=1, auto_mutex=True):
    """Registers a kernel that, unless it is `faulty`, doubles the first 16 rows of x."""

    def register(function):
        kernel = pl.jit(auto_mutex=auto_mutex)(function)[blocks]
        TWINS.append(pytest.param(kernel, says, id=function.__name__))

    return register


def guarded(slot):
    return pl.make_tile_group(type=PIECE, addrs=slot * PIECE_BYTES, mutex_ids=[slot]).next()


def order(first, then):
    pl.system.sync_src(set_pipe=first, wait_pipe=then, event_id=0)
    pl.system.sync_dst(set_pipe=first, wait_pipe=then, event_id=0)


def double(x, out, tile):
    pl.load(tile, x, [0, 0])
    pl.mul(tile, tile, 2)
    pl.store(out, tile, [0, 0])


def cube_operands(x):
    """Left times right is twice the first rows of x; rows 64 on of x hold twice the identity."""
    tiles = []
    for number, (space, rows, top) in enumerate([(Space.Left, 16, 0), (Space.Right, 64, 64)]):
        staged, ready = (
            pl.make_tile_group(
                type=pl.TileType([rows, 64], pl.DT_FP32, memory), addrs=address, mutex_ids=[mutex]
            ).next()
            for memory, address, mutex in [(Space.Mat, 4096 * number, 10), (space, 0, 11 + number)]
        )
        pl.load(staged, x, [top, 0])
        pl.move(ready, staged)
        tiles.append(ready)
    sums = pl.TileType([16, 64], pl.DT_FP32, Space.Acc)
    return pl.make_tile_group(type=sums, addrs=0, mutex_ids=[13]).next(), *tiles


@twin("never written")
def operand_never_loaded(x: Matrix, out: Matrix, faulty):
    a, b = guarded(0), guarded(1)
    pl.load(a, x, [0, 0])
    if not faulty:
        pl.load(b, x, [0, 0])
    pl.add(a, a, b)  # here
    pl.store(out, a, [0, 0])


@twin("never written")
def tail_never_loaded(x: Matrix, out: Matrix, faulty):
    a = guarded(0)
    pl.set_validshape(a, [15 if faulty else 16, 64])
    pl.load(a, x, [0, 0])
    pl.set_validshape(a, [16, 64])
    pl.mul(a, a, 2)  # here
    pl.store(out, a, [0, 0])


@twin("never written")
def padding_never_filled(x: Matrix, out: Matrix, faulty):
    kind = pl.TileType([24, 64], pl.DT_FP32, valid_shape=[16, 64], pad=pl.TilePad.zero)
    a = pl.make_tile_group(type=kind, addrs=0, mutex_ids=[0]).next()
    pl.load(a, x, [0, 0])
    if not faulty:
        pl.fillpad(a, a, mode=pl.FillPadMode.INPLACE)
    pl.set_validshape(a, [24, 64])
    pl.mul(a, a, 2)  # here
    pl.store(out, a, [0, 0])


@twin("overwritten through the overlapping tile a reduction's tmp")
def live_tile_as_scratch(x: Matrix, out: Matrix, faulty):
    a, figure = guarded(0), pl.make_tile(pl.TileType([16, 1], pl.DT_FP32), addr=PIECE_BYTES)
    pl.load(a, x, [0, 0])
    (pl.maximum if faulty else pl.sum)(figure, a, a, dim=0)  # here
    pl.mul(a, a, 2)  # here
    pl.store(out, a, [0, 0])


@twin("wrong stride")
def accumulator_narrowed_without_compact(x: Matrix, out: Matrix, faulty):
    with pl.section_cube():
        right = cube_operands(x)[2]
        kind = pl.TileType([32, 64], pl.DT_FP32, Space.Acc, compact=None if faulty else 1)
        acc = pl.make_tile_group(type=kind, addrs=0, mutex_ids=[13]).next()
        tall = pl.make_tile_group(
            type=pl.TileType([32, 64], pl.DT_FP32, Space.Left), addrs=8192, mutex_ids=[14]
        ).next()
        staged = pl.make_tile_group(
            type=pl.TileType([32, 64], pl.DT_FP32, Space.Mat), addrs=0x8000, mutex_ids=[15]
        ).next()
        pl.load(staged, x, [0, 0])
        pl.move(tall, staged)
        pl.set_validshape(acc, [16, 64])
        pl.matmul(acc, tall, right)  # here
        pl.store(out, acc, [0, 0])  # here


@twin("never written")
def accumulator_never_cleared(x: Matrix, out: Matrix, faulty):
    with pl.section_cube():
        acc, left, right = cube_operands(x)
        if faulty:
            pl.matmul_acc(acc, acc, left, right)  # here
        else:
            pl.matmul(acc, left, right)
        pl.store(out, acc, [0, 0])


@twin("never written", blocks=57)
def tile_left_by_an_earlier_block(x: Matrix, out: Matrix, faulty):
    a = guarded(0)
    if pl.get_block_idx() == 0 or not faulty:
        pl.load(a, x, [0, 0])
    if pl.get_block_idx() == 56:
        pl.mul(a, a, 2)  # here
        pl.store(out, a, [0, 0])


@twin("overwritten through the overlapping tile b")
def live_tile_overlapped(x: Matrix, out: Matrix, faulty):
    a = guarded(0)
    b = pl.make_tile(PIECE, addr=PIECE_BYTES - 32 * faulty)
    pl.load(a, x, [0, 0])
    pl.mul(a, a, 2)
    pl.expands(b, 0)  # here
    order(Pipe.V, Pipe.MTE3)
    pl.store(out, a, [0, 0])  # here


@twin("overwritten")
def address_reused_too_early(x: Matrix, out: Matrix, faulty):
    a, total = guarded(0), guarded(1)
    reused = pl.make_tile(PIECE, addr=0)
    pl.load(a, x, [0, 0])
    pl.mul(total, a, 2)
    pl.expands(reused, 0)  # here
    pl.add(total, total, a if faulty else reused)  # here
    pl.store(out, total, [0, 0])


@twin("a race")
def compute_before_load(x: Matrix, out: Matrix, faulty):
    a = pl.make_tile(PIECE, addr=0)
    pl.load(a, x, [0, 0])  # here
    order(Pipe.MTE2, Pipe.MTE3 if faulty else Pipe.V)
    pl.mul(a, a, 2)  # here
    order(Pipe.V, Pipe.MTE3)
    pl.store(out, a, [0, 0])


@twin("a race")
def reload_before_store(x: Matrix, out: Matrix, faulty):
    a, b = pl.make_tile(PIECE, addr=0), guarded(1)
    pl.load(a, x, [0, 0])
    pl.system.bar_all()
    pl.mul(a, a, 2)
    pl.system.bar_all()
    pl.store(out, a, [0, 0])  # here
    for _ in pl.range(20):  # so long that the store has ended in any likely schedule
        pl.load(b, x, [16, 0])
    if not faulty:
        order(Pipe.MTE3, Pipe.MTE2)
    pl.load(a, x, [0, 0])  # here


@twin("a race", auto_mutex=False)
def mutex_not_automatic(x: Matrix, out: Matrix, faulty):
    a = guarded(0)
    pl.system.mutex_lock(pipe=Pipe.MTE2, mutex_id=3)
    pl.load(a, x, [0, 0])  # here
    pl.system.mutex_unlock(pipe=Pipe.MTE2, mutex_id=3)
    pl.system.mutex_lock(pipe=Pipe.V, mutex_id=4 if faulty else 3)
    pl.mul(a, a, 2)  # here
    pl.system.mutex_unlock(pipe=Pipe.V, mutex_id=4 if faulty else 3)
    order(Pipe.V, Pipe.MTE3)
    pl.store(out, a, [0, 0])


@twin("a race")
def alias_without_the_shared_mutex(x: Matrix, out: Matrix, faulty):
    a, b = guarded(0), guarded(1)
    alias = pl.make_tile_group(type=PIECE, addrs=0, mutex_ids=[[5] if faulty else [5, 0]]).next()
    pl.load(a, x, [0, 0])  # here
    pl.mul(b, alias, 2)  # here
    pl.store(out, b, [0, 0])


@twin("a race")
def element_read_before_load(x: Matrix, out: Matrix, faulty):
    a = pl.make_tile(PIECE, addr=PIECE_BYTES)
    pl.load(a, x, [64, 0])  # here
    if not faulty:
        order(Pipe.MTE2, Pipe.S)
    if a[0, 0] == 2:  # here
        double(x, out, guarded(0))


@twin("a race")
def vector_core_before_cube(x: Matrix, out: Matrix, faulty):
    with pl.section_cube():
        acc, left, right = cube_operands(x)
        pl.matmul(acc, left, right)
        pl.store(out, acc, [16, 0])  # here
        pl.system.set_cross_core(pipe=Pipe.FIX, event_id=0)
    with pl.section_vector():
        pl.system.wait_cross_core(pipe=Pipe.V if faulty else Pipe.MTE2, event_id=0)
        if pl.get_subblock_idx() == 0:
            a = guarded(0)
            pl.load(a, out, [16, 0])  # here
            pl.store(out, a, [0, 0])


@twin("two cores write one element", blocks=2)
def blocks_overlap_by_a_row(x: Matrix, out: Matrix, faulty):
    a, top = guarded(0), pl.get_block_idx() * (15 if faulty else 16)
    pl.load(a, x, [16 * pl.get_block_idx(), 0])
    pl.mul(a, a, 2)
    pl.store(out, a, [top, 0])  # here


@twin("two cores write one element", blocks=2)
def sum_over_blocks_not_atomic(x: Matrix, out: Matrix, faulty):
    a = guarded(0)
    pl.load(a, x, [0, 0])
    pl.mul(a, a, 2 * pl.get_block_idx())
    pl.store(out, a, [0, 0], atomic=None if faulty else pl.AtomicType.AtomicAdd)  # here


@twin(r"out of bounds: \[8:72\] along axis 1 of x")
def load_wraps_into_the_next_row(x: Matrix, out: Matrix, faulty):
    pl.load(guarded(1), x, [0, 8 * faulty])  # here
    double(x, out, guarded(0))


@twin(r"out of bounds: \[113:129\] along axis 0 of out")
def store_past_the_end(x: Matrix, out: Matrix, faulty):
    a = guarded(0)
    double(x, out, a)
    pl.store(out, a, [112 + faulty, 0])  # here


@twin(r"out of bounds: \[8:17\] along axis 0")
def slice_past_the_tile(x: Matrix, out: Matrix, faulty):
    a = guarded(0)
    double(x, out, a)
    pl.expands(a[8 : 16 + faulty, :], 0)  # here


@twin("valid shape out of bounds")
def valid_shape_past_the_tile(x: Matrix, out: Matrix, faulty):
    a = guarded(0)
    pl.set_validshape(a, [16 + faulty, 64])  # here
    double(x, out, a)


@twin("misaligned tile: group is at 0x10")
def misaligned_address(x: Matrix, out: Matrix, faulty):
    group = pl.make_tile_group(type=PIECE, addrs=16 if faulty else 32, mutex_ids=[0])  # here
    double(x, out, group.next())


@twin("misaligned tile.* is 16 B")
def misaligned_column(x: Matrix, out: Matrix, faulty):
    pl.TileType(shape=[4 if faulty else 8, 1], dtype=pl.DT_FP32, layout=pl.DN)  # here
    double(x, out, guarded(0))


@twin("over capacity.* holds 253952 B")
def second_slot_past_the_buffer(x: Matrix, out: Matrix, faulty):
    address = 248 * 1024 - 2 * PIECE_BYTES + 32 * faulty
    group = pl.make_tile_group(type=PIECE, addrs=address, mutex_ids=[0, 1])  # here
    double(x, out, group.current())


@twin("a wait that never ends")
def flag_never_set(x: Matrix, out: Matrix, faulty):
    pl.system.sync_src(set_pipe=Pipe.V, wait_pipe=Pipe.MTE2, event_id=1)
    pl.system.sync_dst(set_pipe=Pipe.V, wait_pipe=Pipe.MTE2, event_id=1 + faulty)  # here
    double(x, out, guarded(0))


@twin("a wait that never ends")
def wait_before_its_set(x: Matrix, out: Matrix, faulty):
    a = pl.make_tile(PIECE, addr=0)
    pl.system.sync_dst(set_pipe=Pipe.MTE2, wait_pipe=Pipe.V, event_id=2)  # here
    pl.mul(a, a, 2)
    order(Pipe.V, Pipe.MTE3)
    pl.store(out, a, [0, 0])
    if faulty:
        order(Pipe.V, Pipe.MTE2)
    pl.load(a, x, [0, 0])
    pl.system.sync_src(set_pipe=Pipe.MTE2, wait_pipe=Pipe.V, event_id=2)


@twin("a wait that never ends")
def cores_wait_for_each_other(x: Matrix, out: Matrix, faulty):
    with pl.section_cube():
        pl.system.wait_cross_core(pipe=Pipe.MTE2, event_id=0)  # here
        pl.system.set_cross_core(pipe=Pipe.MTE2 if faulty else Pipe.FIX, event_id=1)
    with pl.section_vector():
        pl.system.wait_cross_core(pipe=Pipe.MTE2, event_id=1)
        pl.system.set_cross_core(pipe=Pipe.MTE2, event_id=0)
        if pl.get_subblock_idx() == 0:
            double(x, out, guarded(0))


@twin("a wait that never ends: mutex 0")
def mutex_never_unlocked(x: Matrix, out: Matrix, faulty):
    a = guarded(0)
    pl.system.mutex_lock(pipe=Pipe.V, mutex_id=0)  # here
    if not faulty:
        pl.system.mutex_unlock(pipe=Pipe.V, mutex_id=0)
    pl.load(a, x, [0, 0])  # here
    double(x, out, a)


@twin("a wait that never ends", blocks=3)
def one_block_skips_the_barrier(x: Matrix, out: Matrix, faulty):
    if pl.get_block_idx() == 0:
        double(x, out, guarded(0))
    if pl.get_block_idx() < 2 or not faulty:
        pl.system.sync_all()  # here


@twin("a wait that never ends")
def final_phase_omitted(x: Matrix, out: Matrix, faulty):
    with pl.section_cube():
        acc, left, right = cube_operands(x)
        phase = pl.AccPhase.Partial if faulty else pl.AccPhase.Final
        pl.matmul(acc, left, right, phase=phase)  # here
        pl.store(out, acc, [0, 0], phase=pl.STPhase.Final)  # here


@twin("a wait that never ends")
def accumulator_never_released(x: Matrix, out: Matrix, faulty):
    with pl.section_cube():
        acc, left, right = cube_operands(x)
        for _ in pl.range(2):
            pl.matmul(acc, left, right, phase=pl.AccPhase.Final)  # here
            pl.store(out, acc, [0, 0], phase=pl.STPhase.Partial if faulty else pl.STPhase.Final)


def operands():
    x = torch.randn(64, 64, generator=torch.Generator().manual_seed(0))
    return torch.cat([x, 2 * torch.eye(64)]), torch.zeros(128, 64)


@pytest.mark.parametrize(("kernel", "says"), TWINS)
def test_the_faulty_kernel_is_caught_at_its_lines(kernel, says):
    with pytest.raises(KernelFault, match=says) as caught:
        kernel(*operands(), True)
    lines, first = inspect.getsourcelines(kernel.function)
    marked = {first + offset for offset, line in enumerate(lines) if line.endswith("# here\n")}
    named = re.findall(rf"{re.escape(__file__)}:(\d+)", str(caught.value))
    assert set(map(int, named)) == marked


@pytest.mark.parametrize(("kernel", "says"), TWINS)
def test_its_twin_raises_nothing_and_is_right(kernel, says):
    x, out = operands()
    kernel(x, out, False)
    assert torch.equal(out[:16], 2 * x[:16])


def test_a_fault_names_a_tile_by_the_variable_that_a_helper_fills():
    @pl.jit
    def kernel(out: Matrix):
        make = lambda: pl.make_tile(PIECE, addr=0)  # noqa: E731
        with pl.section_vector():
            scores = make()
            pl.store(out, scores, [0, 0])

    with pytest.raises(KernelFault, match="reads tile scores "):
        kernel(torch.zeros(16, 64))
