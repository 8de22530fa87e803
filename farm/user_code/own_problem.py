"""One problem of a user's own op, as its definition's functions make it."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import torch

from farm.base.errors import FarmError, InputError
from farm.device_sim import limits
from farm.device_sim.dtypes import DTYPES, dtype_name
from farm.device_sim.sharing import shared_memories
from farm.ops.case import Case, Operand
from farm.ops.checks.own_op import OwnOpCheck
from farm.ops.problem_data import as_array, zeros
from farm.user_code.definition import OpDefinition
from farm.user_code.own_op import Forms, output_names
from farm.user_code.reference_memory import PeakMemory


def named_arguments(
    function: Callable[..., Any], definition: OpDefinition, case: Case
) -> dict[str, Any]:
    """Those of the problem's params, its shape and its dtype, that the function takes."""
    offered = {name: case.params[name] for name in definition.params}
    offered |= {"shape": case.shape, "dtype": getattr(torch, case.dtype)}
    taken: Any = ()
    with suppress(ValueError):  # torch's own functions have no signature
        taken = inspect.signature(function).parameters
    return {name: value for name, value in offered.items() if name in taken}


def size_arguments(
    function: Callable[..., Any], definition: OpDefinition, case: Case
) -> tuple[Sequence[int], dict[str, Any]]:
    """What `inputs` or `shapes` is called with, by position and by name."""
    keywords = named_arguments(function, definition, case)
    if definition.axes:
        return (), dict(zip(definition.axes, case.shape, strict=True)) | keywords
    parameters = inspect.signature(function).parameters.values()
    is_starred = any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters)
    return case.shape if is_starred else (), keywords


class DefinedProblem:
    def __init__(self, name: str, definition: OpDefinition, case: Case, seed: int) -> None:
        self._name, self._definition, self.case, self.seed = name, definition, case, seed
        self._own = self._own_inputs()
        self._inputs = [
            Operand(f"input{n}", shape, dtype)
            for n, (shape, dtype) in enumerate(self._input_forms())
        ]

    def forms(self) -> Forms:
        results, empty = None, [zeros(operand).to("meta") for operand in self._inputs]
        check = self.check()
        # Tensors with no data give the shapes cheaply, if the reference accepts them.
        with suppress(Exception), PeakMemory() as memory:
            results = self._reference(*check.exact_inputs(empty))
        needed_bytes = max(
            memory.peak_bytes, sum(operand.float64_bytes for operand in self._inputs)
        )
        needed_bytes += sum(operand.size_bytes for operand in self._inputs)
        if not results:
            what = f"making the inputs and reference for {list(self.case.shape)}"
            limits.check_host_memory(what, needed_bytes, "use a smaller shape")
            results = self._reference(*check.exact_inputs(self._own or check.drawn_inputs()))
        outputs = self._outputs(results)
        # The expected values, and two temporaries for their typical size.
        judging_bytes = sum(3 * operand.float64_bytes for operand in outputs)
        judging_bytes += sum(operand.size_bytes for operand in self._inputs)
        output_bytes = sum(operand.size_bytes for operand in outputs)
        shared = shared_memories(list(map(as_array, self._own)))
        # Making the hard inputs' reference takes as much again, while the usual ones are held.
        held_bytes = 0 if self._own else 2 * judging_bytes // 3
        total_bytes = output_bytes + held_bytes + max(needed_bytes, judging_bytes)
        return Forms(self._inputs, outputs, total_bytes, shared)

    def check(self, outputs: Sequence[Operand] = ()) -> OwnOpCheck:
        case, definition = self.case, self._definition
        return OwnOpCheck(
            *(self._name, case.shape, case.dtype, case.params, self._inputs, outputs),
            seed=self.seed,
            function=self._reference,
            own_inputs=self._own,
            own_check=definition.check,
        )

    def _own_inputs(self) -> list[torch.Tensor]:
        if self._definition.inputs is None:
            return []
        torch.manual_seed(self.seed)
        return self._listed("inputs", self._of_sizes(self._definition.inputs))

    def _input_forms(self) -> list[tuple[tuple[int, ...], str]]:
        definition, case = self._definition, self.case
        if self._own:
            return [(tuple(tensor.shape), dtype_name(str(tensor.dtype))) for tensor in self._own]
        if definition.shapes is None:
            try:
                count = max(1, len(definition.required(definition.reference)))
            except ValueError:  # torch's own functions have no signature
                count = 1
            return [(case.shape, case.dtype)] * count
        shapes = self._of_sizes(definition.shapes)
        if not shapes or not all(isinstance(shape, list | tuple) for shape in shapes):
            raise FarmError(f"{self._name}: shapes gave {shapes!r}, not a list of shapes")
        return [(tuple(shape), case.dtype) for shape in shapes]

    def _outputs(self, results: list[torch.Tensor]) -> list[Operand]:
        floating = self.case.dtype if DTYPES[self.case.dtype].is_float else "float32"
        dtypes = self._definition.out_dtypes or [
            floating if tensor.is_floating_point() else dtype_name(str(tensor.dtype))
            for tensor in results
        ]
        if len(dtypes) != len(results):
            raise InputError(f"{len(dtypes)} out_dtypes, but the reference gives {len(results)}")
        names = output_names(len(results))
        return list(map(Operand, names, (tuple(tensor.shape) for tensor in results), dtypes))

    def _reference(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        function = self._definition.reference
        keywords = named_arguments(function, self._definition, self.case)
        return self._listed("reference", function(*inputs, **keywords))

    def _of_sizes(self, function: Callable[..., Any]) -> Any:
        args, keywords = size_arguments(function, self._definition, self.case)
        return function(*args, **keywords)

    def _listed(self, what: str, given: Any) -> list[torch.Tensor]:
        tensors = list(given) if isinstance(given, list | tuple) else [given]
        if not tensors or not all(isinstance(tensor, torch.Tensor) for tensor in tensors):
            raise FarmError(f"{self._name}: {what} must give a tensor or a list of them")
        return [getattr(tensor, "host", tensor).detach().contiguous() for tensor in tensors]
