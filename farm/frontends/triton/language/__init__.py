"""`triton.language`, with Ascend's additions. Each name writes blocks while a kernel is parsed.

Releases of the vendor's keep a name in different modules, and real code tries several of them. So
every module here offers the name if any release does.
"""

from collections.abc import Callable
from typing import Any

from farm.frontends.tracing.unknown_names import Namespace, unknown_name
from farm.frontends.triton.language import (  # noqa: F401 (each registers its names)
    arithmetic,
    ascend,
    bits,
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
    special_functions,
    tensors,
)
from farm.frontends.triton.language.compilation import lacking
from farm.frontends.triton.language.constants import constexpr, unwrapped
from farm.frontends.triton.language.dtypes import dtype


class const:
    """The annotation of a pointer that the kernel only reads."""


def constexpr_function(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel calls any Python function on its constants, so this one needs no wrapper."""
    return function


def _refusing(*names: str) -> dict[str, Any]:
    """These can be imported, and are refused where a kernel calls them."""

    def refusal_of(name: str) -> Callable[..., Any]:
        def refuse(*args: Any, **keywords: Any) -> Any:
            raise lacking(name)

        return refuse

    return {name: refusal_of(name) for name in names}


def _module(name: str, *members: dict[str, Any], **modules: Namespace) -> Namespace:
    merged = {key: value for each in members for key, value in each.items()}
    return Namespace(f"triton.language.{name}", **merged, **modules)


_CLASSES = (
    *(constexpr, const, tuple, slice, tensors.tensor, memory.tensor_descriptor),
    *(dtype, dtypes.pointer_type, dtypes.block_type, arithmetic.PropagateNan),
    *(ranges.static_range, ranges.parallel),
)
_CORE = {
    **tensors.NAMES,
    **dtypes.DTYPES,
    **{each.__name__: each for each in _CLASSES},
    **{name: functions.LIBDEVICE[name] for name in ("fdiv", "fma", "div_rn", "sqrt_rn")},
    **dict.fromkeys(("constexpr_function", "builtin", "extern"), constexpr_function),
    **dict.fromkeys(("_unwrap_if_constexpr", "_constexpr_to_value"), unwrapped),
    **_refusing("inline_asm_elementwise", "extern_elementwise", "index_select", "sync_block_all"),
    "range": ranges.Steps,
    "get_int_dtype": dtypes.get_int_dtype,
    "pi32_t": dtypes.pointer_type(dtypes.int32),
    "CONSTEXPR_0": constexpr(0),
    "TRITON_MAX_TENSOR_NUMEL": tensors.MAX_TILE_ELEMENTS,
    "_experimental_make_tensor_descriptor": memory.make_tensor_descriptor,
    **{"_sum_combine": arithmetic.add, "_prod_combine": arithmetic.mul},
    **{"_elementwise_max": arithmetic.maximum, "_elementwise_min": arithmetic.minimum},
    "_log2": lambda size: size.bit_length() - 1,
}
_MATH = {
    **functions.LIBDEVICE,
    **_refusing("j0", "j1", "jn", "y0", "y1", "yn", "fma_rz", "fma_rd", "fma_ru"),
    **{name: _CORE[name] for name in ("cdiv", "flip", "index_select", "index_select_simd")},
    **{"max": arithmetic.maximum, "min": arithmetic.minimum, "set_element": ascend.set_element},
    **{"gather_out_to_ub": ascend.gather_by_shape, "index_put": ascend.put_by_shape},
}
_EXTENSION = {
    **_CORE,
    **{"scope": ascend.scope, "PIPE": ascend.PIPE},
    **_refusing("sub_vec_id", "sub_vec_num", "fixpipe", "custom", "copy", "copy_from_ub_to_l1"),
}

globals().update(
    _MATH | _CORE,
    **{name: _module(name, _MATH, _CORE) for name in ("core", "standard", "random")},
    math=_module("math", _MATH),
    extra=_module(
        "extra",
        libdevice=_module("extra.libdevice", _MATH),
        ascend=_module("extra.ascend", libdevice=_module("extra.ascend.libdevice", _MATH)),
        cann=_module(
            "extra.cann",
            libdevice=_module("extra.cann.libdevice", _MATH),
            extension=_module("extra.cann.extension", _MATH, _EXTENSION),
        ),
    ),
)


def __getattr__(name: str) -> Any:
    raise unknown_name("triton.language", name)
