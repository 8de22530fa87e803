"""What the cube multiplies. Plain, quantised and grouped matmuls differ only in this record."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from math import lcm, prod
from typing import Any

import numpy as np

from farm.device_sim import RuleViolation, isa, rules
from farm.device_sim.dtypes import DTYPES
from farm.device_sim.scalars import ceil_div
from farm.ops.case import Case, Shape
from farm.ops.products.group_sizes import rows_of_groups
from farm.ops.tile_forms import Tile

WEIGHT_BITS = {"w8a8": 8, "w8a16": 8, "w4a16": 4}  # by quantisation scheme


def accumulator_dtype(dtype: str) -> str:
    return "float32" if DTYPES[dtype].is_float else "int32"


@dataclass(frozen=True)
class Product:
    batches: Shape
    m: int
    k: int
    n: int
    group_rows: tuple[int, ...]  # each group of rows has a B of its own; empty if there are none
    dtype: str  # of both operands, as they reach the cube
    scheme: str
    scale_depth: int  # weights along k that share a scale
    a_trans: bool
    b_trans: bool
    is_nz: bool
    has_bias: bool
    is_gated: bool  # the output is SwiGLU of the sums

    @classmethod
    def of(cls, case: Case) -> Product:
        *leading, m, k, n = case.shape
        params, is_grouped = case.params, "group_sizes" in case.params
        scheme = params.get("scheme", "none")
        return cls(
            batches=() if is_grouped else tuple(leading),
            m=m,
            k=k,
            n=n,
            group_rows=rows_of_groups(params["group_sizes"], leading[0], m) if is_grouped else (),
            dtype="int8" if scheme == "w8a8" else case.dtype,
            scheme=scheme,
            scale_depth=min(k, params["group_size"]) if scheme == "w4a16" else k,
            a_trans=params.get("a_trans", False),
            b_trans=params["b_trans"],
            is_nz=params["b_format"] == "nz",
            has_bias=params.get("bias", False),
            is_gated=params.get("swiglu", False),
        )

    @property
    def scales_sums(self) -> bool:
        """The cube multiplies integers, and the vector cores scale its sums."""
        return self.scheme == "w8a8"

    @property
    def widens_weights(self) -> bool:
        """The vector cores turn integer weights into floats, which the cube then multiplies."""
        return self.scheme in ("w8a16", "w4a16")

    @property
    def finishes_on_vector_cores(self) -> bool:
        return self.scales_sums or self.is_gated

    @property
    def uses_vector_cores(self) -> bool:
        return self.finishes_on_vector_cores or self.widens_weights

    @property
    def out_columns(self) -> int:
        return self.n // 2 if self.is_gated else self.n

    @property
    def pairs_halves(self) -> bool:
        """The cube follows each block of the gate with the same block of the second half.

        Vector cores that widen weights cannot also wait for sums, and no tile can start inside a
        block of the nz layout. SwiGLU then waits until all the sums are stored.
        """
        cuts_block = self.is_nz and not self.b_trans and self.out_columns % self.weights_per_block
        return self.is_gated and not self.widens_weights and not cuts_block

    @property
    def tiled_columns(self) -> int:
        """The columns that the tiles along n cut up."""
        return self.out_columns if self.pairs_halves else self.n

    @property
    def cube_adds_bias(self) -> bool:
        return self.has_bias and not self.scales_sums

    @property
    def further_inputs(self) -> list[str]:
        """The names of the inputs that follow A and B."""
        present = {
            "a_scale": self.scales_sums,
            "b_scale": self.scheme != "none",
            "bias": self.has_bias,
            "group_ends": bool(self.group_rows),
        }
        return [name for name, is_present in present.items() if is_present]

    # B in memory

    @property
    def b_dtype(self) -> str:
        return "int8" if self.widens_weights else self.dtype

    @property
    def weight_bytes(self) -> float:
        return WEIGHT_BITS.get(self.scheme, 8 * DTYPES[self.dtype].size_bytes) / 8

    @property
    def weights_per_element(self) -> int:
        """Two 4-bit weights that are neighbours in a stored row share an int8."""
        return 2 if self.scheme == "w4a16" else 1

    @property
    def weights_per_block(self) -> int:
        return int(isa.BLOCK_BYTES / self.weight_bytes)

    @property
    def b_matrices(self) -> Shape:
        return (len(self.group_rows),) if self.group_rows else self.batches

    @property
    def b_shape(self) -> Shape:
        rows, weights = (self.n, self.k) if self.b_trans else (self.k, self.n)
        if self.is_nz:
            blocks = ceil_div(weights, self.weights_per_block)
            return (*self.b_matrices, blocks, rows, rules.block_elements(self.b_dtype))
        return (*self.b_matrices, rows, ceil_div(weights, self.weights_per_element))

    # Rows. A product without groups counts as one group.

    @cached_property
    def _heights(self) -> tuple[np.ndarray, np.ndarray]:
        """The different numbers of rows that groups have, and how many groups have each."""
        return np.unique([rows for rows in self.group_rows or [self.m] if rows], return_counts=True)

    @cached_property
    def tallest(self) -> int:
        return max(self.group_rows, default=self.m)

    @property
    def used_groups(self) -> int:
        return int(self._heights[1].sum())

    def row_parts(self, size: Any) -> Any:
        """The tiles of `size` rows that cover all groups. For an array of sizes, an array."""
        if isinstance(size, int):
            return sum(ceil_div(rows, size) for rows in self.group_rows or [self.m])
        if not self.group_rows:
            return np.ceil(self.m / size)
        (heights, groups), (sizes, places) = self._heights, np.unique(size, return_inverse=True)
        return (np.ceil(heights / sizes[:, None]) @ groups)[places].reshape(np.shape(size))

    @property
    def flops(self) -> int:
        return 2 * prod(self.batches) * self.m * self.k * self.n

    # The rules for a tile

    @property
    def alignments(self) -> tuple[int, int, int]:
        """What the L0 sizes along m, k and n must be multiples of."""
        m, k, n = rules.cube_alignments(self.dtype, self.a_trans)
        if self.is_nz and self.widens_weights:  # a tile must not cut a block of packed weights
            whole_blocks = lcm(k, self.weights_per_block)
            return (m, whole_blocks, n) if self.b_trans else (m, k, whole_blocks)
        return m, k, n

    def check_tile(self, tile: Tile) -> None:
        rules.check_cube_tile(tile, self.dtype, self.a_trans)
        for axis, sizes, multiple in zip("mkn", tile, self.alignments, strict=True):
            if sizes[0] % multiple:
                raise RuleViolation(
                    "cube_alignment",
                    f"{axis}0 = {sizes[0]} must be a multiple of {multiple}, the {self.scheme} "
                    f"weights in one block of the nz layout",
                )
