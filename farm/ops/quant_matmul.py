"""The quantised matrix product: its operands and reference."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import floor, log2, prod
from typing import TYPE_CHECKING, Any

import numpy as np

from farm.device_sim.dtypes import DTYPES
from farm.device_sim.scalars import ceil_div
from farm.ops.base import Op
from farm.ops.case import Case, Operand, Tolerance
from farm.ops.matmul import Matmul, a_and_b, factors, in_rows
from farm.ops.matmul_product import WEIGHT_BITS, Product
from farm.ops.params import Param, by_name, one_of, whole_number
from farm.ops.vector_op import FLOATS

if TYPE_CHECKING:
    import torch

GROUP_SIZE = Param(
    "group_size",
    128,
    whole_number(1, 1 << 30),
    "with w4a16: weights along k that share a scale",
    of_problem=True,
)
SCHEME_HELP = (
    "w8a8: int8 operands, with scales per row and per column; w8a16: int8 weights with scales per "
    "column; w4a16: 4-bit weights, two to a byte, with scales per group and column"
)
_SCALE_OCTAVES = 4  # scales differ by up to so many powers of two, so a misplaced one shows
_FLOAT32_EPSILON = DTYPES["float32"].epsilon


def _unpacked(packed: torch.Tensor) -> torch.Tensor:
    import torch

    return torch.stack([(packed << 4) >> 4, packed >> 4], -1).flatten(-2)


class QuantMatmul(Matmul):
    name = "quant_matmul"
    summary = "out = (a * a_scale) @ (b * b_scale), with integer weights b; a shape is as matmul's"
    dtypes: tuple[str, ...] = FLOATS
    default_dtype = "float16"
    problem_params = by_name(
        *(its for its in Matmul.problem_params.values() if its.name != "out_dtype"),
        Param("scheme", "w8a8", one_of(*WEIGHT_BITS), SCHEME_HELP, of_problem=True),
        GROUP_SIZE,
    )

    def validate(self, case: Case) -> None:
        Op.validate(self, case)  # it has no `out_dtype` to check

    def canonical_params(self, case: Case) -> dict[str, Any]:
        has_groups = case.params["scheme"] == "w4a16"
        return dict(case.params) | ({} if has_groups else {"group_size": GROUP_SIZE.default})

    def inputs(self, case: Case) -> list[Operand]:
        product = Product.of(case)
        groups = [ceil_div(product.k, product.scale_depth)] * (product.scheme == "w4a16")
        scale_dtype = "float32" if product.scales_sums else case.dtype
        further = {
            "a_scale": ((*product.batches, product.m), scale_dtype),
            "b_scale": ((*product.b_matrices, *groups, product.n), scale_dtype),
            "bias": ((product.n,), case.dtype),
            "group_ends": (product.b_matrices, "int32"),
        }
        return a_and_b(product) + [Operand(name, *further[name]) for name in product.further_inputs]

    def outputs(self, case: Case) -> list[Operand]:
        product = Product.of(case)
        return [Operand("out", (*product.batches, product.m, product.n), case.dtype)]

    def exact_inputs(self, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """B stays as it is, since the reference widens one of its matrices at a time."""
        return [its if place == 1 else its.double() for place, its in enumerate(inputs)]

    def verification_bytes(self, case: Case) -> int:
        product, (a, b, *further) = Product.of(case), self.inputs(case)
        held = sum(its.size_bytes + its.float64_bytes for its in [a, *further, *self.outputs(case)])
        # Floats are drawn as float32. One matrix of B is put in rows, unpacked and made float64.
        drawn = 4 * prod(b.shape) * DTYPES[b.dtype].is_float
        return held + b.size_bytes + max(drawn, 11 * product.k * product.n) + a.float64_bytes

    def make_telling(self, case: Case, seed: int, *inputs: torch.Tensor) -> None:
        """Scales bring the integers back to the size of other ops' inputs. Those of widened weights
        are powers of two, so that it makes no difference where a kernel applies them."""
        import torch

        product, chance = Product.of(case), np.random.default_rng(seed)
        largest = self._largest_scale(case)
        for name, tensor in zip(product.further_inputs, inputs[2:], strict=True):
            if name.endswith("_scale"):
                octaves = chance.uniform(0, _SCALE_OCTAVES, tensor.shape)
                octaves = octaves if product.scales_sums else np.floor(octaves)
                tensor.copy_(torch.from_numpy(largest * 2**-octaves))

    def _largest_scale(self, case: Case) -> float:
        largest_integer = 2 ** (WEIGHT_BITS[case.params["scheme"]] - 1)
        return 2.0 ** floor(log2(self.spread(case))) / largest_integer

    def _matrices(self, product: Product) -> Iterator[tuple[Any, Any]]:
        """The index of each matrix of A and of the output, and that of its matrix of B."""
        return ((batch, batch) for batch in np.ndindex(product.batches))

    def reference(self, case: Case, *inputs: torch.Tensor) -> list[torch.Tensor]:
        product, (all_a, all_b, *others) = Product.of(case), inputs
        further = dict(zip(product.further_inputs, others, strict=True))
        out = all_a.new_empty(self.outputs(case)[0].shape)
        for rows, matrix in self._matrices(product):
            b = in_rows(case, all_b[matrix])
            a, b = factors(case, all_a[rows], _unpacked(b) if product.scheme == "w4a16" else b)
            b = b.double()
            if "a_scale" in further:
                a = a * further["a_scale"][rows][:, None]
            if "b_scale" in further:
                scales = further["b_scale"][matrix].reshape(-1, product.n)
                for weights, scale in zip(b.split(product.scale_depth), scales, strict=True):
                    weights *= scale
            out[rows].addmm_(a, b, beta=0)
        return [out.add_(further["bias"]) if product.has_bias else out]

    def tolerance(self, case: Case, *inputs: torch.Tensor) -> Tolerance:
        product, dtype, spread = Product.of(case), DTYPES[case.dtype], self.spread(case)
        # Integer sums are exact. A float32 sum's error grows with each term, and with the sum.
        roundings = 1 if product.scales_sums else product.k
        atol = (4 * roundings * spread**2 + 32 * spread * product.has_bias) * _FLOAT32_EPSILON
        return Tolerance(dtype.epsilon + 4 * _FLOAT32_EPSILON, atol + dtype.smallest, spread**2)


OPS = (QuantMatmul(),)
