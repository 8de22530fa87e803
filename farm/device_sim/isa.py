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
RECALL = -2  # the same for int64 values, which are those that the value engine has recorded
APPLY = -3  # one of the vector functions on A and B. C is its code, followed by that of their dtype
DTYPE_BITS, DTYPE_MASK = 4, 15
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
# With DRAINS, a task waits for the core's earlier work, and then for the scheduler.
TASK = 26  # DRAINS, FOLLOWS: whether the end of another task releases it
BLOCK = 27  # unused, BLOCK_NUMBER
LOCK, UNLOCK = 28, 29  # PIPE, FLAG
# A latch opens once ARRIVALS arrivals have been counted. Both of its columns are scalar operands.
ARRIVE, AWAIT = 30, 31  # unused, LATCH, ARRIVALS (only to arrive)
END = 32
LATCH, ARRIVALS = 2, 3
OPEN = -1  # the count of a latch that has opened
SCOPE = DRAINS = 1
FLAG = FOLLOWS = PARTICIPANTS = BLOCK_NUMBER = 2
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
# source need not have been written. With PER_COLUMN, the cycles are for each column of its source.
# A LOAD or a STORE with that bit is timed as the copy that it is, and its routine moves the values.
STANDS_IN, MAY_BE_UNWRITTEN, PER_COLUMN, CYCLES_SHIFT, ROUTINE_SHIFT = 8, 16, 32, 8, 36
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
    *("and", "or", "xor", "shl", "shr", "mulhi", "quotient"),  # of integers alone
    *("rem", "fmax", "fmin", "atan2", "hypot", "copysign", "nextafter"),  # these are as in C
    *("erfc", "lgamma", "exp2", "expm1", "log2", "log10", "log1p"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh"),
)
(
    F_COPY, F_ABS, F_NEG, F_RELU, F_FLOOR, F_CEIL, F_TRUNC, F_RINT, F_ROUND, F_IOTA,
    F_EXP, F_LOG, F_SQRT, F_RSQRT, F_ERF, F_TANH, F_RECIPROCAL,
    F_ADD, F_SUB, F_MUL, F_MAX, F_MIN, F_EQ, F_NE, F_LT, F_LE, F_DIV, F_MOD, F_POW,
    F_SELECT,
    F_AND, F_OR, F_XOR, F_SHL, F_SHR, F_MULHI, F_QUOTIENT,
    F_REM, F_FMAX, F_FMIN, F_ATAN2, F_HYPOT, F_COPYSIGN, F_NEXTAFTER,
    F_ERFC, F_LGAMMA, F_EXP2, F_EXPM1, F_LOG2, F_LOG10, F_LOG1P,
    F_SIN, F_COS, F_TAN, F_ASIN, F_ACOS, F_ATAN, F_SINH, F_COSH, F_ASINH, F_ACOSH, F_ATANH,
) = range(len(VECTOR_FUNCTIONS))  # fmt: skip
# The builder has a method for each of these. From F_UNPACK on, operands differ in their columns.
FUNCTION_NAMES = (*VECTOR_FUNCTIONS, "narrow", "unpack", "pick", "largest", "smallest")
F_NARROW, F_UNPACK, F_PICK, F_LARGEST, F_SMALLEST = range(F_ATANH + 1, len(FUNCTION_NAMES))
# Only a routine has these steps. `record` notes an integer for RECALL, and `pause` calls the host.
# `align` waits until the cube's other vector core has counted as many ALIGNMENTS as this one.
# values/pointers.py describes the rest. A `gather` is a `load` that records its misses in the
# scalar unit's cache. Any other atomic is F_ATOMIC plus the code of its function.
STEP_NAMES = ("record", "pause", "align", "load", "gather", "store", "exchange", "compare_exchange")
(
    F_RECORD, F_PAUSE, F_ALIGN, F_LOAD, F_GATHER, F_STORE, F_EXCHANGE, F_COMPARE_EXCHANGE, F_ATOMIC,
) = range(F_SMALLEST + 1, F_SMALLEST + len(STEP_NAMES) + 2)  # fmt: skip
ROUNDINGS = ("round", "floor", "ceil", "trunc", "odd")  # those of F_NARROW
R_ROUND, R_FLOOR, R_CEIL, R_TRUNC, R_ODD = range(len(ROUNDINGS))
MOST_SORTED = 8192  # elements in a row of F_LARGEST or F_SMALLEST
SORTED_RUN, MERGED_RUNS = 32, 4  # the vector unit sorts runs of 32, and merges four at a time

# Why an engine stopped.
FINISHED, OUT_OF_BOUNDS, DEADLOCK, SIGNAL_OVERFLOW, SHAPE_MISMATCH = range(5)
STRAY_STORE, RACE = range(5, 7)
PAUSED, OUT_OF_STEPS, RECORD_FULL, OVERRUN = range(7, 11)  # after these it can go on

# A Program that is steered by values has these registers, counted from the first of them.
STEERING_REGISTERS = 5
RECORD_ADDRESS, RECORD_LENGTH, RECORD_CURSOR, CURRENT_BLOCK, ALIGNMENTS = range(STEERING_REGISTERS)
