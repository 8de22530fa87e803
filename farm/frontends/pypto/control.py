"""Loops, conditions, tile settings and options."""

from __future__ import annotations

import dis
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, wraps
from typing import Any

from farm.base.errors import InputError
from farm.frontends.kernel import Setter
from farm.frontends.pypto.refusals.versions import Refusers, note
from farm.frontends.pypto.scalars import SymbolicScalar, integers, unknown
from farm.frontends.pypto.tracing import MAX_OPS, Trace, current, settings, too_long
from farm.frontends.tracing.faults import fault, violation
from farm.frontends.tracing.source import user_line
from farm.frontends.tracing.unrolling import paced
from farm.ops.tile_forms import CUBE_TILE, VECTOR_TILE, Tile, TileForm

_DOCUMENTED_RANK = 4


def _iterations(
    bounds: Sequence[int], unroll_list: Sequence[int] | None, submits: bool, parallel: bool,
    takes_turns_at_once: bool,
) -> Iterator[tuple[SymbolicScalar, int]]:  # fmt: skip
    """As many turns as a factor of `unroll_list` make one graph, the largest factor first."""
    trace, numbers = current(), integers("a loop's bounds", bounds)
    factors = {*integers("unroll_list", unroll_list or ()), 1}
    if not 1 <= len(numbers) <= 3 or numbers[2:] == (0,) or min(factors) < 1:
        raise fault("a loop takes [start,] stop[, step], a step other than 0 and positive factors")
    whole, done = range(*numbers), 0
    refusal = partial(too_long, line=user_line())
    outer, number = trace.iterations, next(trace.numbers)
    trace.start_graph(submits=bool(submits))
    try:
        for factor in sorted(factors, reverse=True):
            stride = factor if takes_turns_at_once else 1
            turns = range(done, len(whole) - (len(whole) - done) % factor, stride)
            for _ in paced(turns, lambda: len(trace.ops), MAX_OPS, refusal):
                index = unknown(whole[done])
                index.loop_range = range(whole.start, whole.stop, whole.step * stride)
                trace.scope = next(trace.numbers)
                if (done - turns.start) % factor == 0:
                    trace.start_graph(factor)
                if parallel:
                    trace.iterations = (*outer, (number, whole[done]))
                with trace.settings.scoped():
                    yield index, whole.step * stride
                done += stride
    finally:
        trace.scope, trace.iterations = next(trace.numbers), outer
        trace.start_graph()


def loop(
    *bounds: int,
    name: str | None = None,
    idx_name: str | None = None,
    unroll_list: Sequence[int] | None = None,
    submit_before_loop: bool = False,
    parallel: bool = False,
    **unknown: Any,  # PyPTO ignores them too
) -> Iterator[SymbolicScalar]:
    turns = _iterations(bounds, unroll_list, submit_before_loop, parallel, False)
    return (index for index, _ in turns)


def loop_unroll(
    *bounds: int,
    name: str | None = None,
    idx_name: str | None = None,
    unroll_list: Sequence[int] | None = None,
    submit_before_loop: bool = False,
    parallel: bool = False,
    **unknown: Any,
) -> Iterator[tuple[SymbolicScalar, int]]:
    return _iterations(bounds, unroll_list, submit_before_loop, parallel, True)


def _range_of(index: int) -> range:
    if (steps := getattr(index, "loop_range", None)) is None:
        raise fault("is_loop_begin and is_loop_end take the index of a pypto.loop itself")
    return steps


def is_loop_begin(index: int) -> SymbolicScalar:
    return unknown(int(index) == _range_of(index).start)


def is_loop_end(index: int) -> SymbolicScalar:
    steps = _range_of(index)
    return unknown(not range(int(index) + steps.step, steps.stop, steps.step))


def cond(condition: Any) -> Any:
    """Any function may test this, as PyPTO then records both arms."""
    return SymbolicScalar(int(condition)) if isinstance(condition, SymbolicScalar) else condition


def _tile_in_effect(kind: str, form: TileForm, written: Any) -> Tile:
    """A sweep's tile for this setter, or else the one written."""
    try:
        tile = form.parse(written)
    except InputError as error:
        raise violation("tile_form", error) from None
    if (trace := Trace.active()) is None:
        return tile
    line, chosen = user_line()[1], trace.call.tiles
    trace.setters.setdefault((kind, line), Setter(kind, line, tile))
    return form.parse(chosen.get(line) or chosen.get(kind) or tile)


def set_vec_tile_shapes(*sizes: int) -> None:
    tile = _tile_in_effect("vector", VECTOR_TILE, integers("tile sizes", sizes))
    if len(tile) > _DOCUMENTED_RANK and (trace := Trace.active()):
        trace.warn(f"PyPTO documents tiles of at most {_DOCUMENTED_RANK} sizes, not {list(tile)}")
    settings().change(vector=tile, vector_line=user_line())


def get_vec_tile_shapes() -> list[int]:
    return list(settings().tiles.vector)


def set_cube_tile_shapes(
    m: Sequence[int],
    k: Sequence[int],
    n: Sequence[int],
    *flags: bool,
    enable_split_k: bool = False,
    enable_multi_data_load: bool = True,
    set_l1_tile: bool | None = None,
) -> None:
    """A lone flag is `enable_split_k`. Earlier versions had `enable_multi_data_load` before it."""
    if len(flags) > 2:
        raise fault(f"set_cube_tile_shapes takes m, k, n and enable_split_k, but has {flags} too")
    if len(flags) + enable_split_k > 1 or set_l1_tile is not None:
        what = "a flag before the cube tile's `enable_split_k`"
        note(Refusers.SINCE_0_2_0, what, "it stood for enable_multi_data_load, so leave it out")
    tile = _tile_in_effect("cube", CUBE_TILE, [integers("tile sizes", s) for s in (m, k, n)])
    if not enable_multi_data_load and any(len(set(sizes)) > 1 for sizes in tile):
        raise violation(
            "l0_equals_l1",
            f"with enable_multi_data_load=False, L0 and L1 sizes must be equal, "
            f"not {[list(sizes) for sizes in tile]}",
        )
    settings().change(
        cube=tile,
        split_k=bool(enable_split_k or any(flags[-1:])),
        has_lone_flag=len(flags) == 1 and not enable_split_k,
        cube_line=user_line(),
    )


class _CubeSetting(list[Any]):
    """The three lists that PyPTO's tutorial shows. Its getter has since added `enable_split_k`,
    so a kernel that unpacks four values gets that too."""

    split_k = False

    def __iter__(self) -> Iterator[Any]:
        frame = sys._getframe(1)
        step, count = frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2]
        wants_flag = (dis.opname[step], count) == ("UNPACK_SEQUENCE", len(self) + 1)
        return iter(self[:] + [self.split_k] * wants_flag)


def get_cube_tile_shapes() -> list[Any]:
    tiles = settings().tiles
    m, k, n = tiles.cube or ((0, 0),) * 3
    setting = _CubeSetting([list(m), [*k[:2], k[-1]], list(n)])
    setting.split_k = tiles.split_k
    return setting


IGNORED_OUTSIDE_KERNELS: dict[str, None] = {}


def ignore(*names: str) -> None:
    trace = Trace.active()
    (trace.ignored_options if trace else IGNORED_OUTSIDE_KERNELS).update(dict.fromkeys(names))


def option_names(groups: Mapping[str, Any]) -> list[str]:
    """Each option's full name, such as `pass_options.enable_slice`."""
    names = []
    for group, given in groups.items():
        names += [f"{group}.{key}" for key in given] if isinstance(given, Mapping) else [group]
    return [name for name in names if name != "runtime_options.run_mode"]


def set_pass_options(*_: Any, **pass_options: Any) -> None:
    merges, rest = settings().tiles.merges.changed(pass_options)
    settings().change(merges=merges)
    ignore(*option_names({"pass_options": rest}))


def set_runtime_options(*_: Any, **runtime_options: Any) -> None:
    settings().stitching, rest = settings().stitching.changed(runtime_options)
    ignore(*option_names({"runtime_options": rest}))


def set_semantic_label(label: str) -> None:
    """Later versions of PyPTO take a label as a key of their merging options."""
    settings().change(merges=replace(settings().tiles.merges, label=str(label)))


def hint(name: str) -> Callable[..., None]:
    """A setter of tuning hints that the model ignores. It only notes their names."""

    def setter(*arguments: Any, **keywords: Any) -> None:
        ignore(*option_names({name: keywords or None}))

    return setter


class options:
    """Tuning hints, as a decorator or a context manager."""

    def __init__(self, name: str | None = None, **groups: Any) -> None:
        self._groups = groups
        self._scope = self._scoped()

    @contextmanager
    def _scoped(self) -> Iterator[None]:
        groups = dict(self._groups)
        with settings().scoped():
            if vector := groups.pop("vec_tile_shapes", None):
                set_vec_tile_shapes(*vector)
            if cube := groups.pop("cube_tile_shapes", None):
                set_cube_tile_shapes(*cube)
            set_pass_options(**groups.pop("pass_options", None) or {})
            set_runtime_options(**groups.pop("runtime_options", None) or {})
            ignore(*option_names(groups))
            yield

    def __enter__(self) -> None:
        self._scope = self._scoped()
        self._scope.__enter__()

    def __exit__(self, *error: Any) -> None:
        self._scope.__exit__(None, None, None)

    def __call__(self, function: Any) -> Any:
        if hasattr(function, "body"):  # a jit kernel
            function.body = self(function.body)
            return function

        @wraps(function)
        def with_options(*arguments: Any, **keywords: Any) -> Any:
            with self._scoped():
                return function(*arguments, **keywords)

        return with_options
