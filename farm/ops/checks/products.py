"""Checks of the matrix products: plain, quantised and grouped."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import floor, log2, sqrt
from typing import Any

import numpy as np
import torch

from farm.ops.checks.base import Check, Tensors
from farm.ops.checks.hard_rows import HardRows, RowKind, row_shape
from farm.ops.checks.probe import Tolerance
from farm.ops.checks.telling_inputs import (
    FLOAT16_LARGEST,
    cancel_products,
    cancelled_tolerance,
    largest_scale_of_sums,
)

_SCALE_OCTAVES = 4  # scales differ by up to so many powers of two, so a misplaced one shows


class MatmulCheck(Check):
    @property
    def depth(self) -> int:
        return self.shape[-2]

    @property
    def large_scale(self) -> float:
        # As large as leaves nearly every sum within float16's range.
        return sqrt(FLOAT16_LARGEST / (8 * sqrt(self.depth)))

    @property
    def special_share(self) -> float:
        # One infinity spoils a whole row or column; most must stay finite to be worth checking.
        return 0.2 / self.depth

    def in_rows(self, b: torch.Tensor) -> torch.Tensor:
        """B in row-major order. From the fractal layout it may be a copy, with padded rows."""
        return b.transpose(-2, -3).flatten(-2) if self.params["b_format"] == "nz" else b

    def factors(self, a: torch.Tensor, b: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Views of A as m by k and of B as k by n, however they are stored."""
        b = b.mT if self.params["b_trans"] else b
        return a.mT if self.params.get("a_trans") else a, b[..., : self.depth, : self.shape[-1]]

    def make_telling(self, *inputs: torch.Tensor) -> None:
        """Edit A and B, as they are stored, so that every term of their sums counts."""
        a, b = inputs[:2]
        plain_b = self.in_rows(b)
        cancel_products(*self.factors(a, plain_b), self.spread)
        if plain_b.data_ptr() != b.data_ptr():
            b.copy_(plain_b.unflatten(-1, (-1, b.shape[-1])).transpose(-2, -3))

    def reference(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        a, b, *bias = inputs
        a, b = self.factors(a, self.in_rows(b))
        return [a @ b + bias[0] if bias else a @ b]

    def tolerance(self, *inputs: torch.Tensor) -> Tolerance:
        if self.dtype == "int8":
            return Tolerance(0, 0)
        return cancelled_tolerance(self, self.depth, self.spread**2)

    @property
    def rows_shape(self) -> Sequence[int]:
        return row_shape(self.outputs[0].shape, -1)

    @property
    def largest_scale(self) -> float:
        return largest_scale_of_sums(self, self.depth)

    def row_kinds(self) -> Sequence[RowKind]:
        return [] if self.dtype == "int8" else super().row_kinds()  # integers fill their range

    def hardened(self, rows: HardRows, *inputs: torch.Tensor) -> list[torch.Tensor]:
        a = inputs[0]
        return [
            rows.applied(a.mT).mT if self.params.get("a_trans") else rows.applied(a),
            *inputs[1:],
        ]


class QuantMatmulCheck(MatmulCheck):
    """It also knows the groups of a grouped product, whose scheme may be `none`."""

    @property
    def scheme(self) -> str:
        return self.params["scheme"]

    def _by_name(self, inputs: Tensors) -> dict[str, torch.Tensor]:
        return {operand.name: tensor for operand, tensor in zip(self.inputs, inputs, strict=True)}

    def _matrices(self) -> Iterator[tuple[Any, Any]]:
        """The index of each matrix of A and of the output, and that of its matrix of B."""
        if "group_ends" not in self.known:
            return ((batch, batch) for batch in np.ndindex(*self.shape[:-3]))
        spans = enumerate(pairwise([0, *map(int, self.known["group_ends"])]))
        return ((slice(start, end), group) for group, (start, end) in spans if end > start)

    def make_telling(self, *inputs: torch.Tensor) -> None:
        """Scales bring the integers back to the size of other ops' inputs. Those of widened weights
        are powers of two, so that it makes no difference where a kernel applies them."""
        if self.scheme == "none":
            for rows, group in self._matrices():
                super().make_telling(inputs[0][rows], inputs[1][group])
        chance = np.random.default_rng(self.seed)
        largest = 2.0 ** floor(log2(self.spread)) / (8 if self.scheme == "w4a16" else 128)
        for name, tensor in self._by_name(inputs).items():
            if name.endswith("_scale"):
                octaves = chance.uniform(0, _SCALE_OCTAVES, tensor.shape)
                octaves = octaves if self.scheme == "w8a8" else np.floor(octaves)
                tensor.copy_(torch.from_numpy(largest * 2**-octaves))

    def exact_inputs(self, inputs: Tensors) -> list[torch.Tensor]:
        """B stays as it is, since the reference widens one of its matrices at a time."""
        return [tensor if place == 1 else tensor.double() for place, tensor in enumerate(inputs)]

    def reference(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        given, has_groups = self._by_name(inputs), self.scheme == "w4a16"
        out = given["a"].new_empty((*self.outputs[0].shape[:-1], self.shape[-1]))
        for rows, matrix in self._matrices():
            b = self.in_rows(given["b"][matrix])
            if has_groups:  # two weights share a byte, the earlier in the low half
                b = torch.stack([(b << 4) >> 4, b >> 4], -1).flatten(-2)
            a, b = self.factors(given["a"][rows], b)
            b = b.double()
            if "a_scale" in given:
                a = a * given["a_scale"][rows][:, None]
            if "b_scale" in given:
                scales = given["b_scale"][matrix].reshape(-1, self.shape[-1])
                sharing = b.split(self.params["group_size"] if has_groups else self.depth)
                for weights, scale in zip(sharing, scales, strict=True):
                    weights *= scale
            out[rows].addmm_(a, b, beta=0)
        return [out.add_(given["bias"]) if "bias" in given else out]

    def tolerance(self, *inputs: torch.Tensor) -> Tolerance:
        if self.scheme == "none":
            return super().tolerance()
        # Integer sums are exact. A float32 sum's error grows with each term, and with the sum.
        roundings = 1 if self.scheme == "w8a8" else self.depth
        steps = 4 * roundings * self.spread**2 + 32 * self.spread * self.params.get("bias", False)
        return Tolerance(
            self.epsilon() + 4 * self.step,
            steps * self.step + self.smallest(),
            cancelled=self.spread**2,
        )

    def hardened(self, rows: HardRows, *inputs: torch.Tensor) -> list[torch.Tensor]:
        if self.scheme != "w8a8":
            return super().hardened(rows, *inputs)
        a, b, a_scale, *others = inputs
        return [a, b, rows.applied(a_scale[..., None])[..., 0], *others]
