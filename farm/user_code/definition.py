"""`farm.define_op`: a user's own op, as their file states it."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from farm.base.errors import InputError, unknown_word
from farm.device_sim.dtypes import dtype_name
from farm.ops.params import COMMON, TARGET, scalar
from farm.ops.tile_forms import TILE_FORMS

CASE_NAMES = ("shape", "dtype", "tile", "loop_order")


@dataclass(frozen=True, eq=False)
class OpDefinition:
    reference: Callable[..., Any]
    shapes: Callable[..., Any] | None
    inputs: Callable[..., Any] | None
    out_dtypes: tuple[str, ...]
    params: Mapping[str, Any]
    check: Callable[[Any, Any], Any] | None
    tile: str

    def __call__(self, *inputs: Any, **params: Any) -> Any:
        """The reference."""
        return self.reference(*inputs, **params)

    def required(self, function: Callable[..., Any]) -> tuple[str, ...]:
        """The parameters that are filled by position: sizes, or the reference's tensors."""
        return tuple(
            name
            for name, parameter in inspect.signature(function).parameters.items()
            if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
            and parameter.default is parameter.empty
            and name not in (*CASE_NAMES, *self.params)
        )

    @property
    def axes(self) -> tuple[str, ...]:
        """The names of a shape's sizes; none if it may have any rank."""
        function = self.inputs or self.shapes
        return self.required(function) if function else ()


def define_op(
    reference: Callable[..., Any],
    *,
    shapes: Callable[..., Any] | None = None,
    inputs: Callable[..., Any] | None = None,
    out_dtypes: Sequence[Any] = (),
    params: Mapping[str, Any] | None = None,
    check: Callable[[Any, Any], Any] | None = None,
    tile: str = "vector",
) -> OpDefinition:
    """An op for `op: file.py:name`. `reference` gives its outputs from its inputs, in torch.

    `shapes` gives the inputs' shapes from a sweep's sizes, as in `lambda m, n: [(m, n), (n,)]`;
    `inputs` gives the tensors themselves. With neither, each input has the sweep's shape.
    `params` holds the problem's params and their defaults. `check(got, expected)` replaces the
    comparison. `tile` says what a sweep's `tiles` are: vector or cube.
    """
    if shapes is not None and inputs is not None:
        raise InputError("define_op takes shapes or inputs, not both")
    for name, given in {"shapes": shapes, "inputs": inputs, "check": check}.items():
        if given is not None and not callable(given):
            raise InputError(f"define_op takes a function as {name}, not {given!r}")
    if tile not in TILE_FORMS:
        raise InputError(unknown_word("kind of tile", tile, TILE_FORMS))
    defaults = {name: scalar(value) for name, value in (params or {}).items()}
    for name in defaults:
        if name in (*CASE_NAMES, *(param.name for param in COMMON if param is not TARGET)):
            raise InputError(f"{name!r} is the farm's own name; call the param something else")
    listed = out_dtypes if isinstance(out_dtypes, list | tuple) else [out_dtypes]
    dtypes = tuple(dtype_name(str(dtype)) for dtype in listed)
    return OpDefinition(reference, shapes, inputs, dtypes, defaults, check, tile)
