"""A Program as the timing engine runs it: decoded once, and without what cannot affect time.

A plan has a row for each instruction that is kept, which is called a step. A step starts with the
instruction's own columns. Every short cut here is exact, and a plan can be made without them.
"""

import numpy as np

from farm.device_sim import isa, stepper
from farm.device_sim.compiled import entry_point, inlined
from farm.device_sim.program import Program
from farm.device_sim.stepper import Pointer, row_of

MOST_WATCHED = 6  # a cost that depends on more registers than this is worked out every time
NEVER_REUSED = -1

MOST_UNROLLED_STEPS = 16_000  # the room that follows a plan, which unrolling.py fills
ENTER_LOOP = isa.END + 1  # the opcode of a step that stands before each loop

# The further columns of a step. ADDRESS is its place in the Program, and the rest describe work.
# FIRST_ELEMENT is a scalar operand: where a copy starts in global memory.
ADDRESS, PIPE, OPERAND_COUNT, FIRST_ELEMENT = range(
    isa.INSTRUCTION_WIDTH, isa.INSTRUCTION_WIDTH + 4
)
# To settle a step is to fill in the number of its cost, and a lock for each operand. That is done
# each time it runs, unless IS_SETTLED says that they cannot change.
IS_SETTLED, COST, LOCKS = range(FIRST_ELEMENT + 1, FIRST_ELEMENT + 4)
SETTLED_WIDTH = LOCK_REGISTERS = LOCKS + isa.MOST_OPERANDS
LOCK_ADDENDS = LOCK_REGISTERS + isa.MOST_OPERANDS  # an operand's lock is a register plus a number
WATCHED_COUNT = LOCK_ADDENDS + isa.MOST_OPERANDS
WATCHED = WATCHED_COUNT + 1  # the registers on which its cost depends
STEP_WIDTH = WATCHED + MOST_WATCHED

# The columns of the notes that planning keeps on each instruction, and on each register.
_IS_JUMPED_TO, _IS_KEPT, _STEP = range(3)
_LAST_WRITE, _IS_NEEDED = range(2)


def plan_of(program: Program, short_cuts: bool) -> tuple[np.ndarray, int]:
    """A table that starts with the plan, and the number of steps in that."""
    decoded = np.zeros((len(program.code), STEP_WIDTH), np.int64)
    decoded[:, : isa.INSTRUCTION_WIDTH] = program.code
    notes = np.zeros((len(decoded), 3), np.int64)
    registers = np.zeros((program.zero_register + 1, 2), np.int64)
    steps = np.empty((2 * len(decoded) + MOST_UNROLLED_STEPS, STEP_WIDTH), np.int64)
    count = make_plan(decoded, program.views, notes, registers, short_cuts, steps)
    return steps, count


@entry_point
def make_plan(
    steps: np.ndarray, views: np.ndarray, notes: np.ndarray, registers: np.ndarray,
    short_cuts: bool, into: np.ndarray,
) -> int:  # fmt: skip
    """Decode a copy of the code, write its plan `into` a table, and count the plan's steps."""
    for address in range(len(steps)):
        step = row_of(steps, address)
        column = _jump_column(step)
        if column:
            row_of(notes, step[column])[_IS_JUMPED_TO] = True
    straight_from = 0  # no jump lands between this instruction and the current one
    for address in range(len(steps)):
        step = row_of(steps, address)
        step[ADDRESS] = address
        row_of(notes, address)[_IS_KEPT] = not short_cuts
        if row_of(notes, address)[_IS_JUMPED_TO] or not short_cuts:
            straight_from = address
        if step[isa.OPCODE] < isa.SKIP_UNLESS:
            row_of(registers, step[isa.RESULT])[_LAST_WRITE] = address
        elif does_work(step):
            step[PIPE], step[OPERAND_COUNT] = stepper.pipe_of(step), stepper.operand_count(step)
            if step[isa.OPCODE] <= isa.STORE:
                step[FIRST_ELEMENT] = row_of(views, remote_view(step))[isa.OFFSET]
            _decode_locks(step, steps, views, registers, straight_from)
            step[WATCHED_COUNT] = _watch_registers(step, views) if short_cuts else NEVER_REUSED
    _keep_needed(steps, views, notes, registers)
    return _write_kept(steps, notes, short_cuts, into)


@inlined
def does_work(step: Pointer) -> bool:
    return isa.FIRST_DEVICE_OPCODE <= step[isa.OPCODE] <= isa.LAST_WORK_OPCODE


@inlined
def remote_view(step: Pointer) -> int:
    """The operand of a load or a store that lies in global memory."""
    return step[isa.DESTINATION if step[isa.OPCODE] == isa.STORE else isa.SOURCE]


@inlined
def scalar_columns(step: Pointer) -> range:
    """The columns of a step that hold scalar operands."""
    opcode, first, last = step[isa.OPCODE], isa.A, isa.C
    if opcode < isa.FIRST_DEVICE_OPCODE:
        last = _jump_column(step) - 1 if opcode >= isa.LOOP else isa.C
    elif opcode == isa.BLOCK:
        first = last = isa.BLOCK_NUMBER
    elif isa.ARRIVE <= opcode <= isa.AWAIT:
        first, last = isa.LATCH, isa.ARRIVALS
    elif opcode == isa.SIGNAL:
        first = last = isa.TARGET_CORE
    else:
        first = last = FIRST_ELEMENT
    return range(first, last + 1)


@inlined
def _jump_column(step: Pointer) -> int:
    """The column that says where an instruction may jump to, or 0 if it never does."""
    if step[isa.OPCODE] == isa.SKIP_UNLESS:
        return isa.SKIP_JUMP
    return isa.LOOP_JUMP if isa.LOOP <= step[isa.OPCODE] <= isa.REPEAT else 0


@inlined
def _decode_locks(
    step: Pointer, steps: np.ndarray, views: np.ndarray, registers: np.ndarray, straight_from: int
) -> None:
    """A slot's lock is mostly a rotor plus a number. The step takes over that addition."""
    for operand in range(step[OPERAND_COUNT]):
        lock = row_of(views, step[isa.DESTINATION + operand])[isa.LOCK_ID]
        register, addend = len(registers) - 1, lock >> 1  # the last register is always zero
        if lock & 1:
            register, addend = lock >> 1, 0
            written_at = row_of(registers, register)[_LAST_WRITE]
            writer = row_of(steps, written_at)
            a, b = writer[isa.A], writer[isa.B]
            adds_number = writer[isa.OPCODE] == isa.ADD and a & 1 == 1 and b & 1 == 0
            is_fresh = adds_number and row_of(registers, a >> 1)[_LAST_WRITE] < written_at
            if is_fresh and written_at >= straight_from:
                register, addend = a >> 1, b >> 1
        step[LOCK_REGISTERS + operand], step[LOCK_ADDENDS + operand] = register, addend


@inlined
def _cost_columns(step: Pointer, views: np.ndarray, operand: int) -> range:
    """The columns of an operand's view on which a step's cost may depend.

    These are its extents and strides. Its offset matters only if it is one of a vector
    instruction's several sources, which may share UB's banks.
    """
    sources_in_ub = 0
    for source in range(1, step[OPERAND_COUNT]):
        sources_in_ub += row_of(views, step[isa.DESTINATION + source])[isa.MEMORY] == isa.UB
    may_collide = step[isa.OPCODE] == isa.VECTOR and operand > 0 and sources_in_ub > 1
    return range(isa.OFFSET if may_collide else isa.EXTENTS, isa.VIEW_WIDTH)


@inlined
def _watch_registers(step: Pointer, views: np.ndarray) -> int:
    """List the registers on which a step's cost depends, and count them."""
    count = 0
    for operand in range(step[OPERAND_COUNT]):
        view = row_of(views, step[isa.DESTINATION + operand])
        for column in _cost_columns(step, views, operand):
            register, place = view[column] >> 1, 0
            while place < count and step[WATCHED + place] != register:
                place += 1
            if view[column] & 1 and place == count:
                if count == MOST_WATCHED:
                    return NEVER_REUSED
                step[WATCHED + place] = register
                count += 1
    return count


@inlined
def _need_operands(step: Pointer, views: np.ndarray, registers: np.ndarray) -> None:
    """Note the registers that a step reads."""
    for column in scalar_columns(step):
        if step[column] & 1:
            row_of(registers, step[column] >> 1)[_IS_NEEDED] = True
    if step[isa.OPCODE] == isa.REPEAT:
        row_of(registers, step[isa.RESULT])[_IS_NEEDED] = True
    for operand in range(step[OPERAND_COUNT]):
        row_of(registers, step[LOCK_REGISTERS + operand])[_IS_NEEDED] = True
        view = row_of(views, step[isa.DESTINATION + operand])
        for column in _cost_columns(step, views, operand):
            if view[column] & 1:
                row_of(registers, view[column] >> 1)[_IS_NEEDED] = True


@inlined
def _keep_needed(
    steps: np.ndarray, views: np.ndarray, notes: np.ndarray, registers: np.ndarray
) -> None:
    """Keep jumps and device instructions, and the arithmetic that leads to what they read."""
    found_more = True
    while found_more:
        found_more = False
        for address in range(len(steps) - 1, -1, -1):
            step, note = row_of(steps, address), row_of(notes, address)
            is_arithmetic = step[isa.OPCODE] < isa.LOOP
            is_idle = is_arithmetic and row_of(registers, step[isa.RESULT])[_IS_NEEDED] == 0
            if not (is_idle or note[_IS_KEPT]):
                note[_IS_KEPT] = found_more = True
                _need_operands(step, views, registers)


@inlined
def _write_kept(steps: np.ndarray, notes: np.ndarray, enters_loops: bool, into: np.ndarray) -> int:
    """Write the kept steps out, and count them. A jump to a dropped one goes to the next."""
    count = 0
    for address in range(len(steps)):
        note, step = row_of(notes, address), row_of(steps, address)
        note[_STEP] = count
        if enters_loops and step[isa.OPCODE] == isa.LOOP:
            for column in range(STEP_WIDTH):
                into[count, column] = 0
            into[count, isa.OPCODE], into[count, ADDRESS] = ENTER_LOOP, address
            count += 1
        for column in range(STEP_WIDTH):
            into[count, column] = step[column]
        count += note[_IS_KEPT]
    for number in range(count):
        step = row_of(into, number)
        column = _jump_column(step)
        if column:
            step[column] = row_of(notes, step[column])[_STEP]
    return count
