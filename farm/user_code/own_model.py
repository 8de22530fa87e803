"""The one problem of an op in KernelBench's form, as its file makes it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch

from farm.base.errors import InputError
from farm.device_sim import limits
from farm.device_sim.dtypes import DTYPES
from farm.ops.case import Case, Operand
from farm.ops.checks.honest import widened
from farm.ops.checks.model import ModelCheck
from farm.ops.checks.model_runs import LoadedModel
from farm.user_code.own_op import SMALLER_MODEL, Forms, OpFacts, output_names
from farm.user_code.reference_memory import PeakMemory

_LEAST_COPIES = 4  # a check holds its inputs at least so many times over


class ModelProblem:
    def __init__(
        self, name: str, model: type[torch.nn.Module], file: Mapping[str, Any], seed: int
    ) -> None:
        """`file` has the names that the Model's file defines."""
        if not callable(file.get("get_inputs")):
            raise InputError(f"{name} is a module, so its file must define get_inputs()")
        self._name, self._loading, self._seed = name, (model, file, seed), seed

    def facts(self) -> OpFacts:
        """Rows show the shape of the first input, and the dtype of the first floating one."""
        model = self._without_values() or LoadedModel(*self._loading)
        inputs = self._operands(model.names, model.tensors)
        shapes = (each.shape for each in inputs if each.shape and each.size_bytes)
        dtypes = [each.dtype for each in inputs if DTYPES[each.dtype].is_float]
        dtypes += [each.dtype for each in inputs]
        only = next(shapes, (1,)), next(iter(dtypes), "float32")
        axes = tuple(f"size{n}" for n in range(len(only[0])))
        return OpFacts(axes, (), "vector", has_own_inputs=True, has_own_check=False, only=only)

    def forms(self) -> Forms:
        """No memory is spent on a problem that is too large to check."""
        ran, outputs, needed_bytes = self._without_values(), None, 0
        if ran:
            with suppress(Exception), PeakMemory() as memory:  # forward may need values
                outputs = ran.run_on_own_inputs()
                ran.run(widened(ran.tensors), is_wide=True)
            needed_bytes = _checking_bytes(ran.tensors, outputs or [], memory.peak_bytes)
        if ran and outputs and needed_bytes > limits.host_limit_bytes():
            return self._forms(ran, ran, outputs, needed_bytes)
        self._check_room(needed_bytes)
        model = LoadedModel(*self._loading)
        if not (ran and outputs):
            with PeakMemory() as memory:
                ran, outputs = model, model.run_on_own_inputs()
            needed_bytes = _checking_bytes(model.tensors, outputs, 2 * memory.peak_bytes)
        return self._forms(model, ran, outputs, needed_bytes)

    def check(self, case: Case, outputs: Sequence[Operand]) -> ModelCheck:
        model = LoadedModel(*self._loading)
        operands = self._operands(model.names, model.tensors), outputs
        given = (self._name, case.shape, case.dtype, case.params, *operands)
        return ModelCheck(*given, seed=self._seed, model=model)

    def _without_values(self) -> LoadedModel | None:
        """The Model with tensors that hold no data, unless its file looks at their values."""
        with suppress(Exception), PeakMemory() as memory:
            return LoadedModel(*self._loading, device="meta")
        self._check_room(_LEAST_COPIES * memory.peak_bytes)
        return None

    def _check_room(self, size_bytes: int) -> None:
        limits.check_host_memory(f"checking {self._name}", size_bytes, SMALLER_MODEL)

    def _forms(
        self, model: LoadedModel, ran: LoadedModel, results: Sequence[torch.Tensor], size_bytes: int
    ) -> Forms:
        if not results:
            raise InputError(f"{self._name} returns no tensor, and updates none of its inputs")
        outputs = self._operands(output_names(len(results)), results)
        inputs = self._operands(model.names, model.tensors)
        return Forms(inputs, outputs, size_bytes, (), model.call(ran))

    def _operands(self, names: Sequence[str], tensors: Sequence[torch.Tensor]) -> list[Operand]:
        operands = [
            Operand(name, tuple(tensor.shape), str(tensor.dtype).removeprefix("torch."))
            for name, tensor in zip(names, tensors, strict=True)
        ]
        for operand in operands:
            if operand.dtype not in DTYPES:
                raise InputError(
                    f"{self._name}: `{operand.name}` is {operand.dtype}, which the farm does not "
                    f"simulate. Valid: {', '.join(DTYPES)}"
                )
        return operands


def _checking_bytes(
    inputs: Sequence[torch.Tensor], outputs: Sequence[torch.Tensor], forward_bytes: int
) -> int:
    """Two sets of inputs and expected values are held, first beside a run of forward in float64,
    and then beside their copies in the trial's process."""
    input_bytes = sum(tensor.nbytes for tensor in inputs)
    held_bytes = 2 * (input_bytes + sum(8 * tensor.numel() for tensor in outputs))
    running_bytes = forward_bytes + input_bytes + sum(tensor.nbytes for tensor in outputs)
    return held_bytes + max(held_bytes, running_bytes)
