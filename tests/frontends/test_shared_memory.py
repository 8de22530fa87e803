"""One tensor passed twice, or two views of one, is one memory in both languages."""

import random

import pytest
import torch
from torch.testing import assert_close

from farm.device_sim import KernelFault
from farm.device_sim.hazards import check_hazards
from farm.frontends import capture, pypto, session
from farm.frontends import pro as pl
from farm.frontends.pypto import tracing

# Kernels that are written for one memory lose writes when they are given two.
pytestmark = pytest.mark.filterwarnings("ignore:.*two iterations of a loop overlap")


@pytest.fixture(autouse=True)
def launches(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(session, "_chosen", None)
    monkeypatch.setattr(session, "hazards", "fail")
    monkeypatch.setattr(tracing.OUTSIDE_KERNELS, "_tiles", tracing.Tiles())
    monkeypatch.setattr(session, "listeners", [(seen := []).append])
    return seen


def pro_tile(slot, shape, dtype=pl.DT_FP32):
    kind = pl.TileType(shape=shape, dtype=dtype)
    return pl.make_tile_group(type=kind, addrs=slot * 0x4000, mutex_ids=[slot]).next()


@pypto.jit
def count_up(before, after):
    pypto.set_vec_tile_shapes(1, 64)
    for _ in pypto.loop(8):
        pypto.assemble(pypto.view(before, [1, 64], [0, 0]) + 1.0, [0, 0], after)


@pl.jit
def pro_count_up(before, after):
    row = pro_tile(0, [1, 64])
    for _ in pl.range(8):
        pl.load(row, before, [0, 0])
        pl.add(row, row, 1.0)
        pl.store(after, row, [0, 0])


BOTH_COUNTERS = pytest.mark.parametrize("kernel", [count_up, pro_count_up], ids=["tensor", "pro"])


@BOTH_COUNTERS
def test_a_compiled_kernel_serves_only_its_own_pattern_of_sharing(kernel):
    for _ in range(2):
        apart, same, shifted = torch.zeros(2, 64), torch.zeros(1, 64), torch.zeros(1, 96)
        kernel(apart[:1], apart[1:])
        kernel(same, same)
        kernel(shifted[:, :64], shifted[:, 32:])
        assert apart[:, 0].tolist() == [0, 1]
        assert same.unique().tolist() == [8]
        assert shifted[0, ::32].tolist() == [0, 1, 2]


@BOTH_COUNTERS
def test_a_capture_changes_nothing_and_each_replay_sees_one_memory(kernel):
    counter, graph = torch.zeros(1, 128), capture.NPUGraph()
    graph.capture_begin()
    kernel(counter[:, ::2], counter[:, ::2])
    kernel(counter, counter[:, :64])
    graph.capture_end()
    assert not counter.any()
    graph.replay()
    graph.replay()
    assert counter[0, [0, 1, 64, 65]].tolist() == [32, 16, 16, 0]


def test_a_capture_restores_views_that_differ_only_in_dtype():
    @pypto.jit
    def fill(out):
        pypto.set_vec_tile_shapes(32)
        out[:] = pypto.full([32], 7, out.dtype)

    words, graph = torch.zeros(32, dtype=torch.int32), capture.NPUGraph()
    graph.capture_begin()
    fill(words.view(torch.int16)[:32])
    fill(words)
    graph.capture_end()
    assert not words.any()


# Each is a [16, 16] view of 1,024 elements.
VIEWS = {
    "start": lambda flat: flat[:256].view(16, 16),
    "rows_on": lambda flat: flat[48:304].view(16, 16),
    "elements_on": lambda flat: flat[5:261].view(16, 16),
    "far": lambda flat: flat[768:].view(16, 16),
    "transposed": lambda flat: flat[:256].view(16, 16).T,
    "left_columns": lambda flat: flat.view(32, 32)[:16, :16],
    "middle_columns": lambda flat: flat.view(32, 32)[:16, 8:24],
    "right_columns": lambda flat: flat.view(32, 32)[:16, 16:],
    "even_rows": lambda flat: flat.view(64, 16)[:32:2],
    "odd_elements": lambda flat: flat[1:512:2].view(16, 16),
}


def random_moves(chooser, count):
    """Each adds two blocks of 8 rows and stores the sum. A block is a tensor's number and a row."""
    return [
        [(chooser.randrange(3), chooser.choice([0, 0, 3, 8])) for _ in range(3)]
        for _ in range(count)
    ]


@pypto.jit
def moving(a, b, c, moves):
    pypto.set_vec_tile_shapes(2, 8)
    for step in pypto.loop(len(moves)):
        x, y, _ = (pypto.view((a, b, c)[n], [8, 16], [row, 0]) for n, row in moves[step])
        target, row = moves[step][2]
        pypto.assemble(x + y if step % 3 else x, [row, 0], (a, b, c)[target])


@pl.jit
def pro_moving(a, b, c, moves):
    x, y = pro_tile(0, [8, 16]), pro_tile(1, [8, 16])
    for step, (first, second, target) in enumerate(moves):
        pl.load(x, (a, b, c)[first[0]], [first[1], 0])
        if step % 3:
            pl.load(y, (a, b, c)[second[0]], [second[1], 0])
            pl.add(x, x, y)
        pl.store((a, b, c)[target[0]], x, [target[1], 0])
        pl.system.bar_all()


@pytest.mark.parametrize("kernel", [moving, pro_moving], ids=["tensor", "pro"])
@pytest.mark.parametrize("first_view", VIEWS)
def test_any_views_of_one_storage_give_what_torch_gives(kernel, first_view, launches):
    chooser = random.Random(first_view)
    for second_view in VIEWS:
        names = [first_view, second_view, chooser.choice(list(VIEWS))]
        ours, moves = torch.randn(1024), random_moves(chooser, 6)
        expected = ours.clone()
        kernel(*(VIEWS[name](ours) for name in names), moves=moves)
        for step, move in enumerate(moves):
            x, y, target = (VIEWS[names[n]](expected)[row : row + 8] for n, row in move)
            target.copy_(x + y if step % 3 else x.clone())
        assert torch.equal(ours, expected), (names, moves)
        check_hazards(launches[-1].compiled.program)  # every task waits for those that it must


@pypto.jit
def delta_rule(q, k, v, decay, state_in, out, state_out):
    """Linear attention, one token after another. Each head has a [key, value] state."""
    tokens, heads, width = q.shape
    for token in pypto.loop(tokens):
        for head in pypto.loop(heads):
            pypto.set_vec_tile_shapes(width, width)
            query, key, value = (t[token, head].reshape([1, width]) for t in (q, k, v))
            state = state_in[head] * decay[token : token + 1, head : head + 1]
            key = key.transpose(0, 1)
            state = state + key * (value - (state * key).sum(0, keepdim=True))
            state_out[head] = state
            out[token, head : head + 1] = (state * query.transpose(0, 1)).sum(0, keepdim=True)


def test_a_recurrent_kernel_carries_its_state_from_token_to_token(launches):
    q, k, v = torch.nn.functional.normalize(torch.randn(3, 6, 2, 32), dim=-1)
    decay, state, out = torch.rand(6, 2), torch.randn(2, 32, 32), torch.empty(6, 2, 32)
    expected_state, expected_out = state.double(), []
    for query, key, value, factor in zip(*(t.double() for t in (q, k, v, decay)), strict=True):
        expected_state = expected_state * factor[:, None, None]
        error = value - torch.einsum("hkv,hk->hv", expected_state, key)
        expected_state = expected_state + key[:, :, None] * error[:, None, :]
        expected_out.append(torch.einsum("hkv,hk->hv", expected_state, query))
    delta_rule(q, k, v, decay, state.clone(), out, state.clone())
    delta_rule(q, k, v, decay, state, out, state)
    assert_close(state, expected_state.float())
    assert_close(out, torch.stack(expected_out).float())
    apart, shared = launches
    check_hazards(shared.compiled.program)
    assert shared.outcome.cycles > apart.outcome.cycles  # a token waits for the one before it


def through_rows(cache, index, row, out):
    rows = pypto.reshape(cache, [-1, 128], inplace=True)
    out.move(pypto.scatter_update(rows, -2, index, row))


def by_scatter(cache, index, row, out):
    places = pypto.expand_clone(index.reshape([1, 1, 1, 1]), [1, 1, 1, 128])
    out[:] = pypto.scatter_(cache, 1, places, row)


def by_assemble(cache, index, row, out):
    pypto.assemble(row, [0, index[0, 0], 0, 0], cache)
    pypto.assemble(cache, [0, 0, 0, 0], out)


UPDATES = {
    "move": lambda cache, index, row, out: out.move(pypto.scatter_update(cache, -2, index, row)),
    "reshaped": through_rows,
    "scatter_": by_scatter,
    "assemble": by_assemble,
}


@pytest.mark.parametrize("update", UPDATES)
def test_one_row_costs_the_same_in_any_cache(update, launches):
    @pypto.jit
    def store(cache, index, row, out):
        pypto.set_vec_tile_shapes(8, 1, 1, 128)
        UPDATES[update](cache, index, row, out)

    for pages in (2, 64):
        cache, row = torch.randn(pages, 16, 1, 128), torch.randn(1, 1, 1, 128)
        expected = cache.clone()
        expected[0, 5] = row[0, 0]
        store(cache, torch.tensor([[5]]), row, cache.view(cache.shape))
        assert torch.equal(cache, expected)
    small, large = (launch.outcome for launch in launches)
    assert small.bytes == large.bytes < 16 * row.nbytes
    assert large.cycles == pytest.approx(small.cycles, rel=0.01)
    store(cache, torch.tensor([[5]]), row, other := torch.empty_like(cache))
    assert torch.equal(other, expected) and launches[-1].outcome.bytes > 2 * cache.nbytes


def test_a_value_that_was_read_before_an_update_is_written_back_whole():
    @pypto.jit
    def undo(cache, index, row, out):
        pypto.set_vec_tile_shapes(4, 8)
        before = pypto.view(cache, cache.shape, [0, 0])
        pypto.scatter_update(cache, -2, index, row)
        out[:] = before

    cache = torch.zeros(4, 8)
    undo(cache, torch.tensor([[1]]), torch.ones(1, 8), cache)
    assert not cache.any()


@pypto.jit
def add(x, y, out):
    pypto.set_vec_tile_shapes(8, 512)
    out[:] = x + y


@pl.jit
def pro_add(x, y, out):
    a, b = pro_tile(0, [8, 512]), pro_tile(1, [8, 512])
    for row in pl.range(0, x.shape[0], 8):
        pl.load(a, x, [row, 0])
        pl.load(b, y, [row, 0])
        pl.add(a, a, b)
        pl.store(out, a, [row, 0])


@pytest.mark.parametrize("kernel", [add, pro_add], ids=["tensor", "pro"])
def test_l2_fetches_shared_bytes_once(kernel, launches):
    whole, out = torch.randn(128, 512), torch.empty(64, 512)
    for first_row in (64, 32, 0):
        kernel(whole[:64], whole[first_row:][:64], out)
        assert torch.equal(out, whole[:64] + whole[first_row:][:64])
    assert [launch.outcome.hbm_bytes / out.nbytes for launch in launches] == [2, 1.5, 1]


def test_an_elementwise_update_in_place_stays_one_pass(launches):
    x, y = torch.randn(2, 64, 512)
    expected = x + y
    add(x, y, x)
    assert torch.equal(x, expected) and launches[0].outcome.bytes == 3 * x.nbytes


def test_a_product_may_overwrite_its_operand_through_a_transposed_view(launches):
    @pypto.jit
    def square(a, b, out):
        pypto.set_cube_tile_shapes([16, 16], [16, 16], [16, 16])
        out[:] = a @ b

    x = torch.randn(48, 48)
    expected = (x @ x.T @ x.T).T
    square(x, x.T, product := torch.empty(48, 48))
    square(product, x.T, x.T)
    assert_close(x, expected, rtol=1e-4, atol=1e-3)
    check_hazards(launches[-1].compiled.program)


def test_the_first_columns_of_a_cache_can_be_reshaped_and_gathered_from():
    """Latent attention takes its values from the same cache as its keys."""

    @pypto.jit
    def step(cache, values, slot, row, pages, out):
        pypto.set_vec_tile_shapes(1, 16)
        rows = pypto.reshape(values, [32, 16], inplace=True)
        pypto.scatter_update(cache, -2, slot, row)
        out[:] = pypto.experimental.gather_in_ub(rows, slot, pages, 8, -2)

    cache, row, out = torch.zeros(4, 8, 24), torch.randn(1, 24), torch.empty(1, 16)
    slot, pages = torch.tensor([[11]]).int(), torch.arange(4).int()[None]
    step(cache, cache[..., :16], slot, row, pages, out)
    assert torch.equal(out, row[:, :16]) and torch.equal(cache[1, 3], row[0])


@pypto.jit
def copy_bits(floats, halves, out):
    pypto.set_vec_tile_shapes(1, 16)
    floats[:] = floats * 2.0
    out[:] = halves + halves[0, 1]


@pl.jit
def pro_copy_bits(floats, halves, out):
    wide, narrow = pro_tile(0, [1, 16]), pro_tile(1, [1, 16], pl.DT_INT16)
    pl.load(wide, floats, [0, 0])
    pl.mul(wide, wide, 2.0)
    pl.store(floats, wide, [0, 0])
    pl.system.bar_all()
    pl.load(narrow, halves, [0, 0])
    pl.add(narrow, narrow, halves[0, 1])
    pl.store(out, narrow, [0, 0])


@pytest.mark.parametrize("kernel", [copy_bits, pro_copy_bits], ids=["tensor", "pro"])
def test_a_view_of_another_dtype_reads_the_new_bits_in_tiles_and_as_a_scalar(kernel):
    floats, out = torch.full((1, 16), 0.5), torch.empty(1, 16, dtype=torch.int16)
    kernel(floats, floats.view(torch.int16)[:, 16:], out)
    assert out[0, :2].tolist() == [0x3F80, 2 * 0x3F80]  # 1.0 is 0x3F800000


def test_a_scalar_that_pro_stores_is_read_through_another_dtype():
    @pl.jit
    def poke(octets, words, out):
        octets[5] = 1
        out[0] = words[1]

    words, out = torch.tensor([0, 7], dtype=torch.int32), torch.zeros(1, dtype=torch.int32)
    poke(words.view(torch.uint8), words, out)
    assert out.item() == words[1].item() == 256 + 7


def test_a_race_between_blocks_names_both_arguments():
    @pl.jit
    def shift(source, target):
        pl.load(row := pro_tile(0, [1, 64]), source, [pl.get_block_idx(), 0])
        pl.store(target, row, [pl.get_block_idx(), 0])

    rows = torch.randn(8, 64)
    shift[4](rows[:4], rows[4:])
    shift[4](rows, rows)
    with pytest.raises(KernelFault, match=r"a race: .* source/target\[1, 0\]"):
        shift[4](rows[:4], rows[1:5])


def test_parallel_writes_through_two_arguments_are_a_race_that_names_both():
    @pypto.jit
    def fill(left, right):
        pypto.set_vec_tile_shapes(1, 8)
        for i in pypto.loop(2, parallel=True):
            pypto.assemble(pypto.ones(1, 8), [i, 0], left)
            pypto.assemble(pypto.zeros(1, 8), [i, 0], right)

    rows = torch.zeros(4, 8)
    fill(rows[:2], rows[2:])
    with pytest.raises(KernelFault, match=r"two cores write one element.* left/right"):
        fill(rows[:2], rows[1:3])


def test_unwritten_values_are_followed_from_one_argument_to_another():
    @pypto.jit
    def spoil(first, second):
        pypto.set_vec_tile_shapes(1, 8)
        first[:] = pypto.tensor([2, 8], pypto.DT_FP32) + 1.0
        second[:] = pypto.zeros(2, 8)

    rows = torch.ones(3, 8)
    spoil(rows[:2], rows[:2])
    assert rows[:, 0].tolist() == [0, 0, 1]
    with pytest.raises(KernelFault, match=r"never written.* reaches first/second"):
        spoil(rows[:2], rows[1:])


@pypto.jit
def flatten(a, b):
    pypto.reshape(b, [64], inplace=True)


@pypto.jit
def scatter_into(a, b):
    pypto.set_vec_tile_shapes(1, 8)
    pypto.scatter_(b, 0, pypto.zeros(1, 8, dtype=pypto.DT_INT32), 1.0)


@pl.jit
def by_pointer(a, b: pl.Ptr[pl.DT_FP32]):
    pass


@pl.jit
def remade(a, b):
    pl.make_tensor(b, [64])


@pytest.mark.parametrize("kernel", [flatten, scatter_into, by_pointer, remade])
def test_what_needs_a_dense_tensor_refuses_a_strided_view_that_overlaps_another(kernel):
    square = torch.zeros(8, 8)
    kernel(square.clone(), square.T)
    with pytest.raises(KernelFault, match=r"py:\d+: b is a strided view of the shared memory a/b"):
        kernel(square, square.T)


@BOTH_COUNTERS
def test_a_view_whose_elements_repeat_is_not_written(kernel):
    row = torch.zeros(1, 64)
    kernel(row.expand(2, 64), torch.zeros(1, 64))
    with pytest.raises(KernelFault, match=r"writes after, .* several elements are one"):
        kernel(torch.zeros(1, 64), row.expand(2, 64))
    with pytest.raises(KernelFault, match="writes before/after, "):
        kernel(row, row.expand(2, 64))
    assert not row.any()


@BOTH_COUNTERS
def test_views_that_start_within_an_element_of_each_other_are_refused(kernel):
    raw = bytearray(260)
    views = (torch.frombuffer(raw, dtype=torch.float32, count=64, offset=n)[None] for n in (0, 2))
    with pytest.raises(KernelFault, match="before and after share memory"):
        kernel(*views)
