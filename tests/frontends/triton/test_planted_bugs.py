"""Each bug is paired with the kernel that is right, and is caught with its line."""

import inspect

import pytest
import torch
import triton
import triton.language as tl

import farm
from farm.device_sim import KernelFault, RuleViolation, limits, steered

pytestmark = pytest.mark.filterwarnings("error")


def at(kernel, text):
    """A pattern for the start of a message about the kernel's line that has this text."""
    lines, first = inspect.getsourcelines(kernel.fn)
    (number,) = (first + n for n, line in enumerate(lines) if text in line)
    return f"test_planted_bugs.py:{number}: "


def counting(size, dtype=torch.float32):
    return torch.arange(size, device="npu").to(dtype)


@triton.jit
def copy(x, out, pitch, load_limit, store_limit):
    offsets = tl.program_id(0) * pitch + tl.arange(0, 32)
    tile = tl.load(x + offsets, mask=offsets < load_limit)
    tl.store(out + offsets, tile + tl.program_id(0), mask=offsets < store_limit)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8, torch.int64])
def test_two_programs_that_write_one_element(dtype):
    x, out = counting(100, dtype), counting(100, dtype)
    copy[(4,)](x, out, 32, 100, 100)
    message = "two programs write one element: program 1 writes element 31 of out, and so does prog"
    with pytest.raises(KernelFault, match=at(copy, "tl.store") + message):
        copy[(4,)](x, out, 31, 100, 100)


def test_a_race_can_be_let_pass_with_a_warning():
    farm.enable("ascend910b3", hazards="warn")
    with pytest.warns(match="two programs write one element"):
        copy[(4,)](counting(100), counting(100), 31, 100, 100)


def test_programs_that_share_a_core_race_too():
    with pytest.raises(KernelFault, match=r"program 40 writes element 0 .* so does program 0"):
        scatter[(41,)](torch.arange(41, device="npu") % 40, counting(40))


@triton.jit
def scatter(places, out):
    block = tl.program_id(0) + tl.arange(0, 1)
    tl.store(out + tl.load(places + block), block)


@triton.jit
def total(x, out, ATOMIC: tl.constexpr):
    part = tl.sum(tl.load(x + tl.program_id(0) * 8 + tl.arange(0, 8)))
    if ATOMIC:
        tl.atomic_add(out, part)
    else:
        tl.store(out, tl.load(out) + part)


def test_a_sum_across_programs_needs_an_atomic():
    total[(4,)](counting(32), out := torch.zeros(1, device="npu"), True)
    assert out.item() == sum(range(32))
    with pytest.raises(KernelFault, match=at(total, "tl.store") + "two programs write"):
        total[(4,)](counting(32), out, False)


@triton.jit
def locked_total(x, out, lock):
    part = tl.load(x + tl.program_id(0) * 8 + tl.arange(0, 8))
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    tl.store(out + tl.arange(0, 8), tl.load(out + tl.arange(0, 8)) + part)
    tl.atomic_xchg(lock, 0)


def test_stores_under_a_lock_are_no_race():
    x, out = counting(800), torch.zeros(8, device="npu")
    locked_total[(100,)](x, out, torch.zeros(1, dtype=torch.int32, device="npu"))
    assert out.tolist() == x.view(100, 8).sum(0).tolist()


@triton.jit
def same_everywhere(out):
    tl.store(out + tl.arange(0, 8), 7.0)


def test_equal_values_from_two_programs_only_lose_time():
    with pytest.warns(match=at(same_everywhere, "tl.store") + ".*the values are equal"):
        same_everywhere[(2,)](out := counting(8))
    assert out.tolist() == [7] * 8


def test_a_store_past_the_end_of_a_view_leaves_its_neighbours_alone():
    whole = torch.zeros(200, device="npu")
    message = "a store out of bounds: program 3 writes element 100 of out, which has 100"
    with pytest.raises(KernelFault, match=at(copy, "tl.store") + message):
        copy[(4,)](counting(100), whole[:100], 32, 100, 101)
    assert not whole[100:].any()


@pytest.mark.parametrize("place", [-1, 40, 1 << 40])
def test_a_scatter_out_of_bounds(place):
    with pytest.raises(KernelFault, match=f"a store out of bounds: .* element {place:,} of out"):
        scatter[(1,)](torch.tensor([place], device="npu"), counting(40))


def test_a_load_past_the_end_passes_if_it_is_masked_later():
    x = counting(100)
    copy[(4,)](x, x, 32, 128, 100)  # it is in place, so each trial run must start from the same x
    assert x.tolist() == [n + n // 32 for n in range(100)]


@triton.jit
def fold(x, y, out, size, HOW: tl.constexpr):
    offsets = tl.arange(0, 32)
    harmless = tl.where(offsets < size, tl.load(y + offsets), 0)
    tile = tl.load(x + offsets) + harmless
    if HOW == "sum":
        tl.store(out, tl.sum(tile))
    elif HOW == "max":
        tl.store(out, tl.max(tile))
    elif HOW == "min":
        tl.store(out, tl.min(tile))
    elif HOW == "branch":
        if tl.sum((tile > 500).to(tl.int32)) > 0:
            tl.store(out, 1)
    else:
        tl.store(out, tl.sum(tile * (offsets < size)))


@pytest.mark.parametrize("how", ["sum", "max", "min", "branch"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.int32])
def test_a_load_past_the_end_whose_value_reaches_a_result(how, dtype):
    y, out = counting(20, dtype), counting(1, dtype)
    fold[(1,)](counting(32, dtype), y, out, 20, how)
    message = (
        "a load out of bounds: program 0 reads element 20 of x, which has 20, and what it reads"
    )
    with pytest.raises(KernelFault, match=at(fold, "tl.load(x") + message):
        fold[(1,)](counting(20, dtype) * 40 - 300, y, out, 20, how)


def test_a_load_past_the_end_that_is_multiplied_by_zero_is_a_warning():
    with pytest.warns(match=at(fold, "tl.load(x") + ".*if a NaN lies there"):
        fold[(1,)](counting(20), counting(20), out := counting(1), 20, "times zero")
    assert out.item() == 2 * sum(range(20))


@triton.jit
def search(x, out, step):
    place = 0
    while place < 10:
        place += step
    tl.store(out, place)


def test_a_loop_with_no_end(monkeypatch):
    monkeypatch.setattr(steered, "MAX_WHILE_TURNS", 1000)
    search[(1,)](None, out := counting(1), 3)
    assert out.item() == 12
    with pytest.raises(KernelFault, match=at(search, "while") + "this loop has run 1,000 times"):
        search[(1,)](None, out, 0)


@triton.jit
def repeat(count, out):
    for turn in range(tl.load(count)):
        tl.store(out, turn)


def test_a_loop_whose_loaded_bound_is_garbage(monkeypatch):
    monkeypatch.setattr(limits, "MAX_INSTRUCTIONS", 1_000_000)
    with pytest.raises(RuleViolation, match=r"over 1,000,000 instructions.*bounds of its loops"):
        repeat[(1,)](torch.tensor([1 << 40], device="npu"), counting(1))


@triton.jit
def element(x, out, place):
    tl.store(out, tl.get_element(tl.load(x + tl.arange(0, 8)), (place,)))


def test_a_slice_that_leaves_its_tile():
    element[(1,)](counting(8), out := counting(1), 7)
    assert out.item() == 7
    with pytest.raises(KernelFault, match=at(element, "get_element") + "a slice leaves its tile"):
        element[(1,)](counting(8), out, 8)


@triton.jit
def in_windows(x, out, SIZE: tl.constexpr):
    row = tl.load(x + tl.arange(0, SIZE))
    for first in range(0, SIZE, 16):
        window, places = tl.extract_slice(row, (first,), (16,), (1,)), first + tl.arange(0, 16)
        tl.store(out + places, window * 2, mask=places < SIZE)


@pytest.mark.parametrize("size", [8, 40])
def test_a_last_window_that_overhangs_is_only_a_warning(size):
    in_windows[(1,)](counting(48), counting(48), 48)
    with pytest.warns(UserWarning, match=at(in_windows, "extract_slice") + "a slice leaves"):
        in_windows[(1,)](counting(size), out := counting(size), size)
    assert torch.equal(out, counting(size) * 2)


@triton.jit
def ending(x, out, first):
    window = tl.extract_slice(tl.load(x + tl.arange(0, 64)), (first,), (64,), (1,))
    tl.store(out + tl.arange(0, 64), window, mask=first + tl.arange(0, 64) < 64)


def test_a_window_may_overhang_the_last_buffer():
    with pytest.warns(UserWarning, match="a slice leaves"):
        ending[(1,)](counting(64), out := counting(8), 56)
    assert out.tolist() == list(range(56, 64))


@triton.jit
def last_one_in(counts, out, is_told: tl.constexpr):
    lanes, program = tl.arange(0, 8), tl.program_id(0)
    earlier = tl.atomic_add(counts + lanes, 1)
    tl.store(out + lanes, program + 1, mask=(earlier if is_told else program) % 3 == 0)


def test_a_race_is_only_a_warning_if_an_atomic_may_have_ordered_the_stores():
    with pytest.warns(UserWarning, match=at(last_one_in, "tl.store") + "two programs write"):
        last_one_in[(4,)](counting(8, torch.int32) * 0, out := counting(8), True)
    assert out.tolist() == [4] * 8
    with pytest.raises(KernelFault, match="two programs write"):
        last_one_in[(4,)](counting(8, torch.int32) * 0, counting(8), False)


@triton.jit
def rows_of(out, pitch, width):
    columns = tl.arange(0, 16)[None, :]
    tl.store(out + tl.arange(0, 3)[:, None] * pitch + columns, 1.0, mask=columns < width)


def test_a_store_into_the_gaps_of_a_strided_view():
    whole = torch.zeros(4, 20, device="npu")
    rows_of[(1,)](whole[:, 5:15], 20, 10)
    with pytest.raises(KernelFault, match="element 10 of out, which lies in a gap of the view"):
        rows_of[(1,)](whole[:, 5:15], 20, 11)
    assert whole.sum().item() == 30


def test_a_store_between_two_views_of_one_storage():
    whole = counting(100)
    with pytest.raises(KernelFault, match="a store out of bounds"):
        copy[(1,)](whole[60:], whole[:20], 32, 32, 21)


@triton.jit
def total_from_zero(out, rows):
    own = out + tl.program_id(0) % rows
    if tl.program_id(0) < rows:
        tl.store(own, 0.0)
    tl.atomic_add(own, 1.0)


def test_one_program_zeroes_what_the_others_add_to():
    total_from_zero[(4,)](out := counting(4), 4)
    assert out.tolist() == [1] * 4
    with pytest.raises(KernelFault, match=at(total_from_zero, "atomic_add") + "two programs write"):
        total_from_zero[(4,)](out, 1)


@triton.jit
def either(a, b, size):
    chosen = a if tl.program_id(0) == 0 else b
    tl.store(chosen + tl.arange(0, 16), 1.0, mask=tl.arange(0, 16) < size)


def test_a_store_through_a_chosen_pointer_names_its_tensor():
    with pytest.raises(KernelFault, match="program 1 writes element 8 of b, which has 8"):
        either[(2,)](counting(9), counting(8), 9)


@triton.jit
def shifted(x, out, LIMIT: tl.constexpr):
    places = tl.arange(0, 8) + 1
    tl.store(out + places - 1, tl.gather(tl.load(x + places - 1), places, 0), mask=places < LIMIT)


def test_a_gather_outside_its_tile_gives_nan_if_it_is_used():
    shifted[(1,)](counting(8), out := counting(8), 8)
    assert out.tolist() == [1, 2, 3, 4, 5, 6, 7, 7]
    shifted[(1,)](counting(8), out, 9)
    assert out[7].isnan()


@triton.jit
def count_up(count, out):
    total = 0
    for turn in range(tl.load(count)):
        total += turn
    tl.store(out, total)


def test_a_loop_of_scalars_alone_can_be_stopped(monkeypatch):
    monkeypatch.setattr(limits, "MAX_INSTRUCTIONS", 1_000_000)
    with pytest.raises(RuleViolation, match="bounds of its loops"):
        count_up[(1,)](torch.tensor([1 << 30], device="npu", dtype=torch.int32), counting(1))


@triton.jit
def alternate(out, pitch):
    lanes = tl.arange(0, 16)
    tl.store(out + tl.program_id(0) * pitch + lanes, 1.0, mask=lanes % 2 == tl.program_id(0))


def test_a_masked_store_can_undo_another_programs():
    alternate[(2,)](counting(32), 16)
    with pytest.warns(match=at(alternate, "tl.store") + ".*a board writes a whole tile back"):
        alternate[(2,)](out := counting(16), 0)
    assert out.tolist() == [1] * 16
