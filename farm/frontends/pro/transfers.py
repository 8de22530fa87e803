"""Loads, stores, and moves between tiles."""

from collections.abc import Callable, Sequence
from typing import Any

from farm.device_sim import Builder, View
from farm.device_sim.scalars import round_up
from farm.frontends.pro import cube
from farm.frontends.pro.scales import copier, move_scales
from farm.frontends.pro.strips import Part, pairs, part_of
from farm.frontends.pro.tensors import GlobalTensor
from farm.frontends.pro.tiles import Shape, Tile, expect
from farm.frontends.pro.trace import Core, current
from farm.frontends.pro.vocabulary import AccToVecMode, AtomicType, ReluPreMode, STPhase
from farm.frontends.tracing.faults import fault

_MOVE_PIPES = {
    ("l1", "l0a"): "mte1",
    ("l1", "l0b"): "mte1",
    ("l1", "bias"): "mte1",
    ("l1", "scaling"): "fixpipe",
    ("l0c", "l1"): "fixpipe",
    ("l0c", "ub"): "fixpipe",
    ("ub", "ub"): "vec",
    ("ub", "l1"): "mte3",
}
_TABLES = {"bias": cube.move_bias, "scaling": move_scales}
_SPLIT_MULTIPLES = (2, 32)  # a dual mode rounds the valid rows, or columns, up to these


def _axes(tensor: GlobalTensor, tile: Tile, order: Sequence[int] | None) -> Sequence[int]:
    """The tensor's axes along the tile's rows and columns."""
    if type(tensor) is not GlobalTensor:
        raise fault(f"a tensor is needed here, not a {type(tensor).__name__}")
    rank = len(tensor.shape)
    if rank == 1 and order in (None, [0], (0,)):
        if min(tile.valid_shape) > 1:
            raise fault(f"{tensor.name} has one axis, but {tile} has several rows and columns")
        return (-1, 0) if tile.valid_shape[0] == 1 and tile.shape[1] > 1 else (0, -1)
    if order is None:
        return rank - 2, rank - 1
    if len(order) != 2 or order[0] == order[1] or not all(0 <= axis < rank for axis in order):
        raise fault(f"order names two of the {rank} axes of {tensor.name}, not {list(order)}")
    return order


def _in_elements(
    tensor: GlobalTensor, tile: Tile, offsets: Sequence[int], order: Sequence[int] | None
) -> list[int]:
    expect(tile, "ub", "l1", "l0c")
    sizes = dict(zip(_axes(tensor, tile, order), tile.shape, strict=True))
    return [offset * sizes.get(axis, 1) for axis, offset in enumerate(offsets)]


def load(
    tile: Tile, tensor: GlobalTensor, offsets: Sequence[int], *, order: Sequence[int] | None = None
) -> None:
    storage, shape = expect(tile, "ub", "l1"), tile.valid_shape
    core = current("vector" if storage.memory == "ub" else "cube")
    axes = _axes(tensor, tile, order)
    source = tensor.window(offsets, axes, shape)
    if source.dtype != storage.dtype:
        raise fault(f"a load cannot convert {tensor.name}, which is {tensor.dtype}, to {tile}")
    if core.biases:
        cube.before_writing_l1(core, tile)
    if storage.is_in_strips:
        _emit_copies(core, "mte2", Builder.copy, part_of(tile, (0, 0), shape), source)
    else:
        core.emit("mte2", Builder.copy, tile.view(shape), source)


def load_tile(
    tile: Tile, tensor: GlobalTensor, offsets: Sequence[int], *, order: Sequence[int] | None = None
) -> None:
    load(tile, tensor, _in_elements(tensor, tile, offsets, order), order=order)


def store(
    tensor: GlobalTensor,
    tile: Tile,
    offsets: Sequence[int],
    *,
    relu_pre_mode: ReluPreMode | None = None,
    scale: Any = None,
    order: Sequence[int] | None = None,
    atomic: AtomicType | None = None,
    phase: STPhase | None = None,
) -> None:
    storage, shape = expect(tile, "ub", "l0c"), tile.valid_shape
    axes = _axes(tensor, tile, order)
    if order is not None and order[0] > order[-1]:
        raise fault(f"a store cannot transpose: its order must ascend, unlike {list(order)}")
    to = tensor.window(offsets, axes, shape)
    if storage.memory == "ub":
        core, pipe, source = current("vector"), "mte3", part_of(tile, (0, 0), shape)
        if to.dtype != storage.dtype:
            raise fault(f"a store cannot convert {tile} to {tensor.name}'s {tensor.dtype}: cast it")
    else:
        core, pipe = current("cube"), "fixpipe"
        cube.before_reading(core, tile)
        source = tile.part((0, 0), shape, cube.reading_lock(core, tile, (0, 0), phase))
    core.stored[to.tensor] = {}
    core.has_copied.add(to.tensor)
    _emit_copies(core, pipe, copier(tile, relu_pre_mode, scale, atomic), to, source)


def store_tile(tensor: GlobalTensor, tile: Tile, offsets: Sequence[int], **options: Any) -> None:
    store(tensor, tile, _in_elements(tensor, tile, offsets, options.get("order")), **options)


def _emit_copies(core: Core, pipe: str, copy: Callable[..., None], to: Part, source: Part) -> None:
    for views in pairs(to, source):
        core.emit(pipe, *((Builder.vector, "copy") if pipe == "vec" else (copy,)), *views)


def _common_shape(dst: Tile, src: Tile, start: Sequence[int]) -> Shape:
    """What is valid in both, when `dst` takes the part of `src` at `start`."""
    rows, columns = dst.valid_shape
    valid_rows, valid_columns = src.valid_shape[0] - start[0], src.valid_shape[1] - start[1]
    if valid_rows < 1 or valid_columns < 1:
        return (rows, columns) if all(src.valid_shape) else (0, 0)
    return min(rows, valid_rows), min(columns, valid_columns)


def _route(dst: Tile, src: Tile) -> tuple[Core, str]:
    source = expect(src, "ub", "l1", "l0c")
    pipe = _MOVE_PIPES.get((source.memory, dst.form[0])) if type(dst) is Tile else None
    if pipe is None:
        raise fault(f"no pipe moves {src} to {dst}")
    if source.dtype != dst.form[1] and source.memory != "l0c" and dst.form[0] != "bias":
        raise fault(f"a move cannot convert {src} to {dst}: use pl.cast")
    core = current("vector" if source.memory == "ub" else "cube")
    if (source.memory == "ub") != (dst.form[0] == "ub"):
        if not core.trace.is_mixed:
            raise fault(f"{dst} is another kind of core's, but the kernel has no section for it")
        core.trace.writes_remotely = True
    if source.memory == "l0c":
        cube.before_reading(core, src)
    return core, pipe


def _transposes(dst: Tile, src: Tile) -> bool:
    """The strips of an NZ tile go into L1 as they are, and a ZN tile reads them the other way."""
    return src.storage.is_in_strips and dst.form[0] == "l1" and dst.storage.is_by_column


def _destination(
    core: Core, dst: Tile, src: Tile, start: Sequence[int], shape: Shape, subblock: int = 0
) -> Part:
    if _transposes(dst, src):
        part: Part = dst.part((start[1], start[0]), shape[::-1]).transpose()
    else:
        part = part_of(dst, start, shape)
    if (dst.form[0] == "ub") == (core.kind == "vector"):
        if dst.form[0] == "l1":
            cube.before_writing_l1(core, dst)
        return part
    owner = core.group if core.kind == "vector" else 2 * core.group + subblock
    return (
        part.on_core(owner) if isinstance(part, View) else [strip.on_core(owner) for strip in part]
    )


def _halves(dst: Tile, src: Tile, mode: AccToVecMode) -> list[tuple[int, Shape, Shape]]:
    """The vector cores that get part of an accumulator, with each part's start and shape."""
    axis = int(mode is AccToVecMode.DualModeSplitN)
    valid, half = src.valid_shape[axis], dst.shape[axis]
    if src.shape[axis] != 2 * half or src.shape[1 - axis] != dst.shape[1 - axis]:
        raise fault(f"{mode} gives each vector core half of {src}, which is not {dst}")
    if valid < src.shape[axis]:
        half = min(half, round_up(valid, _SPLIT_MULTIPLES[axis]) // 2)
    other = src.valid_shape[1 - axis]
    return [
        (subblock, (0, start), (other, size)) if axis else (subblock, (start, 0), (size, other))
        for subblock, (start, size) in enumerate([(0, min(half, valid)), (half, valid - half)])
        if size > 0
    ]


def move(
    dst: Tile,
    src: Tile,
    offset: Sequence[int] | None = None,
    *,
    acc_to_vec_mode: AccToVecMode | None = None,
    relu_pre_mode: ReluPreMode | None = None,
    scale: Any = None,
    phase: STPhase | None = None,
) -> None:
    core, pipe = _route(dst, src)
    if into_table := _TABLES.get(dst.form[0]):
        into_table(core, dst, src if offset is None else _slice(src, offset, dst.shape))
        return
    copy, start = copier(src, relu_pre_mode, scale), (offset[0], offset[1]) if offset else (0, 0)
    inserts = offset is not None and (dst.shape[0] > src.shape[0] or dst.shape[1] > src.shape[1])
    inserts |= _transposes(dst, src)
    to_start, start = (start, (0, 0)) if inserts else ((0, 0), start)
    lock = cube.reading_lock(core, src, start, phase) if pipe == "fixpipe" else None
    is_dual = acc_to_vec_mode in (AccToVecMode.DualModeSplitM, AccToVecMode.DualModeSplitN)
    if is_dual and acc_to_vec_mode and (pipe, dst.form[0]) == ("fixpipe", "ub"):
        if isinstance(scale, Tile):
            raise fault(f"{acc_to_vec_mode} cannot have a scale for each column")
        parts = _halves(dst, src, acc_to_vec_mode)
    else:
        # An NZ tile may have a spare row, which keeps its strips apart in UB's banks.
        if offset is None and dst.shape != src.shape and not (dst.form[3] or src.form[3]):
            raise fault(f"{src} and {dst} differ in shape, so the move needs an offset")
        shape = src.valid_shape if inserts else _common_shape(dst, src, start)
        parts = [(int(acc_to_vec_mode is AccToVecMode.SingleModeVec1), start, shape)]
    for subblock, corner, shape in parts:
        to = _destination(core, dst, src, to_start, shape, subblock)
        _emit_copies(core, pipe, copy, to, part_of(src, corner, shape, lock))


def _slice(tile: Tile, start: Sequence[int], shape: Shape) -> Tile:
    return tile[start[0] : start[0] + shape[0], start[1] : start[1] + shape[1]]


def insert(dst: Tile, src: Tile, offset: Sequence[int]) -> None:
    expect(dst, "ub", "l1")
    core, pipe = _route(dst, src)
    to = _destination(core, dst, src, offset, src.valid_shape)
    _emit_copies(core, pipe, Builder.copy, to, part_of(src, (0, 0), src.valid_shape))
