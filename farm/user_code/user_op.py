"""An op with a user's kernel, as a job plans it. The user's code does not run here."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

from farm.device_sim import Profile
from farm.device_sim.dtypes import DTYPES
from farm.ops import OPS, source_digest
from farm.ops.base import Case, Op
from farm.ops.params import COMMON, Param, by_name, scalar
from farm.ops.tile_forms import TILE_FORMS, Tile
from farm.user_code.sources import Reference


@dataclass(frozen=True)
class OwnOp:
    """What a child process found out about `op: file.py:name`."""

    reference: Reference
    axes: tuple[str, ...]
    params: tuple[tuple[str, Any], ...]
    tile: str


@dataclass(frozen=True)
class Slot:
    name: str
    kind: str  # vector or cube
    line: int | None = None  # a setter's; else the slot is the parameter of that name


@dataclass(frozen=True)
class UserKernel:
    """All that a worker needs, besides the case, to run a user's kernel."""

    op: str | OwnOp
    reference: Reference
    params: tuple[tuple[str, Any], ...] = ()  # its own that the sweep sets, with their defaults
    slots: tuple[Slot, ...] = ()

    @property
    def files(self) -> set[str]:
        return {module.file for its in self.references for module in its.source.modules}

    @property
    def references(self) -> list[Reference]:
        return [self.reference, *([self.op.reference] if isinstance(self.op, OwnOp) else [])]


class UserOp(Op):
    """Slots and the kernel's own params are params of it; None leaves one as written."""

    def __init__(self, user: UserKernel) -> None:
        self.user, op = user, user.op
        self._axes: tuple[str, ...]
        self.base = OPS[op] if isinstance(op, str) else None
        self.kernels = {str(user.reference): self._elsewhere}
        if isinstance(op, str):
            self._like, self._axes = OPS[op], ()
            self.name, self.dtypes, self.ranks = op, OPS[op].dtypes, OPS[op].ranks
            self.smallest_size, params = OPS[op].smallest_size, dict(OPS[op].params)
        else:
            self._like = OPS["matmul" if op.tile == "cube" else "add"]
            self.name, self.dtypes, self._axes = str(op.reference), tuple(DTYPES), op.axes
            self.ranks = range(len(op.axes), len(op.axes) + 1) if op.axes else self._like.ranks
            given = (Param(name, default, scalar, "", True) for name, default in op.params)
            params = by_name(*COMMON, *given)
        self.tile_form = self._like.tile_form
        self.params = params | by_name(
            *(Param(name, default, scalar, "") for name, default in user.params),
            *(Param(slot.name, None, TILE_FORMS[slot.kind].parse, "") for slot in user.slots),
        )
        digests = [_frontends_digest(), *(its.source.digest for its in user.references)]
        self.own_digest = hashlib.sha256("".join(digests).encode()).hexdigest()[:16]

    def shape_axes(self, rank: int) -> tuple[str, ...]:
        return self._axes or self._like.shape_axes(rank)

    def loop_axes(self, rank: int) -> str:
        return self._like.loop_axes(rank)

    def validate(self, case: Case) -> None:
        if self.base:
            self.base.validate(case)
        else:
            super().validate(case)

    def canonical_params(self, case: Case) -> dict[str, Any]:
        return self.base.canonical_params(case) if self.base else dict(case.params)

    def auto_tiles(self, case: Case, profile: Profile) -> list[Tile]:
        """Those of the built-in op that is most like this one."""
        like, own = self._like, dict(self.user.params)
        params = {name: param.default for name, param in like.params.items()}
        if self.base:
            params |= {name: case.params[name] for name in params if name not in own}
        shape = ((1,) * (like.ranks[0] - len(case.shape)) + case.shape)[-like.ranks[-1] :]
        dtype = case.dtype if case.dtype in like.dtypes else "float32"
        order = like.loop_axes(len(shape))
        similar = replace(case, shape=shape, dtype=dtype, params=params, loop_order=order)
        return like.auto_tiles(similar, profile)

    def repairs(self, case: Case) -> Iterator[Tile]:
        return iter(())

    def _elsewhere(self, *_: Any) -> NoReturn:
        raise NotImplementedError("only a process that may run users' code knows this")

    inputs = outputs = flops = tile_count = _elsewhere  # type: ignore[assignment]
    candidate_tiles = reference = tolerance = _elsewhere  # type: ignore[assignment]


user_op = cache(UserOp)


@cache
def _frontends_digest() -> str:
    files = sorted(Path(__file__).parent.rglob("*.py"))
    content = b"".join(file.read_bytes() for file in files)
    return source_digest(OPS["add"], "tiled") + hashlib.sha256(content).hexdigest()
