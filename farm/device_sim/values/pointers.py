"""Loads, stores and atomics through pointers, which may lead anywhere.

Such an access names four operands: the tile, a strided view of global memory, a further offset for
each lane, and a mask. It checks its own bounds, as a board lets a load run past a tensor's end.

A tensor's record has the addresses of these arrays, of which all but the first may be missing:

- `windows`: the parts that may be written, as rows of `in_place.Window`.
- `writers`: who has written each 2**writer_shift bytes.
- `originals` and `kept_pages`: each page as it was before its first write, and a flag for that.
"""

import numpy as np

from farm.device_sim import dtypes, integers, isa
from farm.device_sim.compiled import Record, compiled, inlined, record
from farm.device_sim.regions import row_start
from farm.device_sim.stepper import at
from farm.device_sim.values import elements, lanes
from farm.device_sim.values.arithmetic import combine_floats
from farm.device_sim.values.poison import PAGE_BYTES

NOBODY = 0  # in a tensor's `writers`, which otherwise hold a block's number plus one
BY_ATOMICS = 0x8000  # is added if no plain store has written there
WRITTEN_BACK = 0x4000  # is added if a store has only covered it with a lane that was masked
WRITERS = 0x3FFF  # so many blocks can be told apart. It is no multiple of a power of two
_INTEGER_FILL = (1 << 31) - 1  # a larger one could keep a loop going for hours
_LARGEST_HALF = dtypes.DTYPES["float16"].largest
EVERY_LOAD = -1

# An access that deserves a word: its instruction plus one, and where it led.
FINDING = record(instruction="i8", tensor="i8", byte="i8", block="i8", other_block="i8")
# From OVERRUNS on, each instruction has a finding of its own.
FAULT, EQUAL_WRITES, UNEQUAL_WRITES, WRITE_BACKS, OVERRUNS = range(5)
WATCH = record(
    steps_left="i8",  # until the engine pauses
    core="i8",  # the one that goes on first
    next_block="i8",
    flops="i8",
    tolerates_races="i8",
    pauses_at_overrun="i8",
    filled_load="i8",  # the instruction whose lanes past the end get `fill`; the others' get 0
    fill="f4",
    line_bytes="i8",  # of the scalar unit's cache
    # The rest describe the access that is under way.
    instruction="i8",
    tensor="i8",
    block="i8",
    cache="i8",  # the address of the core's tags, and their number
    cache_lines="i8",
    misses="i8",
)


@inlined
def _note(finding: Record, watch: Record, tensor: int, byte: int, other_block: int) -> None:
    if finding.instruction == 0:
        finding.instruction, finding.tensor = watch.instruction + 1, tensor
        finding.byte, finding.block, finding.other_block = byte, watch.block, other_block


@inlined
def _holder(tensors: np.ndarray, number: int, address: int) -> int:
    """The tensor that an access names or, if that stands for any memory, the one it leads into."""
    if tensors[number].host == 0:
        for other in range(len(tensors)):
            tensor = tensors[other]
            if (
                tensor.is_pointed_to
                and tensor.host
                and 0 <= address - tensor.host < tensor.size_bytes
            ):
                return other
    return number


@inlined
def _is_writable(tensor: Record, byte: int, size_bytes: int) -> bool:
    for number in range(tensor.window_count):
        window = at(tensor.windows + 32 * number, np.int64)
        start, stop, pitch, run = window[0], window[1], window[2], window[3]
        is_inside = start <= byte <= stop - size_bytes
        if is_inside and (pitch == 0 or (byte - start) % pitch + size_bytes <= run):
            return True
    return False


@inlined
def _keep_originals(tensor: Record, byte: int, size_bytes: int) -> None:
    if tensor.originals:
        for page in range(byte // PAGE_BYTES, (byte + size_bytes - 1) // PAGE_BYTES + 1):
            if at(tensor.kept_pages, np.uint8)[page] == 0:
                at(tensor.kept_pages, np.uint8)[page], start = 1, page * PAGE_BYTES
                page_bytes = min(PAGE_BYTES, tensor.size_bytes - start)
                lanes.move_bytes(tensor.originals + start, tensor.host + start, page_bytes)


@inlined
def _claim_row(tensor: Record, byte: int, size_bytes: int, writer: int) -> bool:
    """Mark a row as this block's, unless another block has written a part of it."""
    if tensor.writers == 0:
        return True
    first, count = byte >> tensor.writer_shift, size_bytes >> tensor.writer_shift
    writers, is_taken = at(tensor.writers + 2 * first, np.uint16), False
    for i in range(count):
        is_taken |= (writers[i] != NOBODY) & (writers[i] != writer)
    for i in range(0 if is_taken else count):
        writers[i] = writer
    return not is_taken


@inlined
def _bits(address: int, size_bytes: int) -> int:
    if size_bytes == 4:
        return at(address, np.int32)[0]
    if size_bytes == 2:
        return at(address, np.int16)[0]
    return at(address, np.int8)[0] if size_bytes == 1 else at(address, np.int64)[0]


@inlined
def _set_bits(address: int, size_bytes: int, bits: int) -> None:
    if size_bytes == 4:
        at(address, np.int32)[0] = bits
    elif size_bytes == 2:
        at(address, np.int16)[0] = bits
    elif size_bytes == 1:
        at(address, np.int8)[0] = bits
    else:
        at(address, np.int64)[0] = bits


@compiled
def _combine_atomically(function: int, far: int, near: int, dtype: int, scratch: int) -> None:
    if elements.is_float(dtype):
        old, given = elements.read_float(far, dtype), elements.read_float(near, dtype)
        at(scratch, np.float32)[0] = combine_floats(function, old, given)
        elements.write_floats(far, 0, scratch, 1, dtype)
    else:
        a, b = elements.read_integer(far, dtype), elements.read_integer(near, dtype)
        elements.write_integer(far, integers.combine_as(function, a, b, 0, dtype), dtype)


@inlined
def _fill(watch: Record, near: int, dtype: int, size: int, scratch: int) -> None:
    is_filled = watch.filled_load == EVERY_LOAD or watch.filled_load == watch.instruction
    fill = watch.fill if is_filled else np.float32(0)
    if elements.is_float(dtype):
        largest = np.float32(_LARGEST_HALF if dtype == dtypes.FLOAT16 else np.inf)
        at(scratch, np.float32)[0] = largest * np.sign(fill) if abs(fill) > largest else fill
        elements.write_floats(near, 0, scratch, 1, dtype)
    else:
        most = _INTEGER_FILL if size >= 4 else (1 << 8 * size - 1) - 1
        elements.write_integer(near, most if fill > 0 else -most if fill < 0 else 0, dtype)


@inlined
def _count_miss(watch: Record, number: int, byte: int) -> None:
    line = byte // watch.line_bytes
    tags, place, tag = at(watch.cache, np.int64), (line + 17 * number) % watch.cache_lines, line + 1
    watch.misses += tags[place] != tag << 16 | number
    tags[place] = tag << 16 | number


@inlined
def _check_writer(
    watch: Record, findings: np.ndarray, tensor: Record, number: int, byte: int, is_atomic: bool,
    is_equal: bool,
) -> int:  # fmt: skip
    """Atomics race only with plain stores."""
    writer = at(tensor.writers + 2 * (byte >> tensor.writer_shift), np.uint16)
    mark, own = np.int64(writer[0]), watch.block % WRITERS + 1
    other = mark & WRITERS
    if mark & WRITTEN_BACK and other != own:
        _note(findings[WRITE_BACKS], watch, number, byte, other - 1)
    if other == NOBODY or mark & WRITTEN_BACK or (other == own and not is_atomic):
        writer[0] = own + BY_ATOMICS * is_atomic
    elif other != own and not (is_atomic and mark & BY_ATOMICS):
        _note(
            findings[EQUAL_WRITES if is_equal else UNEQUAL_WRITES], watch, number, byte, other - 1
        )
        if not (is_equal or watch.tolerates_races):
            return isa.RACE
    return isa.FINISHED


@inlined
def _write_back(watch: Record, findings: np.ndarray, tensor: Record, byte: int) -> None:
    """A board reads the masked lanes of a window, and writes them again with the others."""
    if 0 <= byte < tensor.size_bytes:
        writer = at(tensor.writers + 2 * (byte >> tensor.writer_shift), np.uint16)
        mark, own = np.int64(writer[0]), watch.block % WRITERS + 1
        if mark == NOBODY:
            writer[0] = own + WRITTEN_BACK
        elif mark & WRITERS != own and not mark & WRITTEN_BACK:
            _note(findings[WRITE_BACKS], watch, watch.tensor, byte, (mark & WRITERS) - 1)


@inlined
def _lane(
    function: int, tile: Record, near: int, far: int, expected: int, tensors: np.ndarray,
    watch: Record, findings: np.ndarray, scratch: int,
) -> int:  # fmt: skip
    number = _holder(tensors, watch.tensor, far)
    tensor, size, dtype = tensors[number], tile.element_bytes, tile.element_type
    byte = far - tensor.host
    if function <= isa.F_GATHER:
        if tensor.host and 0 <= byte <= tensor.size_bytes - size:
            bits = _bits(far, size)
            _set_bits(near, size, np.int64(bits != 0) if dtype == dtypes.BOOL else bits)
            if function == isa.F_GATHER:
                _count_miss(watch, number, byte)
            return isa.FINISHED
        if watch.pauses_at_overrun:
            return isa.OVERRUN
        _note(findings[OVERRUNS + watch.instruction], watch, number, byte, 0)
        _fill(watch, near, dtype, size, scratch)
        return isa.FINISHED
    if not _is_writable(tensor, byte, size):
        _note(findings[FAULT], watch, number, byte, 0)
        return isa.STRAY_STORE
    old, new = _bits(far, size), _bits(near, size)
    _keep_originals(tensor, byte, size)
    if tensor.writers:
        is_atomic = function != isa.F_STORE
        is_equal = old == new and not is_atomic
        fault = _check_writer(watch, findings, tensor, number, byte, is_atomic, is_equal)
        if fault != isa.FINISHED:
            return fault
    if function >= isa.F_ATOMIC:
        _combine_atomically(function - isa.F_ATOMIC, far, near, dtype, scratch)
    elif function != isa.F_COMPARE_EXCHANGE or old == _bits(expected, size):
        _set_bits(far, size, new)
    if function != isa.F_STORE:
        _set_bits(near, size, old)
    return isa.FINISHED


@compiled
def access_tile(
    function: int, operands: np.ndarray, tensors: np.ndarray, watch: Record, findings: np.ndarray,
    scratch: int,
) -> int:  # fmt: skip
    """An atomic leaves the old elements in the tile. To compare and exchange, the fourth operand
    holds what is expected, and there is no mask."""
    tile, remote, offsets, fourth = operands[0], operands[1], operands[2], operands[3]
    tensor, size, row_bytes = tensors[watch.tensor], tile.element_bytes, 0
    has_offsets = offsets.memory != isa.INDEX_IMMEDIATE
    has_mask = fourth.memory != isa.INDEX_IMMEDIATE and function != isa.F_COMPARE_EXCHANGE
    is_dense = tile.column_stride == remote.column_stride == size and tensor.host != 0
    if is_dense and not (has_offsets or has_mask) and tile.element_type != dtypes.BOOL:
        row_bytes = tile.columns * size
    for i in range(tile.outer):
        for j in range(tile.middle):
            for k in range(tile.rows):
                near, far = row_start(tile, i, j, k), row_start(remote, i, j, k)
                byte = far - tensor.host
                if row_bytes and function == isa.F_LOAD:
                    if 0 <= byte <= tensor.size_bytes - row_bytes:
                        lanes.move_bytes(near, far, row_bytes)
                        continue
                elif (
                    row_bytes
                    and function == isa.F_STORE
                    and _is_writable(tensor, byte, row_bytes)
                    and _claim_row(tensor, byte, row_bytes, watch.block % WRITERS + 1)
                ):
                    _keep_originals(tensor, byte, row_bytes)
                    lanes.move_bytes(far, near, row_bytes)
                    continue
                offsets_row, fourth_row = row_start(offsets, i, j, k), row_start(fourth, i, j, k)
                for column in range(tile.columns):
                    flag = fourth_row + column * fourth.column_stride
                    address = far + column * remote.column_stride
                    if has_mask and at(flag, np.uint8)[0] == 0:
                        if function == isa.F_STORE and tensor.writers and not has_offsets:
                            _write_back(watch, findings, tensor, address - tensor.host)
                        continue
                    if has_offsets:
                        place = offsets_row + column * offsets.column_stride
                        address += elements.read_integer(place, offsets.element_type) * size
                    fault = _lane(
                        function, tile, near + column * tile.column_stride, address, flag, tensors,
                        watch, findings, scratch,
                    )  # fmt: skip
                    if fault != isa.FINISHED:
                        return fault
    return isa.FINISHED
