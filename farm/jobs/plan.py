"""What each sweep of a job names: its problems, and its trials where a problem is shared."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np

from farm.jobs.block import Block, Setting
from farm.jobs.cross_product import CrossProduct
from farm.jobs.expansion import trials_of
from farm.jobs.searches import Search
from farm.ops.case import Shape
from farm.store.rows import params_text
from farm.store.schema import Planned


class _Problem(NamedTuple):
    problem_id: str
    block: Block
    device: str
    shape: Shape
    setting: Setting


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
        for problem_id, block, device, shape, setting in self._problems():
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
        for _, block, *_ in self._problems():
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
        ids = np.fromiter((problem.problem_id for problem in self._problems()), "S16")
        ids.sort()
        return frozenset(problem_id.decode() for problem_id in ids[1:][ids[1:] == ids[:-1]])

    def members(self) -> Iterator[tuple[int, str]]:
        """The sweep's index and the id of each trial that a plain sweep has of a shared problem."""
        if not (shared := self.shared_problems):
            return
        for product in self._products:
            if any(problem.problem_id in shared for problem in _problems_of(product)):
                block = product.block
                for trial in trials_of(block, product.choices(product.points), self._seed):
                    if trial.problem_id in shared:
                        yield block.sweep_index, trial.trial_id

    def _problems(self) -> Iterator[_Problem]:
        for _, sweep in groupby(self._parts, _sweep_index):
            parts, seen = list(sweep), set()
            for problem in (each for part in parts for each in _problems_of(part)):
                if problem.problem_id not in seen:
                    yield problem
                    if len(parts) > 1:  # only another kernel can repeat a problem
                        seen.add(problem.problem_id)


def _sweep_index(part: CrossProduct | Search) -> int:
    return part.block.sweep_index


def _problems_of(part: CrossProduct | Search) -> Iterator[_Problem]:
    block = part.block
    if isinstance(part, Search):
        yield _Problem(part.problem_id, block, part.device.name, part.shape, part.setting)
    else:
        yield from (_Problem(block.problem_id(*found), block, *found) for found in part.problems())
