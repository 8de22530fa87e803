"""What the cards of a parallel model send to each other. Only its time is simulated."""

from farm.ops.base import Op
from farm.ops.case import Case, Operand
from farm.ops.params import Param, by_name, whole_number

MAX_CARDS = 4096
_FLOATS = ("float32", "float16", "bfloat16")

CARDS = Param(
    "cards",
    2,
    whole_number(2, MAX_CARDS),
    "the cards that take part; on an A3, the dies",
    of_problem=True,
)


class Communication(Op):
    """One card's part in it. The other cards are not simulated, so there are no values to check."""

    is_communication = True
    ranks = range(2, 3)
    problem_params = by_name(CARDS)
    check_name = None
    family = "communication"

    def __init__(self, name: str, summary: str, dtypes: tuple[str, ...]) -> None:
        self.name, self.summary, self.dtypes = name, summary, dtypes

    def shape_axes(self, rank: int) -> tuple[str, ...]:
        return ("rows", "width")

    def inputs(self, case: Case) -> list[Operand]:
        return [Operand("x", case.shape, case.dtype)]

    def outputs(self, case: Case) -> list[Operand]:
        return [Operand("out", case.shape, case.dtype)]

    def flops(self, case: Case) -> int:
        return 0

    def verification_bytes(self, case: Case) -> int:
        return 0


ALL_REDUCE = Communication(
    "all_reduce", "each card contributes a tensor of this shape, and gets the sum of all", _FLOATS
)
ALL_TO_ALL = Communication(
    "all_to_all",
    "each card deals a tensor of this shape out evenly over all cards, itself included",
    (*_FLOATS, "int8"),
)
OPS = (ALL_REDUCE, ALL_TO_ALL)
