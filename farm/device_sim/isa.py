"""The encoding of a Program, shared by the builder and the compiled engines.

An instruction is a row of integers: the opcode, then its operands. A scalar operand is
`2 * constant` or `2 * register + 1`. A tensor operand is the number of a row in the table of views.
"""

INSTRUCTION_WIDTH = 6
OPCODE = 0

# Scalar instructions steer loops and addresses. They set the register RESULT from A, B and C,
# which are scalar operands. Each group of opcodes is followed by the names of its columns.
(MOVE, ADD, SUBTRACT, MULTIPLY, MULTIPLY_ADD, DIVIDE, MODULO, MINIMUM, LESS, EQUAL) = range(10)
LOOKUP = -1  # reads element B of the table of C int32 values that lies at host address A
ROTATE = 10  # counts RESULT up, and back to 0 when it reaches A
LOOP = 11  # starts RESULT at A, and goes to LOOP_JUMP if that is not below B
REPEAT = 12  # adds A to RESULT, and goes to LOOP_JUMP if that is still below B
SKIP_UNLESS = 13  # goes to SKIP_JUMP if A is 0
RESULT, A, B, C = range(1, 5)
SKIP_JUMP, LOOP_JUMP = 3, 4

# These instructions do work. DESTINATION, the sources and ROW_INDICES are views, or NO_VIEW.
FIRST_DEVICE_OPCODE = LOAD = 14  # PIPE, DESTINATION, SOURCE, ROW_INDICES
STORE = 15  # PIPE, DESTINATION, SOURCE, ROW_INDICES, MODE
TRANSFER = 16  # PIPE, DESTINATION, SOURCE, NO_VIEW, MODE: a copy between two buffers
MMAD = 17  # unused, DESTINATION, SOURCE (left), SECOND_SOURCE (right), ACCUMULATE
VECTOR = 18  # FUNCTION, DESTINATION, SOURCE, SECOND_SOURCE, THIRD_SOURCE
LAST_WORK_OPCODE = REDUCE = 19  # FUNCTION, DESTINATION, SOURCE, AXIS, BY_REPEATS
PIPE = FUNCTION = 1
DESTINATION, SOURCE, SECOND_SOURCE, THIRD_SOURCE = range(2, 6)
MOST_OPERANDS = INSTRUCTION_WIDTH - DESTINATION
ROW_INDICES = AXIS = 4
MODE = ACCUMULATE = BY_REPEATS = 5

# These put work in order. A lock's number stands in the column FLAG.
SET_FLAG, WAIT_FLAG = 20, 21  # PIPE, FLAG
DRAIN = 22  # PIPE, which may be ALL_PIPES
SIGNAL = 23  # PIPE, FLAG, TARGET_KIND, TARGET_CORE
WAIT_SIGNAL = 24  # PIPE, FLAG
BARRIER = 25  # SCOPE (a kind of core, or BOTH_KINDS), PARTICIPANTS
TASK = 26  # DRAINS: whether it waits for the core's earlier work, and then for the scheduler
BLOCK = 27  # unused, BLOCK_NUMBER
LOCK, UNLOCK = 28, 29  # PIPE, FLAG
# A latch opens once ARRIVALS arrivals have been counted. Both of its columns are scalar operands.
ARRIVE, AWAIT = 30, 31  # unused, LATCH, ARRIVALS (only to arrive)
END = 32
LATCH, ARRIVALS = 2, 3
OPEN = -1  # the count of a latch that has opened
SCOPE = DRAINS = 1
FLAG = PARTICIPANTS = BLOCK_NUMBER = 2
TARGET_KIND, TARGET_CORE = 3, 4

CORE_REGISTER, KIND_REGISTER = 0, 1
KINDS = ("cube", "vector")
CUBE_KIND, VECTOR_KIND, BOTH_KINDS = range(3)

PIPES = ("scalar", "mte2", "mte1", "mac", "fixpipe", "vec", "mte3")
SCALAR, MTE2, MTE1, MAC, FIXPIPE, VEC, MTE3, ALL_PIPES = range(8)
PIPE_COUNT = len(PIPES)
FLAG_IDS = 16  # for each pair of pipes
SIGNAL_IDS = 64
SIGNAL_DEPTH = 16  # sets of one cross-core flag that may be outstanding

MEMORIES = ("ub", "l1", "l0a", "l0b", "l0c", "gm")
UB, L1, L0A, L0B, L0C, GM, FLOAT_IMMEDIATE, INDEX_IMMEDIATE = range(8)
BUFFER_COUNT = 5

# Columns of a view. OWNER and those after it are scalar operands; offsets and strides count
# elements. Lower ranks are padded on the left.
RANK = 4
MEMORY, DTYPE, ELEMENT_BYTES, TENSOR, BASE, OWNER, LOCK_ID, OFFSET, EXTENTS = range(9)
STRIDES = EXTENTS + RANK
VIEW_WIDTH = STRIDES + RANK
NO_VIEW = -1
NO_LOCK = 0
OWN_CORE = -1

# The bits of a copy's MODE. If SCALED is set, those from SCALE_SHIFT up hold a float32 factor.
ATOMIC, RELU, SCALED, SCALE_SHIFT = 1, 2, 4, 8
# A TRANSFER with the bit STANDS_IN copies nothing. It holds its pipe for the cycles in its MODE,
# counts as an access to its views, and runs a routine: see routines.py. With MAY_BE_UNWRITTEN, its
# source need not have been written.
STANDS_IN, MAY_BE_UNWRITTEN, CYCLES_SHIFT, ROUTINE_SHIFT = 8, 16, 8, 36
MOST_CYCLES = (1 << ROUTINE_SHIFT - CYCLES_SHIFT) - 1

# The geometry that the cube and the copy engines are built around.
BLOCK_BYTES = 32
FRACTAL_ROWS = 16
ADDRESS_ALIGNMENT_BYTES = {"ub": 32, "l1": 32, "l0a": 512, "l0b": 512, "l0c": 64}

VECTOR_FUNCTIONS = (
    *("copy", "abs", "neg", "relu", "floor", "ceil", "trunc", "rint", "round", "iota"),
    *("exp", "log", "sqrt", "rsqrt", "erf", "tanh", "reciprocal"),
    *("add", "sub", "mul", "max", "min", "eq", "ne", "lt", "le", "div", "mod", "pow"),
    "select",
)
(
    F_COPY, F_ABS, F_NEG, F_RELU, F_FLOOR, F_CEIL, F_TRUNC, F_RINT, F_ROUND, F_IOTA,
    F_EXP, F_LOG, F_SQRT, F_RSQRT, F_ERF, F_TANH, F_RECIPROCAL,
    F_ADD, F_SUB, F_MUL, F_MAX, F_MIN, F_EQ, F_NE, F_LT, F_LE, F_DIV, F_MOD, F_POW,
    F_SELECT,
) = range(len(VECTOR_FUNCTIONS))  # fmt: skip
# The builder has a method for each of these. From F_UNPACK on, operands differ in their columns.
FUNCTION_NAMES = (*VECTOR_FUNCTIONS, "narrow", "unpack", "pick", "largest", "smallest")
F_NARROW, F_UNPACK, F_PICK, F_LARGEST, F_SMALLEST = range(F_SELECT + 1, len(FUNCTION_NAMES))
ROUNDINGS = ("round", "floor", "ceil", "trunc", "odd")  # those of F_NARROW
R_ROUND, R_FLOOR, R_CEIL, R_TRUNC, R_ODD = range(len(ROUNDINGS))
MOST_SORTED = 8192  # elements in a row of F_LARGEST or F_SMALLEST
SORTED_RUN, MERGED_RUNS = 32, 4  # the vector unit sorts runs of 32, and merges four at a time

# Why an engine stopped.
FINISHED, OUT_OF_BOUNDS, DEADLOCK, SIGNAL_OVERFLOW, SHAPE_MISMATCH = range(5)
