"""Loads, stores, and moves between tiles."""

from collections.abc import Callable, Sequence
from functools import partial
from numbers import Real
from typing import Any

from farm.device_sim import Builder, View
from farm.frontends.pro import cube
from farm.frontends.pro.faults import fault, unsupported
from farm.frontends.pro.tensors import GlobalTensor
from farm.frontends.pro.tiles import Shape, Tile, expect
from farm.frontends.pro.trace import Core, current
from farm.frontends.pro.vector import padding
from farm.frontends.pro.vocabulary import AccToVecMode, AtomicType, ReluPreMode, STPhase

_MOVE_PIPES = {
    ("l1", "l0a"): "mte1",
    ("l1", "l0b"): "mte1",
    ("l1", "bias"): "mte1",
    ("l0c", "l1"): "fixpipe",
    ("l0c", "ub"): "fixpipe",
    ("ub", "ub"): "vec",
    ("ub", "l1"): "mte3",
}


def _axes(tensor: GlobalTensor, tile: Tile, order: Sequence[int] | None) -> Sequence[int]:
    """The tensor's axes along the tile's rows and columns."""
    if type(tensor) is not GlobalTensor:
        raise fault(f"a tensor is needed here, not a {type(tensor).__name__}")
    rank = len(tensor.shape)
    if rank == 1 and order in (None, [0], (0,)):
        if 1 not in tile.valid_shape:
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
    core.emit("mte2", Builder.copy, tile.view(shape), source)
    if storage.is_padded and storage.memory == "ub":
        for part, value in padding(tile):
            core.emit_for("mte2", "vec", Builder.vector, "copy", part, value)


def load_tile(
    tile: Tile, tensor: GlobalTensor, offsets: Sequence[int], *, order: Sequence[int] | None = None
) -> None:
    load(tile, tensor, _in_elements(tensor, tile, offsets, order), order=order)


def _copier(
    source: Tile, relu: ReluPreMode | None, scale: Any, atomic: AtomicType | None = None
) -> Callable[..., None]:
    if relu is None and scale is None and atomic is None:
        return Builder.copy
    options: dict[str, Any] = {}
    if relu is ReluPreMode.NormalRelu:
        options["relu"] = True
    if scale is not None:
        if not isinstance(scale, Real):
            raise unsupported("a scale that is not one number")
        options["scale"] = float(scale)
    if options and source.storage.memory != "l0c":
        raise fault(f"relu_pre_mode and scale apply to Acc tiles, not to {source}")
    return partial(Builder.copy, atomic_add=atomic is AtomicType.AtomicAdd, **options)


def store(
    tensor: GlobalTensor,
    tile: Tile,
    offsets: Sequence[int],
    *,
    relu_pre_mode: ReluPreMode | None = None,
    scale: float | None = None,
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
        core, pipe, source = current("vector"), "mte3", tile.view(shape)
        if to.dtype != storage.dtype:
            raise fault(f"a store cannot convert {tile} to {tensor.name}'s {tensor.dtype}: cast it")
    else:
        core, pipe = current("cube"), "fixpipe"
        source = tile.part((0, 0), shape, cube.reading_lock(core, tile, (0, 0), phase))
    core.trace.stored_tensors[to.tensor] = None
    core.emit(pipe, _copier(tile, relu_pre_mode, scale, atomic), to, source)


def store_tile(tensor: GlobalTensor, tile: Tile, offsets: Sequence[int], **options: Any) -> None:
    store(tensor, tile, _in_elements(tensor, tile, offsets, options.get("order")), **options)


def _common_shape(dst: Tile, src: Tile, start: Sequence[int]) -> Shape:
    """What is valid in both, when `dst` takes the part of `src` at `start`."""
    rows, columns = dst.valid_shape
    valid_rows, valid_columns = src.valid_shape[0] - start[0], src.valid_shape[1] - start[1]
    if valid_rows >= rows and valid_columns >= columns:
        return rows, columns
    if src.storage.is_padded and src.storage.memory != "ub":
        raise unsupported(f"moving the padding of {src}")
    if src.storage.is_padded or valid_rows < 1 or valid_columns < 1:
        return rows, columns
    return min(rows, valid_rows), min(columns, valid_columns)


def _route(dst: Tile, src: Tile) -> tuple[Core, str]:
    source = expect(src, "ub", "l1", "l0c")
    pipe = _MOVE_PIPES.get((source.memory, dst.form[0])) if type(dst) is Tile else None
    if pipe is None:
        raise fault(f"no pipe moves {src} to {dst}")
    if source.dtype != dst.form[1] and pipe != "fixpipe" and dst.form[0] != "bias":
        raise fault(f"a move cannot convert {src} to {dst}: use pl.cast")
    core = current("vector" if source.memory == "ub" else "cube")
    if (source.memory == "ub") != (dst.form[0] == "ub"):
        if not core.trace.is_mixed:
            raise fault(f"{dst} is another kind of core's, but the kernel has no section for it")
        core.trace.writes_remotely = True
    return core, pipe


def _emit_move(
    core: Core, pipe: str, copy: Callable[..., None], dst: Tile, start: Sequence[int], source: View
) -> None:
    shape: Any = source.shape
    if pipe == "vec":
        core.emit(pipe, Builder.vector, "copy", dst.part(start, shape), source)
    elif pipe == "mte3":
        core.emit(pipe, copy, dst.part(start, shape).on_core(core.group), source)
    else:
        if pipe == "fixpipe":
            cube.before_writing_l1(core, dst)
        core.emit(pipe, copy, dst.part(start, shape), source)


def _receivers(dst: Tile, src: Tile, mode: AccToVecMode | None) -> list[tuple[int, Shape]]:
    """The vector cores that get part of an accumulator, and where each one's part starts."""
    if mode not in (AccToVecMode.DualModeSplitM, AccToVecMode.DualModeSplitN):
        return [(int(mode is AccToVecMode.SingleModeVec1), (0, 0))]
    axis = int(mode is AccToVecMode.DualModeSplitN)
    half = dst.shape[axis]
    if src.shape[axis] != 2 * half or src.shape[1 - axis] != dst.shape[1 - axis]:
        raise fault(f"{mode} gives each vector core half of {src}, which is not {dst}")
    if src.valid_shape[axis] != src.shape[axis]:
        raise unsupported(f"{mode} of a tile that is only partly valid along that axis")
    return [(0, (0, 0)), (1, (0, half) if axis else (half, 0))]


def move(
    dst: Tile,
    src: Tile,
    offset: Sequence[int] | None = None,
    *,
    acc_to_vec_mode: AccToVecMode | None = None,
    relu_pre_mode: ReluPreMode | None = None,
    scale: float | None = None,
    phase: STPhase | None = None,
) -> None:
    core, pipe = _route(dst, src)
    if dst.form[0] == "bias":
        cube.move_bias(core, dst, src if offset is None else _slice(src, offset, dst.shape))
        return
    copy, start = _copier(src, relu_pre_mode, scale), (offset[0], offset[1]) if offset else (0, 0)
    inserts = offset is not None and (dst.shape[0] > src.shape[0] or dst.shape[1] > src.shape[1])
    to_start, start = (start, (0, 0)) if inserts else ((0, 0), start)
    lock = cube.reading_lock(core, src, start, phase) if pipe == "fixpipe" else None
    to_vector = pipe == "fixpipe" and dst.form[0] == "ub"
    receivers = _receivers(dst, src, acc_to_vec_mode) if to_vector else [(0, (0, 0))]
    if offset is None and dst.shape != src.shape and len(receivers) == 1:
        raise fault(f"{src} and {dst} differ in shape, so the move needs an offset")
    for subblock, (top, left) in receivers:
        corner = start[0] + top, start[1] + left
        shape = src.valid_shape if inserts else _common_shape(dst, src, corner)
        source = src.part(corner, shape, lock)
        if to_vector:
            to = dst.part(to_start, shape).on_core(2 * core.group + subblock)
            core.emit(pipe, copy, to, source)
        else:
            _emit_move(core, pipe, copy, dst, to_start, source)


def _slice(tile: Tile, start: Sequence[int], shape: Shape) -> Tile:
    return tile[start[0] : start[0] + shape[0], start[1] : start[1] + shape[1]]


def insert(dst: Tile, src: Tile, offset: Sequence[int]) -> None:
    expect(dst, "ub", "l1")
    if src.form[0] == "l0c" and dst.form[0] == "ub":
        move(dst, src, offset)
        return
    core, pipe = _route(dst, src)
    _emit_move(core, pipe, Builder.copy, dst, offset, src.view(src.valid_shape))
