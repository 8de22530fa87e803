"""Single elements by their flat offsets, and what a kernel prints."""

import re
from collections.abc import Sequence
from typing import Any

from farm.frontends.kernel import Unsupported
from farm.frontends.pro import elements
from farm.frontends.pro.tensors import GlobalTensor, make_tensor
from farm.frontends.pro.tiles import Tile, expect
from farm.frontends.pro.trace import current
from farm.frontends.tracing.faults import fault, place


def _located(container: Any, offset: int) -> tuple[Any, Any]:
    """Something to subscript, and the subscript."""
    if not isinstance(container, Tile):
        start = container.start if isinstance(container, GlobalTensor) else container
        return make_tensor(start, [start.elements - start.offset]), offset
    if container.storage.is_by_column:
        return container, divmod(offset, container.shape[0])[::-1]
    return container, divmod(offset, container.shape[1])


def getval(container: Tile | GlobalTensor, offset: int) -> Any:
    whole, index = _located(container, offset)
    return whole[index]


def setval(container: Tile | GlobalTensor, offset: int, value: float) -> None:
    whole, index = _located(container, offset)
    whole[index] = value


def _print(text: str, loc: bool) -> None:
    current().trace.printed.append(f"{place()}: " * loc + text)


def printf(fmt: str, *args: Any, loc: bool = False) -> None:
    try:
        # Python's formats are C's, less those for pointers and long longs.
        _print(re.sub(r"(%[-+ #0-9.]*)(?:ll|z)", r"\1", fmt).replace("%p", "%#x") % args, loc)
    except (TypeError, ValueError) as error:
        raise fault(f"printf cannot put {list(args)} into {fmt!r}: {error}") from None


def pto_assert(cond: Any, fmt: str | None = None, *args: Any, loc: bool = False) -> None:
    """As on a board, the kernel goes on."""
    if not cond:
        printf("assertion failed" + (f": {fmt.rstrip()}\n" if fmt else "\n"), *args, loc=loc)


def dump_data(
    x: Tile | GlobalTensor,
    offsets: Sequence[int] | None = None,
    shapes: Sequence[int] | None = None,
    *,
    workspace: Any = None,
    loc: bool = False,
) -> None:
    starts = offsets or [0] * len(x.shape)
    if isinstance(x, Tile):
        name, sizes = expect(x, "ub", "l1", "l0c").name, shapes or x.valid_shape
    else:
        name, sizes = x.name, shapes or x.shape
    try:
        if isinstance(x, Tile):
            view = x.part(starts, (sizes[0], sizes[1]))
        else:
            whole = x.start.whole
            whole = whole.restride(x.shape, x.strides, whole.offset + x.start.offset)
            view = whole.window(starts, sizes)
        shown = elements.values_of(view)
    except Unsupported:  # a debugging aid should not stop the kernel
        shown = "(the farm does not know these values while it traces)"
    _print(f"{name}{list(starts)}, {list(sizes)}:\n{shown}\n", loc)
