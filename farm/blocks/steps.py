"""The room that an op needs while it runs: its scratch, and the tiles between its instructions."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from farm.blocks import ir, layout, padding
from farm.blocks.ir import Op, Value
from farm.blocks.padding import Padding, rows_and_columns
from farm.blocks.recipes import element_stride, is_row_gather, recipe_of
from farm.blocks.simplify import is_uniform
from farm.device_sim.isa import BLOCK_BYTES, SORTED_RUN
from farm.device_sim.scalars import round_up

_REPEAT_BYTES = 8 * BLOCK_BYTES  # what one step of an instruction covers
_SORTING_BYTES = 20  # for each element of one row
_SHARED_ANGLES = 4  # the tiles that a sine leaves for the cosine of the same angles

# The instructions of a function, as far as they start or end a tile's life. `c=ab` writes `c` from
# `a` and `b`, and may overwrite either; `c:ab` may not. The operands are `x` and `y`, the result is
# `r`, and a digit gives the bytes of an element.
_SINE = "a=x b=a a=a c=ab " + "d=b x=xd d=c x=xd " * 4 + "d=a a=a d=da b=x c=b c=cb c=cx r=cd"
_SERIES = "a=x b=a c=b c=ac d=b b=db r=cb"
_ARCTANGENT = "a=x b=a c=b d=c d=dcb c=b e=b c=ce e=c f=e d=dfec c=b b=b c=cb e=c f=e d=dfec r=da"
_OF_FLOATS = {
    **dict.fromkeys(("sin", "cos"), _SINE),
    **dict.fromkeys(("atan", "atan2", "asin", "acos"), _ARCTANGENT),
    **dict.fromkeys(("rsqrt", "log2", "log10"), "a=x b: r=ab"),
    **dict.fromkeys(("erf", "erfc", "lgamma", "asinh", "acosh", "atanh"), _SERIES),
    **dict.fromkeys(("tanh", "sinh", "cosh"), "a=x b=a a=a r=ba"),
    "tan": "a=x b=a x=xb c=x d=x b=a c=cb d=db e=a a=a c=cea d=dea x=xbea a=x b=a b=bax a=acd r=ba",
    "rem": "a=xy a=ya r=xa",
    "pow": "a=x b=y a=ab b=y c=b d=x e=dy c=ec f:ace g:fdb c:gxdb r:cy",
}
_OF_INTEGERS = {
    "xor": "a=xy b=xy r=ba",
    "abs": "a=x r=xa",
    "div": "a=x b=y r=ab",
}
_COMPARING_BY_BYTES = "a1=xy b2:a c2: r=bc"
_WIDTHS = {"1": "int8", "2": "float16"}


@dataclass(eq=False)
class Passing:
    """A tile that lives only between two of one op's instructions."""

    size_bytes: int
    is_streamed: bool = False  # the op has a loop of its own, in which this is copied


class Step(NamedTuple):
    writes: Value | Passing | None
    reads: tuple[Value | Passing, ...] = ()
    may_overwrite: bool = False  # a tile that it reads for the last time
    scratch_bytes: int = 0
    copies: Value | Passing | None = None  # the tile that goes to or comes from global memory
    is_scalar: bool = False  # the scalar unit touches its tiles


def tiles_of(op: Op) -> tuple[tuple[Value, ...], Value | None]:
    """The tiles that an op reads, and its result if that needs room of its own."""
    tiles = tuple(x for x in op.inputs if not is_uniform(x))
    result = next((x for x in op.results if not (is_uniform(x) or layout.is_view(x))), None)
    return tiles, result


def plain_steps(op: Op, sizes: Padding) -> list[Step]:
    """One step with no scratch."""
    tiles, result = tiles_of(op)
    if op.kind in ("load", "store"):
        return [Step(result, tiles, copies=result or next(iter(tiles), None))]
    return [Step(result, tiles, op.kind == "map")]


def steps_of(op: Op, sizes: Padding) -> list[Step]:
    tiles, result = tiles_of(op)
    if op.kind in ("send", "receive"):
        return [Step(result, tiles, copies=result or next(iter(tiles), None))]
    if op.access and op.shape:
        return _of_access(op, result, tiles, sizes)
    if not result or op.options.get("is_address"):
        return [Step(result, tiles, is_scalar=bool(op.results) and not op.result.shape)]
    if op.kind == "map":
        return _of_map(op, tiles, sizes)
    if op.kind == "reduce":
        return _of_reduction(op, sizes)
    if op.kind == "insert" and layout.is_pairing(op) and op.operands[0].kind == "insert":
        assert op.operands[0].op  # one instruction interleaves both halves
        tiles += (op.operands[0].op.operands[1],)
    may_overwrite = op.kind == "insert" or (op.kind == "cast" and _casts_in_place(op, sizes))
    return [Step(result, tiles, may_overwrite, _scratch_bytes(op, sizes))]


def _casts_in_place(op: Op, sizes: Padding) -> bool:
    x, result = op.operands[0], op.result
    if padding.bits_of(x) == padding.bits_of(result):
        return True
    narrows = padding.bits_of(x) > padding.bits_of(result) and (x.is_float or result.is_float)
    return narrows and not (sizes.is_padded(x) or sizes.is_spread(x))


def _scratch_bytes(op: Op, sizes: Padding) -> int:
    if not op.operands:
        return 0
    x, result = op.operands[0], op.result
    if padding.wraps_to_bytes(op):
        return 2 * sizes.room_bytes(layout.holder_of(x))
    if op.kind == "cast":
        return 3 * BLOCK_BYTES * (x.dtype == "bool")
    if op.kind == "sort":
        return _SORTING_BYTES * round_up(x.shape[op.options["axis"]], SORTED_RUN)
    if op.kind == "pick":
        return sizes.room_bytes(op.operands[1])
    if op.kind == "insert" and layout.is_pairing(op) and not is_uniform(x):
        return _pairing_bytes(op.operands[1])
    if op.kind != "copy" or not _repeats_columns(x) or x.element_bytes == 8:
        return 0
    if padding.padded_bytes(result) > sizes.room_bytes(result):
        return padding.padded_bytes(result)
    return _column_bytes(x) * (x.shape[-1] * x.element_bytes > BLOCK_BYTES)


def _pairing_bytes(half: Value) -> int:
    return 2 * padding.dense_bytes(half) + half.size * BLOCK_BYTES


def _repeats_columns(x: Value) -> bool:
    return len(x.shape) - 1 in layout.repeated_axes(x) and rows_and_columns(x)[0] > 1


def _column_bytes(x: Value) -> int:
    """To repeat a column along its rows, each of its elements first fills a block."""
    return round_up(rows_and_columns(x)[0] * BLOCK_BYTES, _REPEAT_BYTES)


def _of_map(op: Op, tiles: tuple[Value, ...], sizes: Padding) -> list[Step]:
    function, x, result = op.function, op.operands[-1], op.result
    if function == "select":
        is_loop = x.element_bytes == 8
        scratch_bytes = (1 + len(op.operands) - len(tiles)) * BLOCK_BYTES
        return [Step(result, tiles, is_loop, 0 if is_loop else scratch_bytes)]
    scratch_bytes = sum(map(_column_bytes, filter(_repeats_columns, tiles)))
    if function == "div" and is_uniform(x) and x.element_bytes < 8:
        scratch_bytes = BLOCK_BYTES
    if op.options.get("keeps_angles"):
        scratch_bytes = _SHARED_ANGLES * sizes.room_bytes(result)
    text = (_OF_FLOATS if x.is_float else _OF_INTEGERS).get(function)
    if recipe_of(op).scalar_loop:
        text = _COMPARING_BY_BYTES if function in ir.COMPARISONS else None
    if not text:
        return [Step(result, tiles, True, scratch_bytes)]
    return [step._replace(scratch_bytes=scratch_bytes) for step in _spelled_out(text, op, sizes)]


def _spelled_out(text: str, op: Op, sizes: Padding) -> Iterator[Step]:
    named: dict[str, Value | Passing] = {
        letter: x for letter, x in zip("xy", op.operands, strict=False) if not is_uniform(x)
    }
    for word in text.split():
        target, _, sources = word.replace(":", "=").partition("=")
        reads = tuple(named[letter] for letter in sources if letter in named)
        if sources and not reads:  # a scalar needs no tile
            continue
        dtype = _WIDTHS.get(target[1:], op.operands[0].dtype)
        written = op.result if target == "r" else Passing(sizes.room_bytes(op.result, dtype))
        named[target[0]] = written
        yield Step(written, reads, "=" in word)


def _of_reduction(op: Op, sizes: Padding) -> list[Step]:
    x, result, axis = op.operands[0], op.result, op.options["axis"]
    whole_bytes, is_last = sizes.room_bytes(x), len(layout.squeezed(x.shape[axis:])) == 1
    if recipe_of(op).scalar_loop or x.shape[axis] == 1:
        return [Step(result, (x,))]
    if op.options.get("has_place"):  # the instruction that finds the place gives this too
        return [Step(result, (x,))]
    if op.function.startswith("arg"):
        turned = x if is_last else Passing(whole_bytes)
        is_nan, marks = Passing(sizes.room_bytes(x, "bool")), Passing(whole_bytes)
        return [
            *([] if is_last else [Step(turned, (x,))]),
            Step(result, (turned,), scratch_bytes=BLOCK_BYTES),
            Step(is_nan, (turned,), True),
            Step(marks, (is_nan,), scratch_bytes=3 * BLOCK_BYTES),
            Step(None, (marks, result)),
        ]
    if not is_last or sizes.is_spread(x):
        return [Step(result, (x,), scratch_bytes=whole_bytes)]
    rows, columns = rows_and_columns(x)
    row_bytes = columns * x.element_bytes
    if not x.is_float:
        most_bytes = _REPEAT_BYTES + BLOCK_BYTES * (row_bytes > _REPEAT_BYTES)
        scratch_bytes = rows * min(most_bytes, 2 * round_up(row_bytes, BLOCK_BYTES))
    elif rows == 1 and op.function != "add":
        scratch_bytes = _REPEAT_BYTES * (row_bytes > _REPEAT_BYTES)
    else:  # the halves of each row are combined, until one step covers the rest
        scratch_bytes = rows * max(_REPEAT_BYTES, row_bytes // 2) * (row_bytes > _REPEAT_BYTES)
    if not op.options.get("has_rows"):
        return [Step(result, (x,), scratch_bytes=scratch_bytes)]
    of_columns = Passing(whole_bytes)
    return [
        Step(of_columns, (x,), scratch_bytes=whole_bytes),
        Step(result, (of_columns,), scratch_bytes=scratch_bytes),
    ]


def _of_access(
    op: Op, result: Value | None, tiles: tuple[Value, ...], sizes: Padding
) -> list[Step]:
    assert op.access
    tile, stride = (op.results or op.operands)[0], element_stride(op) or 1
    if stride < 0 or (op.access.indices and not is_row_gather(op)):
        return [Step(result, tiles, is_scalar=True)]
    if op.kind == "load":
        if stride <= 1 or sizes.is_spread(tile):
            return [Step(result, tiles, copies=result)]
        pairs = padding.moves_pairs(op)
        read = Passing(2 * sizes.room_bytes(tile) if pairs else tile.size * BLOCK_BYTES)
        return [Step(read, tiles, copies=read), Step(result, (read, *tiles))]
    x = op.operands[0]
    if op.access.indices:  # each row is copied aside, and stored from there
        row = Passing(round_up(op.shape[-1] * x.element_bytes, BLOCK_BYTES), is_streamed=True)
        return [Step(row, tiles, copies=row), Step(result, (row, *tiles))]
    if padding.moves_pairs(op):
        both = Passing(2 * sizes.room_bytes(x))
        return [Step(both, tiles, False, _pairing_bytes(x), both), Step(result, (both, *tiles))]
    if not op.access.mask:
        return [Step(result, tiles, copies=x)]
    # The lanes that take no part are written too: with what they held, or with 0 for an atomic.
    # Only the select of int64, which is a scalar loop, can overwrite an input.
    old_bytes = sizes.room_bytes(x) if op.kind == "store" else BLOCK_BYTES
    old, chosen = Passing(old_bytes), Passing(sizes.room_bytes(x))
    return [
        Step(old, copies=old),
        Step(chosen, (old, *tiles), x.element_bytes == 8, BLOCK_BYTES, chosen),
        Step(result, (chosen,)),
    ]
