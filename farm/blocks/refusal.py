"""Says why a plan does not fit: what it needs, which tiles are alive then, and what to try."""

from collections import Counter

from farm.blocks import padding
from farm.blocks.ir import COMPARISONS, Op
from farm.blocks.layout import holder_of, repeated_axes
from farm.blocks.lives import Room
from farm.blocks.placement import Buffer, Placement
from farm.blocks.simplify import is_uniform
from farm.device_sim import RuleViolation

_MOST_LISTED = 8
_TITLES = {
    ("receive", ""): "product",
    ("dot", ""): "product",
    ("iota", ""): "range",
    ("reduce", "add"): "sum",
    **{("map", name): "comparison" for name in COMPARISONS},
    **{(kind, ""): "loop" for kind in ("for", "while")},
}
_COMPILERS_NAMES = {"ub": "ub", "l1": "cbuf", "l0c": "cc"}
_WHAT_TO_SHRINK = {
    "ub": "the tiles",
    "l1": "the operands of the products, such as by a shorter step along K,",
    "l0c": "the results of the products, which have to fit whole,",
}


class Overflow(RuleViolation):
    memory: str
    need_bytes: int


def overflow(placement: Placement, memory: str, limit_bytes: int) -> Overflow:
    need_bytes = placement.need_bytes(memory)
    buffers = [buffer for buffer in placement.buffers if buffer.memory == memory]
    peak = _fullest_step(buffers)
    alive = sorted((b for b in buffers if b.start <= peak <= b.stop), key=lambda b: -b.size_bytes)
    rooms = [next((x for x in b.rooms[::-1] if x.start <= peak), b.rooms[0]) for b in alive]
    file, line = max(rooms, key=lambda room: room.start).line
    rows = [
        (buffer.size_bytes, _described(buffer, room, placement))
        for buffer, room in zip(alive[:_MOST_LISTED], rooms, strict=False)
    ]
    if rest := alive[_MOST_LISTED:]:
        rows.append((sum(buffer.size_bytes for buffer in rest), f"{len(rest)} more"))
    if gap_bytes := need_bytes - sum(buffer.size_bytes for buffer in alive):
        rows.append((gap_bytes, "gaps between buffers"))
    lines = [
        f"{file}:{line}: {memory.upper()} overflows: it needs {need_bytes:,} B and holds "
        f"{limit_bytes:,} B ({_COMPILERS_NAMES[memory]} overflow, requires {8 * need_bytes} bits "
        f"while {8 * limit_bytes} bits available). Alive at this line:",
        *(f"{size_bytes:>11,} B  {text}" for size_bytes, text in rows),
        f"Shrink {_WHAT_TO_SHRINK[memory]} to {100 * limit_bytes // need_bytes}% or less"
        + "".join(_further_advice(rooms, placement, need_bytes)),
    ]
    error = Overflow(f"{memory}_capacity", "\n".join(lines))
    error.memory, error.need_bytes = memory, need_bytes
    return error


def _fullest_step(buffers: list[Buffer]) -> int:
    changes: Counter[int] = Counter()
    for buffer in buffers:
        changes[buffer.start] += buffer.size_bytes
        changes[buffer.stop + 1] -= buffer.size_bytes
    held_bytes, held = 0, {}
    for step in sorted(changes):
        held[step] = held_bytes = held_bytes + changes[step]
    return max(held, key=held.__getitem__)


def _described(buffer: Buffer, room: Room, placement: Placement) -> str:
    op, twice = room.op, ", double-buffered" * (buffer.slots > 1)
    if not room.tiles:
        return f"scratch of the {_title(op)} (line {room.line[1]}){twice}"
    tile = room.tiles[0]
    name = next((x.name for x in room.tiles if x.name), "") or _origin(room)
    text = f"{name} (line {room.line[1]}): {tile.dtype}{list(tile.shape)}{twice}"
    if room.memory == "ub" and placement.sizes.is_spread(tile):
        return f"{text}, at 32 B for each element"
    if room.size_bytes > padding.dense_bytes(tile):
        return f"{text}, padded"
    return text + ", in the place of a larger tile" * (buffer.slot_bytes > room.size_bytes)


def _title(op: Op) -> str:
    return _TITLES.get((op.kind, op.function)) or op.function or op.kind


def _origin(room: Room) -> str:
    """What a tile is, if the user has not named it."""
    op = room.op
    if op.kind not in ("copy", "cast"):
        return f"the result of the {_title(op)}"
    x = op.operands[0]
    name = x.name or holder_of(x).name
    if is_uniform(x) or repeated_axes(x):
        return f"{name or ('a tile' if x.number is None else f'{x.number:g}')}, repeated"
    return f"{name or 'a tile'}, {'converted' if op.kind == 'cast' else 'rearranged'}"


def _further_advice(rooms: list[Room], placement: Placement, need_bytes: int) -> list[str]:
    large = [room for room in rooms if room.memory == "ub" and 10 * room.size_bytes > need_bytes]
    advice = []
    if any(placement.sizes.is_spread(tile) for room in large for tile in room.tiles):
        advice.append("; or make the stride along the last axis a constant 1")
    if any(padding.wraps_to_bytes(room.op) and len(room.op.result.shape) > 1 for room in large):
        advice.append("; or cast to 8 bits in one dimension, as two are padded to 32 rows")
    if any(room.op.function == "select" for room in large):
        advice.append(
            "; or do without a select, which cannot overwrite its inputs. tl.where makes one, and "
            "so do a mask that is not a bound, and tl.maximum unless it propagates NaN"
        )
    return advice
