"""The grouped matrix product of a mixture of experts: each group of rows has its own weights."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from farm.base.errors import InputError
from farm.ops.case import Case
from farm.ops.params import COMMON_GIVENS, Param, boolean, by_name, one_of
from farm.ops.products.group_sizes import parse_group_sizes, rows_of_groups
from farm.ops.products.matmul_product import WEIGHT_BITS, Product
from farm.ops.products.quant_matmul import SCHEME_HELP, QuantMatmul
from farm.ops.vector.halves import check_even

_MOST_ROWS = 2**31 - 1  # `group_ends` is int32


class GroupedMatmul(QuantMatmul):
    name = "grouped_matmul"
    summary = "out[rows of g] = a[rows of g] @ b[g]; a shape is groups, m (all rows), k, n"
    ranks = range(4, 5)
    family = "grouped"
    vendor_types = ("GroupedMatmul", "GroupedMatmulSwigluQuant")
    profiler_reader = "grouped"
    check_name = "farm.ops.checks.grouped:GroupedMatmulCheck"
    problem_params = by_name(
        *COMMON_GIVENS,
        Param(
            "group_sizes",
            "even",
            parse_group_sizes,
            'the rows of each group as text, such as "300 0 212"; even; random: each row joins any '
            "group alike; skewed: a few groups draw most rows",
            of_problem=True,
        ),
        Param("scheme", "none", one_of("none", *WEIGHT_BITS), f"none, or {SCHEME_HELP}", True),
        *(QuantMatmul.problem_params[name] for name in ("group_size", "b_trans", "b_format")),
        Param(
            "swiglu",
            False,
            boolean,
            "out = silu(first half of the product's columns) * second half, so it is n / 2 wide",
            of_problem=True,
        ),
    )

    def shape_axes(self, rank: int) -> tuple[str, ...]:
        return ("groups", "m", "k", "n")

    def validate(self, case: Case) -> None:
        super().validate(case)
        if case.shape[1] > _MOST_ROWS:
            raise InputError(f"{case.shape[1]:,} rows are too many: the limit is {_MOST_ROWS:,}")
        if case.params["swiglu"]:
            check_even("swiglu", "n", case.shape[-1], case.shape)
        rows_of_groups(case.params["group_sizes"], *case.shape[:2])

    def canonical_params(self, case: Case) -> dict[str, Any]:
        is_even = Product.of(case).group_rows == rows_of_groups("even", *case.shape[:2])
        return super().canonical_params(case) | ({"group_sizes": "even"} if is_even else {})

    def known_inputs(self, case: Case) -> Mapping[str, np.ndarray]:
        return {"group_ends": np.cumsum(Product.of(case).group_rows)}

    def unneeded_bytes(self, case: Case) -> int:
        """The weights and scales of the groups that have no rows are not needed either."""
        groups, used = case.shape[0], Product.of(case).used_groups
        per_group = sum(
            operand.size_bytes for operand in self.inputs(case) if operand.name in ("b", "b_scale")
        )
        return super().unneeded_bytes(case) + per_group // groups * (groups - used)

    def verification_bytes(self, case: Case) -> int:
        both_halves = 2 * self.outputs(case)[0].float64_bytes if case.params["swiglu"] else 0
        return super().verification_bytes(case) + both_halves


GROUPED_MATMUL = GroupedMatmul()
OPS = (GROUPED_MATMUL,)
