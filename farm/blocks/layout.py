"""Where a tile's elements lie in its buffer. Buffers are dense, and views only change strides."""

from farm.blocks import ir
from farm.blocks.ir import Shape, Value
from farm.blocks.simplify import is_uniform
from farm.device_sim.views import dense_strides


def is_view(value: Value) -> bool:
    """Whether it is a tile that lies in another tile's buffer."""
    return value.kind in ir.VIEWS and not is_uniform(value)


def holder_of(value: Value) -> Value:
    """The tile whose buffer it lies in, which may be itself."""
    while value.op and is_view(value):
        value = value.op.operands[0]
    return value


def strides_of(value: Value) -> Shape:
    if is_uniform(value):
        return (0,) * len(value.shape)
    if not (value.op and is_view(value)):
        return dense_strides(value.shape)
    strides = viewed_strides(value.op, strides_of(value.op.operands[0]))
    assert strides is not None, "expansion copies a tile that cannot be reshaped where it lies"
    return strides


def viewed_strides(op: ir.Op, strides: Shape) -> Shape | None:
    """Those of a view's result, from its operand's. None if a reshape has to move the elements."""
    old = op.operands[0].shape
    if op.kind == "broadcast":
        return tuple(stride * (size > 1) for size, stride in zip(old, strides, strict=True))
    if op.kind == "permute":
        return tuple(strides[axis] for axis in op.options["axes"])
    if op.kind == "slice":
        return tuple(a * b for a, b in zip(strides, op.options["steps"], strict=True))
    return strides if op.kind == "bitcast" else reshaped_strides(old, strides, op.result.shape)


def reshaped_strides(old: Shape, strides: Shape, new: Shape) -> Shape | None:
    runs: list[list[int]] = []  # of evenly spaced elements: their count and their step
    for size, stride in zip(old, strides, strict=True):
        if size > 1 and runs and runs[-1][1] == size * stride:
            runs[-1] = [runs[-1][0] * size, stride]
        elif size > 1:
            runs.append([size, stride])
    found = []
    for size in new[::-1]:
        if size == 1:
            found.append(1)
            continue
        count, step = runs.pop()
        if count % size:
            return None
        found.append(step)
        if count > size:
            runs.append([count // size, step * size])
    return tuple(found[::-1])


def fills_buffer(value: Value) -> bool:
    """Whether it is all of its holder's elements, in their order."""
    dense = zip(value.shape, strides_of(value), dense_strides(value.shape), strict=True)
    in_order = all(size == 1 or stride == wanted for size, stride, wanted in dense)
    return not is_uniform(value) and in_order and value.size == holder_of(value).size


def takes_no_room(op: ir.Op) -> bool:
    """Whether its result is made and used up piece by piece, so that the chip never holds it."""
    return "is_address" in op.options or "is_in_registers" in op.options


def squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size > 1)


def repeated_axes(value: Value) -> list[int]:
    """The axes along which it repeats a smaller tile."""
    if not (value.op and value.kind == "broadcast") or is_uniform(value):
        return []
    return [
        axis for axis, size in enumerate(value.op.operands[0].shape) if size < value.shape[axis]
    ]


def keeps_rows(view: Value) -> bool:
    """Whether the vector unit can work on a slice or a permutation where it lies."""
    if not (view.op and is_view(view)):
        return True
    if view.kind == "permute":
        long_axes = [
            axis for axis in view.op.options["axes"] if view.op.operands[0].shape[axis] > 1
        ]
        return long_axes == sorted(long_axes)
    steps = zip(view.shape, view.op.options["steps"], strict=True)
    is_in_order = all(size == 1 or step > 0 for size, step in steps)
    return is_in_order and not is_pairing(view.op) and view.op.options["steps"][-1] == 1


def is_pairing(op: ir.Op) -> bool:
    """Whether a slice or an insert is of one element from each of many pairs."""
    whole, part = op.operands[0], op.operands[1] if op.kind == "insert" else op.result
    return whole.shape[-1] == 2 and part.shape[-1] == 1 and part.size > 1
