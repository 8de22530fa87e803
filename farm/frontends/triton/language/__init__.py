"""`triton.language`, with Ascend's additions. Each name writes blocks while a kernel is parsed."""

from typing import Any

from farm.frontends.tracing.unknown_names import Namespace, unknown_name
from farm.frontends.triton.language import (  # noqa: F401 (each registers its names)
    arithmetic,
    combining,
    dtypes,
    functions,
    hints,
    memory,
    products,
    random_numbers,
    ranges,
    reductions,
    shapes,
    tensors,
)
from farm.frontends.triton.language.constants import constexpr


class const:
    """The annotation of a pointer that the kernel only reads."""


_NAMES = tensors.NAMES | dtypes.DTYPES
_NAMES |= {
    each.__name__: each
    for each in (
        *(constexpr, const, tensors.tensor, memory.tensor_descriptor, arithmetic.PropagateNan),
        *(dtypes.dtype, dtypes.pointer_type, dtypes.block_type, dtypes.get_int_dtype),
        *(ranges.static_range, ranges.parallel),
    )
}
_NAMES |= {"range": ranges.Steps, "TRITON_MAX_TENSOR_NUMEL": tensors.MAX_TILE_ELEMENTS}
_NAMES |= {name: functions.LIBDEVICE[name] for name in ("fdiv", "fma", "div_rn", "sqrt_rn")}


def _module(name: str, members: dict[str, Any]) -> Namespace:
    return Namespace(f"triton.language.{name}", **members)


_libdevice = _module("extra.libdevice", functions.LIBDEVICE)
globals().update(
    _NAMES,
    **{name: _module(name, _NAMES) for name in ("core", "standard", "random")},
    math=_module("math", functions.LIBDEVICE),
    extra=_module("extra", {"libdevice": _libdevice}),
)


def __getattr__(name: str) -> Any:
    raise unknown_name("triton.language", name)
