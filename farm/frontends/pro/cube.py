"""Matrix products, their bias, and the hardware flag that `phase=` orders L0C with."""

from dataclasses import dataclass, field
from functools import partial

from farm.device_sim import Builder, View, isa
from farm.device_sim.scalars import round_up
from farm.device_sim.source_lines import Line
from farm.frontends.pro.tiles import Shape, Tile, expect
from farm.frontends.pro.trace import PHASE_LOCKS, Core, current
from farm.frontends.pro.vocabulary import AccPhase, STPhase
from farm.frontends.tracing.faults import fault, place, unsupported
from farm.frontends.tracing.source import user_line

_SUMS = {"float32": "float32", "float16": "float32", "bfloat16": "float32", "int8": "int32"}
_OVERWRITE = partial(Builder.mmad, accumulate=0)
_ACCUMULATE = partial(Builder.mmad, accumulate=1)
_BIAS_PIPE = "mte1"


@dataclass
class _Phase:
    """The flag of one accumulator: a Final product raises it, and a Final read lowers it."""

    lock: int
    last: Line | None = None  # the last product or Final read that changed the flag
    finished: set[Shape] = field(default_factory=set)  # origins of Final products not yet read
    is_readable: bool = False
    released: set[Shape] = field(default_factory=set)  # origins of Final reads since that product


def _phase(core: Core, acc: Tile) -> _Phase:
    address = acc.storage.address
    if address not in core.phases:
        core.phases[address] = _Phase(PHASE_LOCKS[len(core.phases) % len(PHASE_LOCKS)])
    return core.phases[address]


def _product_lock(core: Core, acc: Tile, phase: AccPhase) -> int:
    flag = _phase(core, acc)
    if acc.origin in flag.finished:
        raise fault(
            f"a wait that never ends: {acc} still holds the Final product of {place(flag.last)}, "
            "which no read with phase=pl.STPhase.Final has released"
        )
    flag.last, flag.is_readable, flag.released = user_line(), phase is AccPhase.Final, set()
    if phase is AccPhase.Final:
        flag.finished.add(acc.origin)
    return flag.lock


def reading_lock(core: Core, acc: Tile, start: Shape, phase: STPhase | None) -> int | None:
    """The lock that replaces the accumulator's own for a read with `phase`."""
    if phase is None or phase is STPhase.Unspecified:
        return None
    flag, origin = _phase(core, acc), (acc.origin[0] + start[0], acc.origin[1] + start[1])
    if not flag.is_readable or origin in flag.released:
        since = f" at or after {place(flag.last)}" if flag.last else ""
        raise fault(
            f"a wait that never ends: no product into {acc}{since} has phase=pl.AccPhase.Final"
        )
    if phase is STPhase.Final:
        flag.last = user_line()
        flag.finished.clear()
        flag.released.add(origin)
    return flag.lock


def before_reading(core: Core, acc: Tile) -> None:
    """The cube packs strips by the valid rows. Without `compact` the fixpipe expects all rows."""
    if (line := core.narrowed.get(acc.storage)) and acc.valid_shape[1] > isa.FRACTAL_ROWS:
        message = (
            f"{acc} had fewer valid rows in the product at {place(line)}, so a board reads it with "
            "the wrong stride: give its TileType, and the Left tile's, compact=1"
        )
        if not core.trace.call.tolerates_hazards:
            raise fault(message)
        core.trace.warn(message)


def move_bias(core: Core, bias: Tile, source: Tile) -> None:
    """The simulator has no bias table: the product reads the row from where it lies in L1."""
    if bias.shape[0] != 1 or bias.shape[1] != source.shape[1]:
        raise fault(f"a bias is one row as wide as its source, but {source} is moved to {bias}")
    for lock in source.storage.locks + bias.storage.locks:
        core.pass_through("mte1", lock)
    core.biases[bias.storage.address] = source


def before_writing_l1(core: Core, tile: Tile) -> None:
    for address, source in core.biases.items():
        if source and source.storage.overlaps(tile.storage):
            core.biases[address] = None
            core.emit_for("mte2", _BIAS_PIPE, Builder.drain, _BIAS_PIPE)


def _start_from_bias(core: Core, to: View, bias: Tile, columns: int) -> None:
    if expect(bias, "bias").address not in core.biases:
        raise fault(f"a read of memory never written: nothing was moved into {bias}")
    source = core.biases[bias.storage.address]
    if source is None:
        raise unsupported(f"using {bias} after the Mat tile that it came from is overwritten")
    for lock in bias.storage.locks:
        core.pass_through("mac", lock)
    row = source.part(bias.origin, (1, columns), lock=0)
    core.emit_for("mac", _BIAS_PIPE, Builder.copy, to, row)


def _multiply(
    acc: Tile, left: Tile, right: Tile, bias: Tile | None, adds: bool, phase: AccPhase | None
) -> None:
    core = current("cube")
    sums, dtype = expect(acc, "l0c").dtype, expect(left, "l0a").dtype
    if expect(right, "l0b").dtype != dtype or _SUMS.get(dtype) != sums:
        raise fault(f"the cube cannot multiply {left} by {right} into {acc}")
    if left.shape[1] != right.shape[0] or acc.shape != (left.shape[0], right.shape[1]):
        raise fault(f"{left} times {right} is not the shape of {acc}")
    m = min(acc.valid_shape[0], left.valid_shape[0])
    n = min(acc.valid_shape[1], right.valid_shape[1])
    k = left.valid_shape[1]
    if phase is None or phase is AccPhase.Unspecified:
        to = acc.view((m, n))
    else:
        to = acc.part((0, 0), (m, n), _product_lock(core, acc, phase))
    if bias is not None:
        _start_from_bias(core, to, bias, n)
    storage = acc.storage
    is_narrow = 0 < round_up(acc.valid_shape[0], isa.FRACTAL_ROWS) < acc.shape[0]
    if is_narrow and not storage.type.compact:
        core.narrowed[storage] = user_line()
    else:
        core.narrowed.pop(storage, None)
    core.trace.flops += 2 * m * k * n
    method = _ACCUMULATE if adds or bias is not None else _OVERWRITE
    core.emit("mac", method, to, left.view((m, k)), right.view((k, n)))


def matmul(
    acc: Tile, left: Tile, right: Tile, bias: Tile | None = None, *, phase: AccPhase | None = None
) -> None:
    _multiply(acc, left, right, bias, False, phase)


def matmul_acc(
    dst: Tile, acc: Tile, left: Tile, right: Tile, *, phase: AccPhase | None = None
) -> None:
    if (expect(dst, "l0c").address, dst.origin) != (expect(acc, "l0c").address, acc.origin):
        raise unsupported("pl.matmul_acc into another tile than the one it adds to")
    _multiply(dst, left, right, None, True, phase)
