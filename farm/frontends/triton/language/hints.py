"""Assertions, printing, and the hints to the compiler, which change no value."""

from typing import Any

from farm.frontends.tracing.unknown_names import named
from farm.frontends.triton.language.arithmetic import logical_or
from farm.frontends.triton.language.casts import cast
from farm.frontends.triton.language.compilation import error, writer
from farm.frontends.triton.language.dtypes import int1, int64
from farm.frontends.triton.language.tensors import builtin, tensor, to_tensor

for _name in ("multiple_of", "max_contiguous", "max_constancy"):
    builtin(named(_name, lambda input, values: input))


@builtin
def assume(cond: Any) -> None:
    """Blocks are planned without the user's promises."""


@builtin
def debug_barrier() -> None:
    """The accesses of one program already take effect in order."""


@builtin
def condition(arg1: Any, disable_licm: bool = False) -> Any:
    return arg1


@builtin
def static_print(*values: Any, **options: Any) -> None:
    print(*values, **options)


@builtin
def static_assert(cond: Any, msg: str = "") -> None:
    if not cond:
        raise error(f"static assertion failed{': ' * bool(msg)}{msg}")


@builtin
def device_assert(cond: Any, msg: str = "", mask: Any = None) -> None:
    if writer().checks_asserts:
        holds = cast(cond, int1)
        if mask is not None:
            holds = logical_or(holds, cast(mask, int1) == 0)
        writer().check(holds.handle, f"device assertion failed{': ' * bool(msg)}{msg}")


@builtin
def device_print(prefix: str, *args: Any, hex: bool = False) -> None:
    if not isinstance(prefix, str):
        raise error("the first argument of device_print must be a string")
    if not args:
        writer().print(prefix)
    for x in args:
        if isinstance(x, tensor) and x.dtype.is_ptr():
            x = cast(x, int64)
        writer().print(prefix, to_tensor(x).handle, hex)
