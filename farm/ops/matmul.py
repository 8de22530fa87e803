"""The matrix product: its operands, reference and tiles."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from math import prod, sqrt
from typing import TYPE_CHECKING, Any

from farm.base.errors import InputError
from farm.device_sim import Profile, isa, rules
from farm.device_sim.dtypes import DTYPES, dtype_name
from farm.device_sim.scalars import ceil_div, round_up
from farm.ops.base import Case, Op, Operand, Tolerance
from farm.ops.matmul_kernel import accumulator_dtype, tiled_matmul
from farm.ops.params import COMMON, Param, boolean, by_name, one_of, pair_or_none, whole_number
from farm.ops.tile_forms import CUBE_TILE, Tile

if TYPE_CHECKING:
    import torch


def _parse_out_dtype(value: Any) -> str:
    return "auto" if str(value).lower() == "auto" else dtype_name(str(value))


def _natural_out_dtype(dtype: str) -> str:
    return "int32" if dtype == "int8" else dtype


class Matmul(Op):
    name = "matmul"
    summary = "out = a @ b; a shape is batch axes, then m, k, n"
    dtypes = ("float32", "float16", "bfloat16", "int8")
    ranks = range(3, 6)
    tile_form = CUBE_TILE
    max_auto_tiles = 100
    scratch_copies = 2
    params = by_name(
        *COMMON,
        Param("a_trans", False, boolean, "A is stored k by m", of_problem=True),
        Param("b_trans", False, boolean, "B is stored n by k", of_problem=True),
        Param("bias", False, boolean, "add a vector of n to each row", of_problem=True),
        Param(
            "b_format",
            "nd",
            one_of("nd", "nz"),
            "nd: B is row-major; nz: B is stored in the cube's fractal layout",
            of_problem=True,
        ),
        Param(
            "out_dtype",
            "auto",
            _parse_out_dtype,
            "the input's dtype or float32; auto: the input's, or int32 for int8",
            of_problem=True,
        ),
        Param(
            "swizzle",
            1,
            whole_number(1, 1 << 20),
            "walk output tiles in snaking bands this many tiles wide; 1 is plain order",
        ),
        Param("split_k", 1, whole_number(1, 4096), "cores that share one output tile"),
        Param(
            "core_grid",
            "none",
            pair_or_none,
            "such as 4x6: cut the output into that many rectangles, along m and n, one to a core",
        ),
    )

    def __init__(self) -> None:
        self.kernels = {"tiled": tiled_matmul}

    def shape_axes(self, rank: int) -> tuple[str, ...]:
        return (*("batch", "batch2")[: max(0, rank - 3)], "m", "k", "n")

    def loop_axes(self, rank: int) -> str:
        return "mnk"

    def validate(self, case: Case) -> None:
        super().validate(case)
        allowed = dict.fromkeys([_natural_out_dtype(case.dtype), accumulator_dtype(case.dtype)])
        if case.params["out_dtype"] not in ("auto", *allowed):
            raise InputError(
                f"a {case.dtype} matmul gives {' or '.join(allowed)}, "
                f"not out_dtype {case.params['out_dtype']}"
            )

    def canonical_params(self, case: Case) -> dict[str, Any]:
        params = dict(case.params)
        if params["out_dtype"] == _natural_out_dtype(case.dtype):
            params["out_dtype"] = "auto"
        return params

    def inputs(self, case: Case) -> list[Operand]:
        *batches, m, k, n = case.shape
        a_shape = (k, m) if case.params["a_trans"] else (m, k)
        b_shape: tuple[int, ...] = (n, k) if case.params["b_trans"] else (k, n)
        if case.params["b_format"] == "nz":
            block = rules.block_elements(case.dtype)
            b_shape = (ceil_div(b_shape[1], block), b_shape[0], block)
        return [
            Operand("a", (*batches, *a_shape), case.dtype),
            Operand("b", (*batches, *b_shape), case.dtype),
            *[Operand("bias", (n,), _natural_out_dtype(case.dtype))] * case.params["bias"],
        ]

    def outputs(self, case: Case) -> list[Operand]:
        *batches, m, _, n = case.shape
        dtype = case.params["out_dtype"]
        dtype = _natural_out_dtype(case.dtype) if dtype == "auto" else dtype
        return [Operand("out", (*batches, m, n), dtype)]

    def flops(self, case: Case) -> int:
        return 2 * prod(case.shape)

    def verification_bytes(self, case: Case) -> int:
        unbiased = self.outputs(case)[0].float64_bytes if case.params["bias"] else 0
        return super().verification_bytes(case) + unbiased

    def tile_count(self, case: Case) -> int:
        l0_sizes = [sizes[0] for sizes in case.tile]
        return prod(case.shape[:-3]) * prod(map(ceil_div, case.shape[-3:], l0_sizes))

    def large_scale(self, case: Case) -> float:
        # As large as leaves nearly every sum within float16's range.
        return sqrt(DTYPES["float16"].largest / (8 * sqrt(case.shape[-2])))

    def special_share(self, case: Case) -> float:
        # One infinity spoils a whole row or column; most must stay finite to be worth checking.
        return 0.2 / case.shape[-2]

    def reference(self, case: Case, *inputs: torch.Tensor) -> list[torch.Tensor]:
        a, b, *bias = inputs
        if case.params["b_format"] == "nz":
            columns = case.shape[-2 if case.params["b_trans"] else -1]
            b = b.transpose(-2, -3).flatten(-2)[..., :columns]
        out = (a.mT if case.params["a_trans"] else a) @ (b.mT if case.params["b_trans"] else b)
        return [out + bias[0] if bias else out]

    def tolerance(self, case: Case, *inputs: torch.Tensor) -> Tolerance:
        """One rounding to the output's dtype, after k float32 roundings that add up at random."""
        out = DTYPES[self.outputs(case)[0].dtype]
        if not out.is_float:
            return Tolerance(0, 0)
        k = case.shape[-2]
        spreads = [float(x.nan_to_num(0, 0, 0).square().mean().sqrt()) for x in inputs]
        typical_sum = sqrt(k) * prod(spreads[:2]) + sum(spreads[2:])
        accumulation = 8 * DTYPES["float32"].epsilon * sqrt(k) * typical_sum
        return Tolerance(rtol=out.epsilon, atol=accumulation + out.smallest)

    def repairs(self, case: Case) -> Iterator[Tile]:
        multiples = rules.cube_alignments(case.dtype, case.params["a_trans"])
        l0, ratios = [], []
        for (size, *l1), multiple, total in zip(case.tile, multiples, case.shape[-3:], strict=True):
            l0.append(min(max(1, round(size / multiple)) * multiple, round_up(total, multiple)))
            ratios.append([max(1, min(round(s / l0[-1]), ceil_div(total, l0[-1]))) for s in l1])

        def tile(depths: list[list[int]]) -> Tile:
            return CUBE_TILE.parse(
                [[size, *(size * r for r in depth)] for size, depth in zip(l0, depths, strict=True)]
            )

        while True:
            for halvings in range(max(map(max, ratios)).bit_length()):
                yield tile([[max(1, r >> halvings) for r in axis] for axis in ratios])
            shrinkable = [a for a in range(3) if l0[a] > max(multiples[a], isa.FRACTAL_ROWS)]
            if not shrinkable:
                return
            axis = max(shrinkable, key=l0.__getitem__)
            halved = round_up(l0[axis] // 2, max(multiples[axis], isa.FRACTAL_ROWS))
            ratios[axis] = [max(1, r * l0[axis] // halved) for r in ratios[axis]]
            l0[axis] = halved

    def candidate_tiles(self, case: Case, profile: Profile) -> Iterator[Tile]:
        """Tiles that leave room for double buffering, by a count of waves and bytes loaded."""
        *batches, m, k, n = case.shape
        element_bytes = DTYPES[case.dtype].size_bytes
        unit = max(isa.FRACTAL_ROWS, rules.block_elements(case.dtype))
        line = profile.line_bytes // element_bytes
        slots = 2 if case.params["buffers"] == "auto" else case.params["buffers"]
        cores = profile.cube_cores if case.params["cores"] == "all" else case.params["cores"]

        def sizes(total: int) -> list[int]:
            even = [ceil_div(total, parts) for parts in (1, 2, 3, 4, 5, cores // 2 or 1, cores)]
            powers = [unit << power for power in range(6)]
            return sorted({round_up(min(size, total), unit) for size in even + powers})

        def lines(rows: int, columns: int) -> float:
            aligned = columns % line == 0 or line % columns == 0
            return rows * (ceil_div(columns, line) + (not aligned))

        ranked = []
        for m0, n0 in product(sizes(m), sizes(n)):
            if m0 * n0 * 4 > profile.l0c_bytes:
                continue
            room = min(profile.l0a_bytes // m0, profile.l0b_bytes // n0) // (slots * element_bytes)
            k0 = min(max(unit, 1 << max(0, room.bit_length() - 1)), round_up(k, unit))
            bias_bytes = case.params["bias"] * unit * n0 * 4
            deepest = (profile.l1_bytes - bias_bytes) // (slots * element_bytes * (m0 + n0))
            depths = {min(k0 << power, round_up(k, k0)) for power in range(8)}
            for k1 in sorted(d for d in depths if d <= max(deepest, k0))[-3:]:
                waves = ceil_div(prod(batches) * ceil_div(m, m0) * ceil_div(n, n0), cores)
                rows, columns = min(m0, m), min(n0, n)
                a_lines = lines(k1, rows) if case.params["a_trans"] else lines(rows, k1)
                b_lines = lines(columns, k1) if case.params["b_trans"] else lines(k1, columns)
                if case.params["b_format"] == "nz":
                    b_lines = k1 * columns / line
                load = (a_lines + b_lines) * profile.line_bytes / profile.l1_load_bytes_per_cycle
                compute = m0 * n0 * k1 / profile.cube_half_macs_per_cycle
                step = max(load, compute, profile.miss_latency_cycles)
                cycles = waves * step * ceil_div(k, k1) + min(load, compute)
                ranked.append((cycles, ((m0, m0), (k0, k1), (n0, n0))))
        return (tile for _, tile in sorted(ranked))


MATMUL = Matmul()
