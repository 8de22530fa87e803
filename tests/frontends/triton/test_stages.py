"""A loop in which the cube and its vector cores take turns runs in stages, with the same values."""

import pytest
import torch
import triton
import triton.language as tl

SIDE = 32


@triton.jit
def _square(pointer, SIDE: tl.constexpr):
    return pointer + tl.arange(0, SIDE)[:, None] * SIDE + tl.arange(0, SIDE)[None, :]


@triton.jit
def attention(q, k, v, out, turns, SIDE: tl.constexpr):
    """Tiles, floats, integers and a pointer all pass from the first stage to the second."""
    query, keys, values = tl.load(_square(q, SIDE)), _square(k, SIDE), _square(v, SIDE)
    highest, total = tl.full((SIDE,), float("-inf"), tl.float32), tl.zeros((SIDE,), tl.float32)
    sums, gain, count = tl.zeros((SIDE, SIDE), tl.float32), 1.0, 0
    for turn in range(turns - 1, -1, -1):
        gain *= 1.25
        count += turn
        scores = tl.dot(query, tl.trans(tl.load(keys))) * 0.125
        new_highest = tl.maximum(highest, tl.max(scores, 1))
        weights, shrink = tl.exp(scores - new_highest[:, None]), tl.exp(highest - new_highest)
        sums *= shrink[:, None]
        sums += tl.dot(weights, tl.load(values)) * (gain + count)
        total = total * shrink + tl.sum(weights, 1)
        highest = new_highest
        keys += SIDE * SIDE
        values += SIDE * SIDE
    tl.store(_square(out, SIDE), sums / total[:, None])


@triton.jit
def recurrence(q, k, v, out, turns, SIDE: tl.constexpr):
    state = tl.load(_square(q, SIDE))
    for turn in range(turns):
        state = tl.sigmoid(tl.dot(state, tl.load(_square(k + turn * SIDE * SIDE, SIDE))))
    tl.store(_square(out, SIDE), state)


@triton.jit
def running_sum(q, k, v, out, turns, SIDE: tl.constexpr):
    """An inner loop takes over the carried tile's room, and a later stage reads what it left."""
    carried, sums = tl.load(_square(q, SIDE)), tl.zeros((SIDE, SIDE), tl.float32)
    for turn in range(turns):
        keys = tl.load(_square(k + turn * SIDE * SIDE, SIDE))
        halved = carried
        for _ in range(turns):
            halved *= 0.5
        carried = tl.abs(halved) + tl.dot(keys, keys)
        sums += halved * tl.dot(carried, tl.load(_square(v + turn * SIDE * SIDE, SIDE)))
    tl.store(_square(out, SIDE), sums + carried)


def attention_reference(q, k, v):
    turns = torch.arange(len(k))
    factors = 1.25 ** (turns + 1) + turns.flip(0).cumsum(0)
    weights = (q @ k.flatten(0, 1).T / 8).softmax(1)
    return weights @ (v * factors[:, None, None]).flatten(0, 1)


def recurrence_reference(q, k, v):
    for keys in k:
        q = (q @ keys).sigmoid()
    return q


def running_sum_reference(q, k, v):
    sums = 0
    for keys, values in zip(k, v, strict=True):
        halved = q / 2 ** len(k)
        q = halved.abs() + keys @ keys
        sums = sums + halved * (q @ values)
    return sums + q


def launched(kernel, turns, **options):
    q, k, v = torch.randn(SIDE, SIDE), *torch.randn(2, turns, SIDE, SIDE) / 4
    out = torch.zeros(SIDE, SIDE).npu()
    kernel[(1,)](q.npu(), k.npu(), v.npu(), out, turns, SIDE, **options)
    return out.cpu(), (q, k, v)


@pytest.mark.parametrize("turns", [3, 4, 10])
@pytest.mark.parametrize(
    ("kernel", "reference", "is_staged"),
    [
        (attention, attention_reference, True),
        (running_sum, running_sum_reference, True),
        (recurrence, recurrence_reference, False),
    ],
)
def test_values_are_those_of_one_turn_after_another(launches, kernel, reference, is_staged, turns):
    out, inputs = launched(kernel, turns)
    torch.testing.assert_close(out, reference(*inputs), atol=1e-3, rtol=1e-3)
    assert bool(launches[0].call.specialisation.plan.stages) == is_staged


def test_stages_hide_the_wait_for_the_other_core(launches):
    for multibuffer in (True, False):
        launched(attention, 32, multibuffer=multibuffer)
    staged, plain = (launch.outcome.runtime_us for launch in launches)
    chip = launches[0].call.profile
    # With no stages, each turn waits for a signal to the cube, and for one back.
    round_trips_us = 32 * 2 * chip.cross_core_cycles / chip.clock_mhz
    assert plain > round_trips_us and plain - staged > 0.75 * round_trips_us
