"""What a tensor-level trace records, and the tile settings in force."""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import count
from math import prod
from types import FrameType
from typing import Any

import numpy as np

from farm.device_sim import KernelFault, RuleViolation, isa, limits
from farm.device_sim.source_lines import Line, line_of
from farm.frontends.kernel import Call, Setter, not_dense
from farm.frontends.pypto.graph import Graph, Operation, Shape, Storage, Value
from farm.frontends.pypto.tasks.options import NO_MERGES, Merges, Stitching
from farm.frontends.pypto.tasks.vector_stage import halved
from farm.frontends.tracing.faults import fault, place, violation
from farm.frontends.tracing.source import callers, syntax_tree, user_frame, user_line
from farm.frontends.tracing.trace import BaseTrace
from farm.frontends.tracing.variables import variable_among
from farm.kernels.anatomy import Tiling
from farm.kernels.targets.target import Limit
from farm.ops.tile_forms import Tile

_OWN_TILE_ELEMENTS = 8192
MAX_OPS = 500_000


def require(*limits: Limit) -> None:
    for limit in limits:
        if not limit.holds:
            raise violation(limit.rule, limit.reason())


def cannot_be_dense(value: Value, action: str) -> KernelFault:
    assert isinstance(value.base, Storage)
    return fault(not_dense(value.base.name, value.base.memory_name, action))


def too_long(operations: float, line: Line) -> RuleViolation:
    advice = "use fewer turns of its loops, on larger views"
    return limits.too_long(operations, MAX_OPS, "operations", place(line), advice)


def own_tile(shape: Shape, keep: int | None = None) -> Shape:
    """A tile for work whose tile the user does not choose."""
    tile = tuple(max(1, size) for size in shape)
    while prod(tile) > _OWN_TILE_ELEMENTS and (smaller := halved(tile, keep)):
        tile = smaller
    return tuple(min(size, _OWN_TILE_ELEMENTS) for size in tile)


@dataclass(frozen=True)
class Tiles:
    vector: Shape = ()
    cube: Tile = ()
    split_k: bool = False
    has_lone_flag: bool = (
        False  # the cube's setter had a fourth argument, whose meaning has changed
    )
    vector_line: Line = ("", 0)  # of the setter
    cube_line: Line = ("", 0)
    merges: Merges = NO_MERGES

    def behind(self, kind: str, tile: Tile) -> Tiling | None:
        """The setter that gave an op of this kind its tile, unless the farm chose that."""
        if kind == "matmul":
            return Tiling(self.cube_line, "cube", self.cube)
        is_users = bool(tile) and sorted(tile) == sorted(self.vector[: len(tile)])  # or transposed
        is_users |= kind in ("sort", "scan", "thin")
        return Tiling(self.vector_line, "vector", self.vector) if self.vector and is_users else None


@dataclass(frozen=True)
class _Branch:
    frame: FrameType
    lines: range
    tiles_before: Tiles


@lru_cache(maxsize=32)
def _branch_lines(tree: ast.Module) -> dict[int, range]:
    """For each line of the test of an `if`, the lines of its arms."""
    return {
        line: range(node.body[0].lineno, (node.end_lineno or 0) + 1)
        for node in ast.walk(tree)
        if isinstance(node, ast.If)
        for line in range(node.lineno, (node.test.end_lineno or 0) + 1)
    }


class Settings:
    """Tiles set in a loop's body, or under a symbolic condition, last until that scope ends."""

    def __init__(self, tiles: Tiles) -> None:
        self._tiles = tiles
        self.stitching = Stitching()  # for a whole launch, wherever it is set
        self._branches: list[_Branch] = []
        self._sources: dict[str, dict[int, range]] = {}

    @property
    def tiles(self) -> Tiles:
        while self._branches and not _is_running(self._branches[-1]):
            self._tiles = self._branches.pop().tiles_before
        return self._tiles

    def change(self, **changes: Any) -> None:
        self._tiles = replace(self.tiles, **changes)

    def enter_branch(self) -> None:
        frame = user_frame()
        file = frame.f_code.co_filename
        if file not in self._sources:
            self._sources[file] = _branch_lines(syntax_tree(file, frame.f_globals))
        if lines := self._sources[file].get(frame.f_lineno):
            before = self.tiles
            self._branches.append(_Branch(frame, lines, before))

    @contextmanager
    def scoped(self) -> Iterator[None]:
        tiles, branches = self.tiles, self._branches
        self._branches = []
        try:
            yield
        finally:
            self._tiles, self._branches = tiles, branches


def _is_running(branch: _Branch) -> bool:
    frame: FrameType | None = sys._getframe(1)
    while frame and frame is not branch.frame:
        frame = frame.f_back
    return frame is not None and frame.f_lineno in branch.lines


class Trace(BaseTrace):
    def __init__(self, call: Call, tiles: Tiles) -> None:
        super().__init__(call)
        self.settings = Settings(tiles)
        self.settings.stitching = OUTSIDE_KERNELS.stitching
        self.arguments: dict[Storage, str] = {}  # with their roles
        self.ops: list[Operation] = []
        self.setters: dict[tuple[str, int], Setter] = {}
        self.ignored_options: dict[str, None] = {}
        self.computed: dict[tuple[Operation | Storage, int], np.ndarray | None] = {}
        self.numbers = count(1)
        self.scope = 0
        self.graph = Graph(0)
        self._graph_at: dict[int, Graph] = {}  # by the number of ops before
        self.iterations: tuple[tuple[int, int], ...] = ()

    def start_graph(self, turns: int = 1, submits: bool = False) -> None:
        self.graph = Graph(next(self.numbers), turns, self.graph.submits + submits)

    def read(self, value: Value) -> Value:
        """What a storage holds now, which later writes will not change."""
        return replace(value, time=len(self.ops))

    def record(
        self, kind: str, operands: tuple, shape: Shape, dtype: str, **more: Any
    ) -> Operation:
        if len(self.ops) >= MAX_OPS:
            raise too_long(0, user_line())
        frame, tiling = user_frame(), self.settings.tiles.behind(kind, more.get("tile", ()))
        if kind in ("map", "reduce", "partial", "write"):
            domain = shape if kind == "map" else operands[0].valid
            tile = [max(1, min(pair)) for pair in zip(more["tile"], domain, strict=False)]
            more["tile"] = (*[1] * (len(tile) - isa.RANK), *tile[-isa.RANK :])
        is_empty = 0 in shape
        if not is_empty and "order" not in more:
            operands = tuple(map(self.preserved, operands))
        op = Operation(
            kind=kind,
            operands=operands,
            shape=shape,
            dtype=dtype,
            line=line_of(frame),
            variable=variable_among(callers(frame)),
            tiling=tiling,
            merges=self.settings.tiles.merges,
            scope=self.scope,
            iterations=self.iterations,
            **{"order": len(self.ops), "graph": self.graph, **more},
        )
        if not is_empty:
            if op.target and isinstance(op.target.base, Storage):
                op.target.base.writes.append(op)
                for storage in op.target.base.sharers or [op.target.base]:
                    storage.last_write = len(self.ops)
            self._graph_at[len(self.ops)] = self.graph
            self.ops.append(op)
        return op

    def preserved(self, operand: Any) -> Any:
        """A value whose storage has been written since it was read is copied before that write."""
        base = operand.base if isinstance(operand, Value) else None
        if not isinstance(base, Storage) or base.last_write < operand.time:
            return operand
        more = {"function": "copy", "tile": own_tile(operand.valid), "order": operand.time - 0.5}
        more["graph"] = self._graph_at[operand.time]
        copy = self.record("map", (operand,), operand.valid, base.dtype, **more)
        return Value.of(copy, operand.shape)


OUTSIDE_KERNELS = Settings(Tiles())  # what a script sets at its top level; kernels start from it


def current() -> Trace:
    if (trace := Trace.active()) is None:
        raise fault("PyPTO's operations work only inside a kernel marked with @pypto.frontend.jit")
    return trace


def settings() -> Settings:
    trace = Trace.active()
    return trace.settings if trace else OUTSIDE_KERNELS
