"""The timing engine's short cuts change no figure. A launch that records events takes none."""

import random

import numpy as np
import pytest

from farm.device_sim import Builder, KernelFault, RuleViolation, isa, load_profile, minimum
from farm.device_sim.timing import plan, time_program
from farm.device_sim.timing.engine import schedule
from farm.device_sim.timing.state import constants_of, start_state
from farm.kernels import tiled_of
from farm.ops import OPS

CHIP = load_profile("ascend910b3").replace(l2_bytes=1 << 19)  # small kernels then evict too
SIDE = 64


def figures(program, **options):
    try:
        timing = time_program(program, CHIP, **options)
    except KernelFault as fault:
        return str(fault)
    by_core = [
        timing.cores[name].tolist() for name in ("finished", "busy", "stalled", "task_cycles")
    ]
    totals = {name: x for name, x in vars(timing).items() if not isinstance(x, np.ndarray)}
    return totals, by_core


def assert_exact(program, warm=False):
    assert figures(program, warm=warm) == figures(program, warm=warm, max_events=1)


def unrolled_steps(program):
    steps, planned = plan.plan_of(program, short_cuts=True)
    state = start_state(program, planned, CHIP, 0.0, 0, None)
    schedule(state, constants_of(CHIP, 0.0, program), steps, program.views, program.cube_cores)
    return int(state.unrolling.used[0]["steps"]) - planned


def random_program(seed):
    """Nested loops and conditions, whose counters reach locks, shapes, strides and addresses."""
    rng = random.Random(seed)
    builder = Builder(CHIP, rng.choice(["static", "pypto", "blocks"]))
    matrix = builder.tensor("matrix", [8 * SIDE, 4 * SIDE], "float32")
    # A number that was worked out under a condition stays here, and may later be read stale.
    numbers = []

    def below(limit):
        if rng.random() < 0.3:
            return rng.randrange(limit)
        a, b = rng.choice(numbers[-4:]), rng.choice(numbers)
        numbers.append(rng.choice([a, a + b, a * 3 + 1, a // 2]) % limit)
        return numbers[-1]

    def tile(shape):
        buffer = rng.choice(buffers)
        slot = rng.choice([buffer.next, buffer.current, lambda: buffer.slot(below(2))])()
        if rng.random() < 0.3:
            buffer.next()  # the rotor moves on between the making of a view and its use
        return slot.restride(shape, [SIDE, rng.choice([1, 1, below(3)])], slot.offset + below(SIDE))

    def work():
        shape = [rng.choice([8, below(9)]), rng.choice([SIDE, minimum(SIDE, 8 + below(99))])]
        # A few windows reach outside the tensor, and must give the same fault.
        top = below(7 * SIDE) + (rng.random() < 0.02) * numbers[-1] * SIDE
        window = matrix.restride(shape, matrix.strides, top * 4 * SIDE + below(3) * SIDE)
        rng.choice([
            lambda: builder.copy(tile(shape), window),
            lambda: builder.copy(window, tile(shape)),
            lambda: builder.vector("add", tile(shape), tile(shape), tile(shape)),
            lambda: builder.vector("select", *(tile(shape) for _ in range(4))),
            lambda: builder.vector("mul", tile(shape), tile(shape), below(5)),
            lambda: builder.reduce("sum", tile([shape[0], 1]), tile(shape), 1),
            lambda: builder.block(below(50)),
            lambda: builder.drain(rng.choice([None, "vec"])),
        ])()  # fmt: skip

    def body(depth):
        for _ in range(rng.randint(1, 4)):
            choice = rng.random() if depth < 3 else 1
            if choice < 0.35:
                for counter in builder.loop(below(2), rng.choice([5, below(6)]), rng.randint(1, 2)):
                    numbers.append(counter)
                    body(depth + 1)
            elif choice < 0.5:
                with builder.when(below(3)):
                    body(depth + 1)
            else:
                work()

    with builder.cores("vector", rng.randint(2, 7)) as core:
        buffers = [builder.buffer(name, "ub", [16, SIDE], "float32", 2) for name in "abc"]
        numbers.append(core)
        for task in builder.tasks(rng.randint(8, 40)):
            numbers.append(task)
            for counter in builder.loop(3):
                numbers.append(counter)
                body(1)
            if rng.random() < 0.1:
                builder.barrier()
    return builder.finish()


def test_random_programs():
    programs = [random_program(seed) for seed in range(300)]
    for seed, program in enumerate(programs):
        assert_exact(program, warm=seed % 4 == 0)
    assert sum(unrolled_steps(program) > 0 for program in programs) > 100
    assert 5 < sum(isinstance(figures(program), str) for program in programs) < 100


def random_case(name, rng):
    if name == "matmul":
        shape = [rng.choice([256, 512, rng.randint(17, 700)]) for _ in range(3)]
        tile = [[size, size * rng.choice([1, 2, 4])] for size in rng.choices([16, 32, 64], k=3)]
        order = "".join(rng.sample("mnk", 3))
        params = {"split_k": rng.choice([1, 1, 3]), "swizzle": rng.randint(1, 3)}
        params |= {"b_trans": rng.random() < 0.5, "bias": rng.random() < 0.3}
    elif name == "attention":
        length = rng.choice([256, rng.randint(40, 400)])
        shape, tile = [1, rng.randint(1, 8), length, length, 64], rng.choices([16, 32, 64], k=2)
        order, params = rng.choice(["hq", "qh"]), {"causal": rng.random() < 0.5}
    else:
        shape, tile = [rng.randint(9, 300), rng.randint(65, 999)], [rng.randint(1, 4), 64]
        order, params = rng.choice(["ij", "ji"]), {}
    params |= {"dispatch": rng.choice(["static", "pypto"]), "buffers": rng.randint(1, 2)}
    return tiled_of(OPS[name]).case(
        shape, rng.choice(["float16", "bfloat16"]), tile, order, **params
    )


@pytest.mark.parametrize("name", ["matmul", "attention", "softmax"])
def test_built_in_kernels(name):
    rng, unrolled = random.Random(0), 0
    for _ in range(40):
        try:
            program = tiled_of(OPS[name]).program(random_case(name, rng), CHIP)
        except RuleViolation:
            continue
        assert_exact(program, warm=rng.random() < 0.3)
        unrolled += unrolled_steps(program) > 0
    assert unrolled > 15


def repeated(turns, columns=lambda turn: SIDE, slot=lambda turn: turn % 2):
    """Three cores each run one loop of vector work."""
    builder = Builder(CHIP)
    with builder.cores("vector", 3):
        buffer = builder.buffer("x", "ub", [16 * SIDE], "float32", slots=2)
        for turn in builder.loop(turns):
            tile = buffer.slot(slot(turn), [columns(turn)])
            builder.vector("exp", tile, tile)
    return builder.finish()


@pytest.mark.parametrize(
    "program",
    [
        repeated(plan.MOST_UNROLLED_STEPS + 100),
        repeated(1000, columns=lambda turn: turn + 1),
        repeated(10, slot=lambda turn: turn),
    ],
    ids=["too many steps", "too many costs", "a lock that does not exist"],
)
def test_a_loop_that_cannot_be_unrolled_is_stepped(program):
    assert unrolled_steps(program) == 0
    assert_exact(program)


def test_a_plan_drops_the_arithmetic_of_a_place_in_a_buffer():
    def arithmetic(short_cuts):
        steps, count = plan.plan_of(repeated(10), short_cuts)
        return [op for op in steps[:count, isa.OPCODE] if op in (isa.ADD, isa.MODULO)]

    assert arithmetic(short_cuts=False) == [isa.MODULO, isa.ADD]
    assert arithmetic(short_cuts=True) == [isa.MODULO]
    assert unrolled_steps(repeated(10)) > 10
