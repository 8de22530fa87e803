"""What each sweep of a job names: its problems, and its trials where a problem is shared."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np

from farm.jobs import expansion, identity
from farm.jobs.block import Block, Setting
from farm.jobs.cross_product import CrossProduct, shapes_of
from farm.jobs.searches import Search
from farm.ops.case import Shape
from farm.store.rows import params_text
from farm.store.schema import Planned


class _Problem(NamedTuple):
    block: Block
    device: str
    shape: Shape
    setting: Setting

    @property
    def problem_id(self) -> str:
        setting = self.setting
        names = self.device, self.block.op.name
        return identity.problem_id(*names, self.shape, setting.dtype, setting.problem_key)


class Plan:
    """A job may have millions of problems, so they are listed anew each time, and never held."""

    def __init__(
        self, products: Sequence[CrossProduct], searches: Sequence[Search], seed: int
    ) -> None:
        self._products, self._seed = products, seed
        parts: list[CrossProduct | Search] = [*products, *searches]
        self._parts = sorted(parts, key=_sweep_index)

    @property
    def has_counts(self) -> bool:
        return any(part.block.count or part.block.board_us for part in self._parts)

    def rows(self) -> Iterator[Planned]:
        """One for each sweep and problem, in the job's order."""
        for problem_id, (block, device, shape, setting) in self._problems():
            given = {name for name, param in block.like.params.items() if param.of_problem}
            yield Planned(
                sweep_index=block.sweep_index,
                sweep=block.label,
                launches=block.count or 1,
                problem_id=problem_id,
                device=device,
                timing="measured" if block.devices[device].is_measured else "simulated",
                op=block.op.name,
                dtype=setting.dtype,
                shape=shape,
                params=params_text({n: v for n, v in setting.params.items() if n in given}),
                board_us=block.board_us,
            )

    def check_board_times(self) -> None:
        """A time on a board is that of one problem on one device."""
        if not any(part.block.board_us for part in self._parts):
            return
        seen = set()
        for _, (block, *_) in self._problems():
            if block.board_us and block.sweep_index in seen:
                message = "it is the time of one problem on one device; give each its own sweep"
                raise block.error("board_us", message)
            seen.add(block.sweep_index)

    @cached_property
    def shared_problems(self) -> frozenset[str]:
        """The ids of the problems that several sweeps name."""
        ops = {part.block.sweep_index: part.block.op.name for part in self._parts}.values()
        if len(set(ops)) == len(ops):
            return frozenset()
        ids = np.fromiter((problem_id for problem_id, _ in self._problems()), "S16")
        ids.sort()
        return frozenset(problem_id.decode() for problem_id in ids[1:][ids[1:] == ids[:-1]])

    def members(self) -> Iterator[tuple[int, str]]:
        """The sweep's index and the id of each trial that a plain sweep has of a shared problem."""
        if not (shared := self.shared_problems):
            return
        kept = _kept_settings(self._products)
        sharing = [
            product
            for product in self._products
            if any(problem.problem_id in shared for problem in _problems_of(product, kept))
        ]
        for block, trial in expansion.own_trials(sharing, self._seed):
            if trial.problem_id in shared:
                yield block.sweep_index, trial.trial_id

    def _problems(self) -> Iterator[tuple[str, _Problem]]:
        kept = _kept_settings(self._products)
        for _, sweep in groupby(self._parts, _sweep_index):
            parts, seen = list(sweep), set()
            for problem in (each for part in parts for each in _problems_of(part, kept)):
                if (problem_id := problem.problem_id) not in seen:
                    yield problem_id, problem
                    if len(parts) > 1:  # only another kernel can repeat a problem
                        seen.add(problem_id)


def _sweep_index(part: CrossProduct | Search) -> int:
    return part.block.sweep_index


def _kept_settings(products: Sequence[CrossProduct]) -> Iterator[expansion.Rows]:
    return expansion.kept_settings([each for each in products if each.block.where is not None])


def _problems_of(part: CrossProduct | Search, kept: Iterator[expansion.Rows]) -> Iterator[_Problem]:
    """A product with a `where` takes the next entry of `kept`, so parts must come in order."""
    block = part.block
    if isinstance(part, Search):
        yield _Problem(block, part.device.name, part.shape, part.setting)
        return
    places: Iterable[tuple[str, Shape, Setting]]
    if block.where is None:
        settings = list({(s.dtype, s.problem_key): s for s in block.settings if s.swept}.values())
        places = (
            (device, shape, setting)
            for device in block.devices
            for shape in shapes_of(block)
            for setting in settings
        )
    else:
        places = (
            (device, tuple(map(int, shape.split(","))), block.settings[at])
            for device, shape, at in next(kept)
        )
    # The settings of one problem are adjacent.
    for _, same in groupby(
        places, lambda place: (*place[:2], place[2].dtype, place[2].problem_key)
    ):
        yield _Problem(block, *next(same))
