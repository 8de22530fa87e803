"""A loop that cannot end is refused at its line, and a long one that can is left alone."""

import time

import pytest
import torch

from farm.device_sim import RuleViolation
from farm.frontends import pro as pl
from farm.frontends import pypto
from farm.frontends.tracing import endless_loops
from farm.frontends.tracing.endless_loops import watched


@pytest.fixture(autouse=True)
def _look_often(monkeypatch):
    monkeypatch.setattr(endless_loops, "_LOOK_EVERY_S", 0.01)


@pypto.jit
def spins(x, out):
    while True:
        pass


@pypto.jit
def keeps_adding(x, out):
    pypto.set_vec_tile_shapes(8, 8)
    while True:
        x = x + 1.0


ROWS = 4


@pypto.jit
def forgets_to_count(x, out):
    row = 0
    while row < ROWS:
        pass


@pypto.jit
def never_breaks(x, out):
    row = 0
    while True:
        for _ in range(3):
            break
        if row >= ROWS:
            break


def rows_of(x, out):
    row = 0
    while row < x.shape[0]:
        out[row : row + 1, :] = x[row : row + 1, :] + 1.0


@pypto.jit
def helper_forgets_to_count(x, out):
    pypto.set_vec_tile_shapes(1, 8)
    rows_of(x, out)


@pl.jit
def keeps_loading(x: pl.Tensor[[8, 8], pl.DT_FP32], out: pl.Ptr[pl.DT_FP32]):
    tile = pl.make_tile(pl.TileType(shape=[8, 8], dtype=pl.DT_FP32), addr=0, size=256)
    with pl.section_vector():
        while 1:
            pl.load(tile, x, [0, 0])


@pytest.mark.parametrize(
    ("kernel", "test"),
    [
        (spins, "True"),
        (keeps_adding, "True"),
        (forgets_to_count, "row <"),
        (never_breaks, "True"),
        (helper_forgets_to_count, "row <"),
        (keeps_loading, "1"),
    ],
)
def test_an_endless_loop_is_refused(kernel, test):
    with pytest.raises(
        RuleViolation, match=rf"test_endless_loops.py:\d+: `while {test}.* never ends"
    ):
        kernel(torch.zeros(8, 8), torch.zeros(8, 8))


def work():
    """Computes for longer than the timer's interval."""
    end_s = time.process_time() + 0.03
    while time.process_time() < end_s:
        sum(range(1000))


def counts():
    turn = 0
    while turn < 2:
        turn += 1
        work()


def breaks():
    while True:
        work()
        break


def pops():
    pending = [1, 2]
    while pending:
        work()
        pending.pop()


def is_stopped_by_a_closure():
    running = True

    def stop():
        nonlocal running
        running = False

    while running:
        work()
        stop()


def catches():
    turns = iter(range(2))
    try:
        while True:
            work()
            next(turns)
    except StopIteration:
        pass


def drains(turns):
    while True:
        work()
        next(turns)


def catches_for_its_helper():
    try:
        drains(iter(range(2)))
    except StopIteration:
        return


def breaks_on_a_fixed_condition():
    while True:
        work()
        if ROWS > 1:
            break


ENDING = [counts, breaks, pops, is_stopped_by_a_closure, catches, catches_for_its_helper]


@pytest.mark.parametrize("loop", [*ENDING, breaks_on_a_fixed_condition])
def test_a_loop_that_can_end_runs_to_its_end(loop):
    assert watched(loop) is None


def test_the_callers_own_loop_is_not_judged():
    def serves():
        while True:
            watched(work)
            next(iter(()))

    with pytest.raises(StopIteration):
        serves()
