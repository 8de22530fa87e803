"""The check of one problem: its usual inputs, and harder ones for kernels that are not ours."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any, ClassVar

import torch

from farm.ops.checks.hard_rows import (
    HUGE_SCALE,
    LARGE_SCALE,
    ZERO_ROW,
    HardRows,
    RowKind,
    hard_rows,
    large_row,
    row_shape,
    rows_in,
    tiny_row,
)
from farm.ops.checks.probe import Expected, Probe, Tolerance, Usual, typical_size

Tensors = Sequence[torch.Tensor]
FLOAT32_STEP = 2.0**-23
_MOST_IN_TURN = 1 << 17  # no kernel adds more terms than this one by one
USUAL_TITLES = {
    "normal": "ordinary inputs",
    "large": "`inputs: large`",
    "special": "`inputs: special`",
}


@dataclass(frozen=True)
class Check:
    """A subclass gives the reference and its tolerance. Tensors come and go in logical order."""

    op: str
    shape: Sequence[int]
    dtype: str
    params: Mapping[str, Any]
    inputs: Sequence[Any]  # operands, each with a name, a shape, a dtype and `column_major`
    outputs: Sequence[Any]
    known: Mapping[str, Any] = field(default_factory=dict)  # the values of inputs that are tables
    seed: int = 0
    step: float = FLOAT32_STEP  # the relative error of one float32 instruction

    # What `inputs: special` scatters among the floating inputs.
    special_values: ClassVar[tuple[float, ...]] = (float("inf"), float("-inf"), 0.0, -0.0)
    sums_rows: ClassVar[bool] = False  # it adds up a row of terms that are all positive

    def probes(self) -> Iterator[Probe]:
        yield (usual := self.usual_probe())
        yield from self.hard_probes(usual)

    def usual_probe(self) -> Probe:
        inputs = self.drawn_inputs()
        self.make_telling(*inputs)
        exact = self.exact_inputs(inputs)
        results, tolerance = self.reference(*exact), self.tolerance(*exact)
        title = USUAL_TITLES[self.params["inputs"]]
        expected = [
            Expected(out.name, laid_out(out, values), [_of_output(tolerance, out)], title)
            for out, values in zip(self.outputs, results, strict=True)
        ]
        return Probe(list(map(laid_out, self.inputs, inputs)), expected, title)

    def hard_probes(self, usual: Probe) -> Iterator[Probe]:
        """Hard inputs are edits of the ordinary ones, which saves drawing others."""
        if self.params["inputs"] != "normal":
            yield from self.with_ordinary_inputs().probes()
            return
        sizes = [typical_size(expected.values) for expected in usual.expected]
        for rows in self.sets_of_rows(self.row_kinds()):
            yield self._hard_probe(usual, rows, sizes)

    def _hard_probe(self, usual: Probe, rows: HardRows, sizes: Sequence[float]) -> Probe:
        inputs = self.hardened(rows, *usual.inputs)
        exact = self.exact_inputs(inputs)
        expected = []
        for old, values, size, out in zip(
            usual.expected, self.reference(*exact), sizes, self.outputs, strict=True
        ):
            tolerance = old.tolerances[0]
            if tolerance.rtol:
                # Right formulas may lose what is tiny beside the usual values.
                least = max(32 * self.step, torch.finfo(getattr(torch, out.dtype)).tiny) * size
                tolerance = Tolerance(self.hard_rtol(tolerance.rtol), tolerance.atol + least)
            scale = Usual(size, tolerance.atol)
            tolerance = self.hard_tolerance(out, tolerance, rows, *exact)
            if isinstance(tolerance.atol, torch.Tensor):
                per_row = tolerance.atol.reshape(rows_in(rows.shape, out.shape) or ())
                tolerance = replace(tolerance, atol=per_row)
            values, cause = values.reshape(out.shape), self.cause(rows, out)
            expected.append(Expected(out.name, values, [tolerance], cause, scale))
        return Probe(inputs, expected, rows.title)

    def fault(
        self, probe: Probe, outputs: Tensors, rtol: float | None, atol: float | None
    ) -> str | None:
        """What is wrong with a kernel's outputs, if anything is. The tolerances are a sweep's."""
        pairs = zip(probe.expected, outputs, strict=True)
        return (
            "; ".join(filter(None, (right.fault(got, rtol, atol) for right, got in pairs))) or None
        )

    # The usual inputs

    def with_ordinary_inputs(self) -> "Check":
        return replace(self, params={**self.params, "inputs": "normal"})

    def drawn_inputs(self) -> list[torch.Tensor]:
        generator = torch.Generator().manual_seed(self.seed)
        return [self._drawn(operand, generator) for operand in self.inputs]

    def _drawn(self, operand: Any, generator: torch.Generator) -> torch.Tensor:
        kind, dtype, shape = self.params["inputs"], getattr(torch, operand.dtype), operand.shape
        if operand.name in self.known:
            return torch.tensor(self.known[operand.name], dtype=dtype)
        if not dtype.is_floating_point:
            tensor = torch.randint(-128, 128, shape, generator=generator, dtype=torch.int8)
            return (tensor.mul_(tensor % 4 != 0) if kind == "special" else tensor).to(dtype)
        tensor = torch.randn(shape, generator=generator, dtype=torch.float32)
        if kind == "large":
            tensor *= self.large_scale
        elif kind == "special":
            values = torch.tensor(self.special_values)
            chosen = torch.rand(shape, generator=generator) < self.special_share
            picks = torch.randint(len(values), (int(chosen.sum()),), generator=generator)
            tensor[chosen] = values[picks]
        return tensor.to(dtype)

    @property
    def large_scale(self) -> float:
        """The spread of `inputs: large`."""
        return 100.0

    @property
    def spread(self) -> float:
        """The standard deviation with which floating inputs are drawn."""
        return self.large_scale if self.params["inputs"] == "large" else 1.0

    @property
    def special_share(self) -> float:
        return 0.1

    def make_telling(self, *inputs: torch.Tensor) -> None:
        """Edit the random inputs so that the pieces of a reduced axis count.

        `telling_inputs.py` has the edits. An op that reduces nothing needs none, since whatever
        a kernel leaves unwritten is poisoned.
        """

    # The right answer

    def exact_inputs(self, inputs: Tensors) -> list[torch.Tensor]:
        """What `reference` and the tolerances are given."""
        return [tensor.double() for tensor in inputs]

    def reference(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        raise NotImplementedError

    def tolerance(self, *inputs: torch.Tensor) -> Tolerance:
        """The tolerance on the usual inputs. An integer output takes only the ties from it."""
        raise NotImplementedError

    def epsilon(self, dtype: str | None = None) -> float:
        """The spacing of a dtype's values just above 1; by default, of the problem's dtype."""
        kind = getattr(torch, dtype or self.dtype)
        return max(self.step, torch.finfo(kind).eps) if kind.is_floating_point else 0.0

    def smallest(self, dtype: str | None = None) -> float:
        """A dtype's smallest positive value."""
        kind = getattr(torch, dtype or self.dtype)
        return torch.finfo(kind).tiny * torch.finfo(kind).eps if kind.is_floating_point else 0.0

    # Hard inputs. As written here, these suit an op that is linear in the rows of its first input.

    @property
    def axis(self) -> int:
        """The axis along which a row lies."""
        return self.params.get("axis", -1)

    @property
    def rows_shape(self) -> Sequence[int]:
        return row_shape(self.inputs[0].shape, self.axis)

    def cause(self, rows: HardRows, out: Any) -> Any:
        return rows.cause(out.shape)

    def sets_of_rows(self, kinds: Sequence[RowKind]) -> Iterator[HardRows]:
        return hard_rows(kinds, self.rows_shape, self.row_length, self.work_elements)

    @property
    def work_elements(self) -> int:
        """A measure of what one set of inputs costs."""
        return max(prod(operand.shape) for operand in (*self.inputs, *self.outputs))

    @property
    def row_length(self) -> int:
        return self.shape[self.axis]

    @property
    def largest_scale(self) -> float:
        return HUGE_SCALE if self.dtype == "bfloat16" else LARGE_SCALE

    def row_kinds(self) -> Sequence[RowKind]:
        """The kinds that expose most bugs come first: a large problem of few rows gets no more."""
        return [large_row(self.largest_scale), tiny_row(), ZERO_ROW]

    def hardened(self, rows: HardRows, *inputs: torch.Tensor) -> list[torch.Tensor]:
        """New inputs with these kinds of rows. The usual ones must stay as they are."""
        return [rows.applied(inputs[0]), *inputs[1:]]

    def hard_rtol(self, usual: float) -> float:
        """exp of a large argument is less exact than that of a small one."""
        return 1.25 * usual + 128 * self.step + self.drift(self.sums_rows * self.row_length)

    def drift(self, terms: int) -> float:
        """The relative error of a float32 sum of like terms, whose roundings all go one way."""
        return self.step * min(terms, _MOST_IN_TURN) / 32

    def hard_tolerance(
        self, out: Any, usual: Tolerance, rows: HardRows, *inputs: torch.Tensor
    ) -> Tolerance:
        """The tolerance of `out` on hard inputs. A tensor as `atol` has a number for each row."""
        return replace(usual, atol=usual.atol * rows.each(lambda kind: kind.reach))


def laid_out(operand: Any, tensor: torch.Tensor) -> torch.Tensor:
    """The same values in memory that is ordered as the operand's, so that storing copies none."""
    tensor = tensor.reshape(operand.shape)
    return tensor.T.contiguous().T if operand.column_major else tensor.contiguous()


def stored(operand: Any, tensor: torch.Tensor) -> torch.Tensor:
    return (tensor.T if operand.column_major else tensor).contiguous()


def _of_output(tolerance: Tolerance, out: Any) -> Tolerance:
    if getattr(torch, out.dtype).is_floating_point:
        return replace(tolerance, ties=None)
    return Tolerance(0, 0, ties=tolerance.ties)
