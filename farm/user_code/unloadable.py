"""A candidate that cannot be run. It stands in the batch, so that each problem has its row."""

from collections.abc import Collection, Sequence
from typing import Any, NoReturn

from farm.base.errors import FarmError
from farm.ops.base import Op
from farm.ops.case import Case
from farm.user_code.kernel import KernelFacts, UserKernel
from farm.user_code.sources import Reference


class Unloadable(UserKernel):
    def __init__(
        self,
        op: str | Op,
        reference: Reference,
        error: FarmError,
        others_params: Sequence[str],
        fixed_params: dict[str, Any],
    ) -> None:
        """`fixed_params` are those of its neighbours, whose problems it then shares."""
        facts = KernelFacts(complete=True, traced=True)
        super().__init__(op, reference, facts, {}, (), True, others_params)
        self.error, self.fixed_params = error, fixed_params

    def __reduce__(self) -> tuple[Any, ...]:
        op, *_ = super().__reduce__()[1]
        return Unloadable, (op, self.reference, self.error, self.others_params, self.fixed_params)

    @property
    def taken_params(self) -> Collection[str]:  # type: ignore[override]
        return self.op.problem_params

    def warm_up(self, case: Case) -> None:
        """Its file is never imported again."""

    def traced(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise self.error

    def build(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise self.error
