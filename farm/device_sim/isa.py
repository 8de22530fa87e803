"""The encoding of a Program, shared by the builder and the compiled engines.

An instruction is a row of integers: opcode, then operands. A scalar operand is `2 * constant` or
`2 * register + 1`. A tensor operand is the number of a row in the table of views.
"""

INSTRUCTION_WIDTH = 6

# Scalar opcodes, as (opcode, result register, operands...). They steer loops and addresses.
(MOVE, ADD, SUBTRACT, MULTIPLY, MULTIPLY_ADD, DIVIDE, MODULO, MINIMUM, LESS, EQUAL) = range(10)
ROTATE = 10  # register, slots
LOOP = 11  # register, start, stop, address after the loop
REPEAT = 12  # register, step, stop, address of the body
SKIP_UNLESS = 13  # -, condition, address

# Device opcodes.
FIRST_DEVICE_OPCODE = LOAD = 14  # pipe, destination, source, row index view or NO_VIEW
STORE = 15  # pipe, destination, source, row index view or NO_VIEW, mode
TRANSFER = 16  # pipe, destination, source, NO_VIEW, mode: between buffers
MMAD = 17  # -, accumulator, left, right, accumulate
VECTOR = 18  # function, destination, up to three sources
REDUCE = 19  # function, destination, source, axis
SET_FLAG = 20  # pipe, flag
WAIT_FLAG = 21  # pipe, flag
DRAIN = 22  # pipe or ALL_PIPES
SIGNAL = 23  # pipe, flag, kind of the target core, its index
WAIT_SIGNAL = 24  # pipe, flag
BARRIER = 25  # scope, cores that take part
TASK = 26  # whether it waits for the core's earlier work
BLOCK = 27  # -, its number in the launch
LOCK = 28  # pipe, lock
UNLOCK = 29  # pipe, lock
END = 30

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

# Bits of a copy's mode. Those from SCALE_SHIFT up hold a float32 factor, if SCALED.
ATOMIC, RELU, SCALED, SCALE_SHIFT = 1, 2, 4, 8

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

# Why an engine stopped.
FINISHED, OUT_OF_BOUNDS, DEADLOCK, SIGNAL_OVERFLOW, SHAPE_MISMATCH = range(5)
