"""The setters and getters of PyPTO's groups of options. A getter gives back what was set."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from farm.frontends.pypto import control
from farm.frontends.pypto.tasks.options import Stitching
from farm.frontends.pypto.tracing import Tiles, Trace, settings
from farm.frontends.tracing.unknown_names import named

_GROUPS = ("pass", "host", "codegen", "runtime", "verify", "debug", "operation")
_FOLLOWED: dict[str, Callable[..., None]] = {
    "pass_options": control.set_pass_options,
    "runtime_options": control.set_runtime_options,
}
_IGNORED = (
    *("set_matrix_size", "set_verify_golden_data", "set_print_options"),
    *("set_global_config", "set_pass_config", "set_pass_default_config", "set_option"),
    *("pass_verify_print", "pass_verify_save"),
)
_DEFAULTS: dict[str, dict[str, Any]] = {
    "pass_options": {
        **{"vec_nbuffer_setting": {}, "cube_l1_reuse_setting": {}},
        **{"cube_nbuffer_setting": {-1: 1}, "sg_set_scope": -1},
    },
    "host_options": {"compile_stage": 0},
    "debug_options": {"compile_debug_mode": 0, "runtime_debug_mode": 0},
    "verify_options": {"enable_pass_verify": False},
}

_Groups = defaultdict[str, dict[str, Any]]
_outside_kernels: _Groups = defaultdict(dict)
_in_kernels: WeakKeyDictionary[Trace, _Groups] = WeakKeyDictionary()


def _groups() -> _Groups:
    trace = Trace.active()
    return _in_kernels.setdefault(trace, defaultdict(dict)) if trace else _outside_kernels


def _setter(group: str) -> Callable[..., None]:
    apply = _FOLLOWED.get(group) or control.hint(group)

    def setter(*arguments: Any, **options: Any) -> None:
        apply(*arguments, **options)
        _groups()[group] |= {name: value for name, value in options.items() if value is not None}

    return named(f"set_{group}", setter)


def _getter(group: str) -> Callable[[], dict[str, Any]]:
    return lambda: _DEFAULTS.get(group, {}) | _outside_kernels[group] | _groups()[group]


class CubeTile(NamedTuple):
    m: Sequence[int]
    k: Sequence[int]
    n: Sequence[int]
    enable_split_k: bool = False


def set_options(vec_tile_shapes: Any = None, cube_tile_shapes: Any = None, **groups: Any) -> None:
    if vec_tile_shapes:
        control.set_vec_tile_shapes(*vec_tile_shapes)
    if cube_tile_shapes:
        control.set_cube_tile_shapes(*cube_tile_shapes)
    for group, options in groups.items():
        if isinstance(options, dict):
            _setter(group)(**options)
        elif options is not None:
            control.ignore(group)


def reset_options() -> None:
    _groups().clear()
    settings().change(**vars(Tiles()))
    settings().stitching = Stitching()


def _given_default(*arguments: Any, default_value: Any = None) -> Any:
    """No pass runs here, so each has its default, which the caller gives last."""
    return arguments[-1] if default_value is None else default_value


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{f"set_{group}_options": _setter(f"{group}_options") for group in _GROUPS},
    **{f"get_{group}_options": _getter(f"{group}_options") for group in _GROUPS},
    **{name: control.hint(name) for name in _IGNORED},
    **dict.fromkeys(("get_pass_config", "get_pass_default_config"), _given_default),
    **{"set_options": set_options, "reset_options": reset_options, "CubeTile": CubeTile},
    "set_semantic_label": control.set_semantic_label,
}
