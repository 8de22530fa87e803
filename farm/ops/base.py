"""What an op is: what is computed, from which operands, and how a result is checked.

Importing an op loads neither torch nor Numba, so the driver can plan a run cheaply.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from farm.base.errors import InputError
from farm.device_sim.dtypes import dtype_name
from farm.ops.case import Case, Operand, Shape
from farm.ops.params import COMMON_GIVENS, Param, by_name
from farm.ops.problem import Judge, Problem

if TYPE_CHECKING:
    import numpy as np

    from farm.ops.checks.base import Check


class Op(ABC):
    """All that the farm knows of an op. Tiles and other choices belong to its kernels.

    An op says in one of three ways how a result is checked. It gives a `reference` in torch, and
    is then checked as a user's own op is. It names a check of its own in `check_name`, which can
    be stricter. Or, if several answers are right, it gives an `own_problem` and no `check_name`.
    """

    name: str
    summary: str
    dtypes: tuple[str, ...]
    ranks: range
    problem_params: Mapping[str, Param] = by_name(*COMMON_GIVENS)
    default_dtype = "float32"
    has_inputs = True
    smallest_size = 1  # in a shape
    only_shape: Shape | None = None  # an op that brings its own inputs needs no `shapes`
    smaller_advice = "use a smaller shape"
    is_product = False  # `Product.of` describes its cases, and its kernels take cube tiles
    is_communication = False  # between cards: it has a time, but no tiles and no values
    module = __name__  # the module that defines the op, which the registry fills in

    # A static method from the case's params and the inputs, in float64, to a list of the outputs.
    # A board's script holds a copy of its text, so it may use no global name but `torch`.
    reference: Callable[..., Any] | None = None
    # A subclass of `Check`. It is named and not imported, because its module loads torch.
    check_name: str | None = "farm.ops.checks.own_op:OwnOpCheck"
    hard_inputs: tuple[str, ...] = ()  # with `own_problem`: the `inputs` that users' kernels get
    scratch_copies = 0  # float64 temporaries of a check, each as large as its largest input

    # The ops of one family run alike, so they share a figure for how far they are from a board.
    family = "other"
    # That figure is given only if a board has timed an op of this part of the family.
    subfamily = "plain"
    # What a profiler file calls the vendor's kernels for this op, less any suffix such as V2.
    vendor_types: tuple[str, ...] = ()
    # Which of `READERS`, in board/profiler/op_types.py, finds the case in such a kernel's tensors.
    profiler_reader: str | None = None

    @property
    def modules(self) -> list[str]:
        """The modules of the op and of its check, which its trials' fingerprints cover."""
        return [self.module, *([self.check_name.partition(":")[0]] if self.check_name else [])]

    @property
    def tiled_like(self) -> str:
        """The built-in op whose kernels spell tiles as this op's do."""
        return self.name

    @abstractmethod
    def shape_axes(self, rank: int) -> tuple[str, ...]:
        """Names of a shape's entries, as a grid of shapes spells them."""

    def dtype_named(self, spelling: str) -> str:
        return dtype_name(spelling)

    def validate(self, case: Case) -> None:
        """Raise InputError unless the shape, dtype and params make sense together."""
        if len(case.shape) not in self.ranks:
            ranks = " to ".join(map(str, sorted({self.ranks[0], self.ranks[-1]})))
            raise InputError(
                f"{self.name} takes shapes of {ranks} sizes, "
                f"but {list(case.shape)} has {len(case.shape)}"
            )

    def canonical_params(self, case: Case) -> dict[str, Any]:
        """`case.params`, with each value that merely spells out its default set to the default."""
        return dict(case.params)

    @abstractmethod
    def inputs(self, case: Case) -> list[Operand]: ...

    @abstractmethod
    def outputs(self, case: Case) -> list[Operand]: ...

    @abstractmethod
    def flops(self, case: Case) -> int: ...

    def minimum_bytes(self, case: Case) -> int:
        """Traffic if all that is needed is read once, and every output written once."""
        operands = self.inputs(case) + self.outputs(case)
        return sum(operand.size_bytes for operand in operands) - self.unneeded_bytes(case)

    def unneeded_bytes(self, case: Case) -> int:
        """The part of the inputs that no copy need move. Known inputs are only read as scalars."""
        return sum(4 * table.size for table in self.known_inputs(case).values())

    def verification_bytes(self, case: Case) -> int:
        """About the most host memory that checking values takes. No larger shape needs less."""
        inputs, outputs = self.inputs(case), self.outputs(case)
        held = sum(each.size_bytes + each.float64_bytes for each in inputs + outputs)
        # Data is made in logical order, and then copied into storage order.
        reordered = sum(each.size_bytes for each in inputs if each.column_major)
        reordered += sum(each.float64_bytes for each in outputs if each.column_major)
        largest = max((each.float64_bytes for each in inputs), default=0)
        return held + reordered + self.scratch_copies * largest

    def problem(self, case: Case, seed: int) -> Problem:
        return Problem(self, case, seed)

    def known_inputs(self, case: Case) -> Mapping[str, np.ndarray]:
        """By name, the int32 inputs that steer a kernel. They decide its time, so they follow from
        the case and not from the seed."""
        return {}

    def check_class(self) -> type[Check]:
        assert self.check_name, f"{self.name} is not checked against a reference"
        return resolve_name(self.check_name)

    def check(self, case: Case, seed: int) -> Check:
        operands = (self.inputs(case), self.outputs(case), self.known_inputs(case))
        make: Callable[..., Check] = self.check_class()
        if self.reference:
            make = partial(make, function=partial(self.reference, case.params))
        return make(self.name, case.shape, case.dtype, case.params, *operands, seed)

    def own_problem(self, case: Case, seed: int) -> tuple[list[np.ndarray], Judge] | None:
        """Inputs and their judge, for an op that has more than one right answer."""
        return None
