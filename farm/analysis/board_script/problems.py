"""The script's problems and trials: their inputs, their kernels, and the check of their values."""

import importlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import torch

from farm.analysis.board_script.loading import Edit, Source, imported, with_files
from farm.analysis.board_script.references import REFERENCES

# A kernel rounds several times, and sums in another order than its reference.
ROUNDINGS, LEAST_RTOL = 5, 1e-4
FRACTAL_NZ = 29  # torch_npu's number for that format


class Operand(NamedTuple):
    name: str
    shape: Sequence[int]
    dtype: str
    column_major: bool = False

    def stored(self, tensor: torch.Tensor) -> torch.Tensor:
        tensor = tensor.reshape(self.shape)
        return (tensor.T if self.column_major else tensor).contiguous()


@dataclass(frozen=True)
class Trial:
    """A kernel that this script defines."""

    trial_id: str
    make_kernel: Callable[[], Any] | None = None
    nz_inputs: Sequence[int] = ()
    in_place: Mapping[int, int] = field(default_factory=dict)  # by output: the input that it is
    # By place among the kernel's tensors: the earlier input that is passed there again.
    repeated: Mapping[int, int] = field(default_factory=dict)

    @contextmanager
    def kernel(self) -> Iterator[Callable[..., Any]]:
        assert self.make_kernel
        yield self.make_kernel()


@dataclass(frozen=True)
class OwnKernel(Trial):
    """A user's kernel. The edits put the trial's tiles in the place of those that it sets."""

    source: Source | None = None
    name: str = ""
    language: str = "pypto"
    edits: Sequence[Edit] = ()
    factory: Mapping[str, Any] | None = None  # the keywords of a function that returns the kernel
    keywords: Mapping[str, Any] = field(default_factory=dict)
    blocks: int | None = None

    @contextmanager
    def kernel(self) -> Iterator[Callable[..., Any]]:
        assert self.source
        language = importlib.import_module(self.language)
        with imported(self.source, self.edits) as module:
            kernel = getattr(module, self.name)
            if self.factory is not None:
                kernel = kernel(**with_dtype(self.factory, language))
            kernel = kernel[self.blocks] if self.blocks else kernel
            yield partial(kernel, **with_dtype(self.keywords, language))


@dataclass(frozen=True)
class OwnOp:
    source: Source
    name: str
    sizes: Sequence[int]
    input_keywords: Mapping[str, Any]
    reference_keywords: Mapping[str, Any]


def with_dtype(keywords: Mapping[str, Any], library: Any) -> dict[str, Any]:
    return {k: getattr(library, its) if k == "dtype" else its for k, its in keywords.items()}


class Data(NamedTuple):
    inputs: list[torch.Tensor]
    expected: list[torch.Tensor]
    own_check: Callable[[Any, Any], Any] | None


@dataclass(frozen=True)
class Problem:
    title: str
    op: str | OwnOp
    shape: Sequence[int]
    params: Mapping[str, Any]
    inputs: Sequence[Operand]
    outputs: Sequence[Operand]
    trials: Sequence[Trial]
    known: Mapping[str, Any] = field(default_factory=dict)  # the values of inputs that are tables
    rtol: float | None = None
    atol: float | None = None

    def data(self) -> Data:
        """The inputs, and what the outputs should be, on the host and as they are stored."""
        torch.manual_seed(0)
        if isinstance(self.op, str):
            inputs, own_check = list(map(self.random, self.inputs)), None
            named = {its.name: exact(t) for its, t in zip(self.inputs, inputs, strict=True)}
            expected = listed(REFERENCES[self.op](self.shape, self.params, **named))
        else:
            with imported(self.op.source) as module:
                definition = getattr(module, self.op.name)
                if definition.inputs:
                    keywords = with_dtype(self.op.input_keywords, torch)
                    inputs = listed(definition.inputs(*self.op.sizes, **keywords))
                else:
                    inputs = list(map(self.random, self.inputs))
                keywords = with_dtype(self.op.reference_keywords, torch)
                expected = listed(definition.reference(*map(exact, inputs), **keywords))
                check = definition.check
                own_check = partial(with_files, self.op.source, check) if check else None
        return Data(
            list(map(Operand.stored, self.inputs, inputs)),
            list(map(Operand.stored, self.outputs, expected)),
            own_check,
        )

    def random(self, operand: Operand) -> torch.Tensor:
        dtype = getattr(torch, operand.dtype)
        if operand.name in self.known:
            return torch.tensor(self.known[operand.name], dtype=dtype)
        if not dtype.is_floating_point:
            return torch.randint(-128, 128, operand.shape, dtype=torch.int8).to(dtype)
        if operand.name.endswith("_scale"):  # it brings the integers back to about 1
            return ((1 + torch.rand(operand.shape)) / 256).to(dtype)
        return torch.randn(operand.shape).to(dtype)

    def check(self, got: Sequence[torch.Tensor], data: Data) -> None:
        """Raises AssertionError if the values are wrong."""
        rounded = [want.to(its.dtype) for want, its in zip(data.expected, got, strict=True)]
        if data.own_check:
            verdict = data.own_check(*((got, rounded) if got[1:] else (got[0], rounded[0])))
            if verdict is not None and not verdict:
                raise AssertionError("the op's check returned False")
            return
        floats = [its.dtype for its in (*data.inputs, *got) if its.is_floating_point()]
        usual_rtol = max([LEAST_RTOL, *(ROUNDINGS * torch.finfo(its).eps for its in floats)])
        for ours, want in zip(got, rounded, strict=True):
            rtol = atol = steps = 0.0
            if ours.is_floating_point():
                typical = float(want.double().nan_to_num(0, 0, 0).square().mean().sqrt())
                rtol, atol = usual_rtol, usual_rtol * typical
            elif isinstance(self.op, str) and self.op.endswith("_quant"):
                steps = 1  # a value that is quantised may round either way, whatever the tolerance
            torch.testing.assert_close(
                ours.double(),
                want.double(),
                rtol=rtol if self.rtol is None else self.rtol,
                atol=max(steps, atol if self.atol is None else self.atol),
                equal_nan=True,
            )


def exact(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.double() if tensor.is_floating_point() else tensor


def listed(tensors: Any) -> list[torch.Tensor]:
    return [its.cpu() for its in (tensors if isinstance(tensors, list | tuple) else [tensors])]
