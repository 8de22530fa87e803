"""The script's problems and trials: their inputs, their kernels, and the check of their values."""

import importlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import torch

from farm.board.script.loading import Edit, Source, imported, with_files
from farm.ops.checks.base import FLOAT32_STEP, stored

# A board's exp, rsqrt and division may be less exact than the simulator's.
BOARD_STEP = 4 * FLOAT32_STEP
FRACTAL_NZ = 29  # torch_npu's number for that format

# Puts a set of inputs on the device, and returns a function that runs a trial on them once and
# gives its results.
Ready = Callable[[Sequence[torch.Tensor]], Callable[[], Sequence[torch.Tensor]]]


class Operand(NamedTuple):
    name: str
    shape: Sequence[int]
    dtype: str
    column_major: bool = False

    def restored(self, tensor: torch.Tensor) -> torch.Tensor:
        """The tensor in its logical order and shape, given the order in which it is stored."""
        return tensor.T if self.column_major else tensor.reshape(self.shape)


@dataclass(frozen=True)
class BoardTrial:
    """Its subclass says where its kernel comes from."""

    trial_id: str
    nz_inputs: Sequence[int] = ()
    in_place: Mapping[int, int] = field(default_factory=dict)  # by output: the input that it is
    # By place among the kernel's tensors: the earlier input that is passed there again.
    repeated: Mapping[int, int] = field(default_factory=dict)

    is_launcher = False  # if so, each call runs Python of its own between the launches

    @contextmanager
    def loaded(self, problem: "Problem", check: Any, device: str) -> Iterator[Ready]:
        with self.kernel() as kernel:
            yield partial(self._ready, kernel, problem, device)

    def kernel(self) -> AbstractContextManager[Callable[..., Any]]:
        raise NotImplementedError

    def _ready(
        self, kernel: Any, problem: "Problem", device: str, inputs: Sequence[torch.Tensor]
    ) -> Callable[[], Sequence[torch.Tensor]]:
        torch_npu, count = importlib.import_module("torch_npu"), len(inputs)
        tensors = [tensor.to(device) for tensor in problem.tensors(inputs)]
        for number in self.nz_inputs:
            torch_npu.npu.config.allow_internal_format = True
            tensors[number] = torch_npu.npu_format_cast(tensors[number], FRACTAL_NZ)
        places = [self.in_place.get(n, count + n) for n in range(len(problem.outputs))]
        taken = tensors[:count] + [tensors[place] for place in places if place >= count]
        for place, first in sorted(self.repeated.items()):
            if place < count:
                taken[place] = tensors[first]
            else:  # an output that is in place, and that the kernel takes all the same
                taken.insert(place, tensors[first])
        results = [out.restored(tensors[n]) for out, n in zip(problem.outputs, places, strict=True)]

        def call() -> Sequence[torch.Tensor]:
            kernel(*taken)
            return results

        return call


@dataclass(frozen=True)
class ShippedSource(BoardTrial):
    """One of the farm's own sources, whose launcher takes the outputs after the inputs."""

    source: Source | None = None
    name: str = ""
    keywords: Mapping[str, Any] = field(default_factory=dict)

    is_launcher = True

    @contextmanager
    def kernel(self) -> Iterator[Callable[..., Any]]:
        assert self.source
        with imported(self.source) as module:
            yield partial(getattr(module, self.name), **self.keywords)


@dataclass(frozen=True)
class OwnKernel(BoardTrial):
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

    def check_fields(self, module: Any, seed: int) -> dict[str, Any]:
        definition, inputs = getattr(module, self.name), []
        if definition.inputs:
            torch.manual_seed(seed)
            keywords = with_dtype(self.input_keywords, torch)
            inputs = listed(definition.inputs, *self.sizes, **keywords)
        keywords = with_dtype(self.reference_keywords, torch)
        reference = partial(listed, definition.reference, **keywords)
        return {
            "function": partial(with_files, self.source, reference),
            "own_inputs": inputs,
            "own_check": definition.check and partial(with_files, self.source, definition.check),
        }


@dataclass(frozen=True)
class OwnModel:
    """An op in KernelBench's form."""

    source: Source
    name: str
    load: Callable[..., Any]

    def check_fields(self, module: Any, seed: int) -> dict[str, Any]:
        return {"model": self.load(getattr(module, self.name), vars(module), seed)}


def with_dtype(keywords: Mapping[str, Any], library: Any) -> dict[str, Any]:
    return {k: getattr(library, value) if k == "dtype" else value for k, value in keywords.items()}


@dataclass(frozen=True)
class Problem:
    title: str
    op: str | OwnOp | OwnModel
    check_class: Callable[..., Any]
    shape: Sequence[int]
    dtype: str
    params: Mapping[str, Any]
    inputs: Sequence[Operand]
    outputs: Sequence[Operand]
    trials: Sequence[BoardTrial]
    known: Mapping[str, Any] = field(default_factory=dict)  # the values of inputs that are tables
    seed: int = 0
    rtol: float | None = None
    atol: float | None = None

    def check_and_probes(self) -> tuple[Any, list[Any]]:
        operands = (self.inputs, self.outputs, self.known)
        name = self.op if isinstance(self.op, str) else self.op.name
        make = partial(self.check_class, name, self.shape, self.dtype, self.params, *operands)
        if isinstance(self.op, str):
            check = make(self.seed, BOARD_STEP)
            return check, list(check.probes())
        with imported(self.op.source) as module:
            check = make(self.seed, **self.op.check_fields(module, self.seed))
            return check, list(check.probes())

    def launch_once(self, trial: BoardTrial, device: str) -> None:
        """For a compiler. Only a user's launcher can act on values, so only it gets any."""
        if trial.is_launcher and not isinstance(trial, ShippedSource):
            check, probes = self.check_and_probes()
            inputs = probes[0].inputs
        else:
            check = None
            inputs = [torch.empty(x.shape, dtype=getattr(torch, x.dtype)) for x in self.inputs]
        with trial.loaded(self, check, device) as ready:
            ready(inputs)()

    def tensors(self, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """These inputs and room for the outputs, as the kernels take them."""
        tensors = [*inputs, *map(unwritten, self.outputs)]
        return list(map(stored, [*self.inputs, *self.outputs], tensors))


def unwritten(out: Operand) -> torch.Tensor:
    """An output filled with NaN or 99, so that any element that a kernel skips fails the check."""
    dtype = getattr(torch, out.dtype)
    return torch.full(out.shape, float("nan") if dtype.is_floating_point else 99, dtype=dtype)


def listed(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> list[torch.Tensor]:
    results = function(*arguments, **keywords)
    results = results if isinstance(results, list | tuple) else [results]
    return [tensor.detach().cpu().contiguous() for tensor in results]
