"""The questions about a user's own op that `isolation.ask` can put."""

import copyreg
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any

import numpy as np
import torch

from farm.base.errors import InputError
from farm.ops.case import Case, Operand
from farm.ops.checks.probe import Probe
from farm.ops.problem_data import as_plain_array, as_tensor
from farm.user_code.definition import OpDefinition
from farm.user_code.loading import target
from farm.user_code.own_model import ModelProblem
from farm.user_code.own_op import Forms, OpFacts
from farm.user_code.own_problem import DefinedProblem, named_arguments, size_arguments
from farm.user_code.sources import Reference, Source


def prepare_for_op(source: Source) -> None:
    """Runs once, before the user's file is imported."""
    if source.mentions("define_op"):
        torch.ones(1, device="meta") * 2  # this loads much of torch, which each fork would repeat


def op_arguments(reference: Reference, case: Case) -> dict[str, Any]:
    """What the op's `inputs` and `reference` are called with, besides the tensors."""
    definition = target(reference)
    sizes, keywords = (
        size_arguments(definition.inputs, definition, case) if definition.inputs else ((), {})
    )
    of_reference = named_arguments(definition.reference, definition, case)
    return {
        "sizes": tuple(sizes),
        "input_keywords": naming_dtype(keywords, case.dtype),
        "reference_keywords": naming_dtype(of_reference, case.dtype),
    }


def naming_dtype(keywords: Mapping[str, Any], name: str) -> dict[str, Any]:
    return {key: name if key == "dtype" else value for key, value in keywords.items()}


def _model(reference: Reference, seed: int) -> ModelProblem | None:
    """None unless the reference names a Model in KernelBench's form."""
    found = target(reference)
    if not (isinstance(found, type) and issubclass(found, torch.nn.Module)):
        return None
    torch.set_default_device(None)  # the file may have chosen one, but its check runs on the host
    file = vars(import_module(reference.source.modules[0].name))
    return ModelProblem(str(reference), found, file, seed)


def op_facts(reference: Reference) -> OpFacts:
    if model := _model(reference, seed=0):
        return model.facts()
    if not isinstance(found := target(reference), OpDefinition):
        raise InputError(
            f"{reference} is not an op; make one with farm.define_op, or name a subclass of "
            "nn.Module whose file has get_inputs()"
        )
    own = (found.inputs is not None, found.check is not None)
    return OpFacts(found.axes, tuple(found.params.items()), found.tile, *own)


def op_forms(reference: Reference, case: Case, seed: int) -> Forms:
    if model := _model(reference, seed):
        return model.forms()
    return DefinedProblem(str(reference), target(reference), case, seed).forms()


def op_probes(
    reference: Reference, case: Case, seed: int, outputs: Sequence[Operand]
) -> list[Probe]:
    if model := _model(reference, seed):
        probes = list(model.check(case, outputs).probes())
    else:
        problem = DefinedProblem(str(reference), target(reference), case, seed)
        probes = list(problem.check(outputs).probes())
    copyreg.pickle(torch.Tensor, as_plain_array)  # this process ends after its answer
    return probes


def op_check(
    reference: Reference,
    case: Case,
    seed: int,
    outputs: Sequence[Operand],
    values: Sequence[np.ndarray] | None,
    got: Sequence[np.ndarray],
) -> str | None:
    """Why the op's own check fails these results. Without `values`, they are of its own inputs."""
    check = DefinedProblem(str(reference), target(reference), case, seed).check(outputs)
    inputs = check.own_inputs if values is None else list(map(as_tensor, values, check.inputs))
    return check.own_fault(inputs, list(map(as_tensor, got, outputs)))
