"""Kernels that return their results, as in PyPTO before 0.2.0. The annotation gives each shape."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, get_args

from farm.base.text import counted
from farm.device_sim.source_lines import Line
from farm.frontends.pypto.enums import DataType
from farm.frontends.pypto.graph import Storage
from farm.frontends.pypto.refusals.versions import Refusers, note
from farm.frontends.pypto.scalars import NamedSize
from farm.frontends.pypto.signatures import evaluated
from farm.frontends.pypto.tensors import Tensor, dtype_of, sizes_of, value_of
from farm.frontends.pypto.tracing import current
from farm.frontends.tracing.faults import fault

if TYPE_CHECKING:
    import torch

_ADVICE = "take the result as a parameter, and write `out[:] = result`"


def declared_results(function: Callable[..., Any]) -> list[Tensor]:
    annotation = evaluated(function, inspect.signature(function).return_annotation)
    parts = annotation if isinstance(annotation, list | tuple) else get_args(annotation)
    return [part for part in parts or [annotation] if isinstance(part, Tensor)]


def allocated(declared: Tensor, device: torch.device | str, line: Line) -> torch.Tensor:
    import torch

    sizes = declared.shape
    if not sizes or not all(isinstance(size, int | NamedSize) for size in sizes):
        raise fault(f"a returned tensor's annotation needs every size: {_ADVICE}", line)
    dtype = getattr(torch, dtype_of(declared.dtype or DataType("float32")))
    return torch.empty(sizes_of(sizes), dtype=dtype, device=device)


def deliver(returned: Any, outputs: Sequence[Tensor], line: Line) -> None:
    """Write what the kernel's function has returned into the tensors that its caller gets."""
    if returned is None and not outputs:
        return
    results = returned if isinstance(returned, list | tuple) else [returned]
    if not outputs and not all(map(_is_written_argument, results)):
        raise fault(
            f"a kernel returns nothing: {_ADVICE}. Only PyPTO's versions before 0.2.0 returned "
            "results, and those needed an annotation such as `-> pypto.Tensor(shape, dtype)`",
            line,
        )
    if outputs and (returned is None or len(results) != len(outputs)):
        raise fault(f"the kernel's annotation promises {counted(len(outputs), 'result')}", line)
    note(Refusers.SINCE_0_2_0, "a kernel that returns its result", _ADVICE, line)
    for result, output in zip(results, outputs, strict=False):
        if not _takes_place_of(result, output):
            output.move(result)


def _is_written_argument(result: Any) -> bool:
    """Returning one did no harm in earlier versions, whose callers then got None."""
    base = value_of(result).base if isinstance(result, Tensor) else None
    return isinstance(base, Storage) and base in current().arguments and base.last_write >= 0


def _takes_place_of(result: Tensor, output: Tensor) -> bool:
    """A temporary that is returned whole was the output all along, so nothing is copied."""
    trace, value, storage = current(), value_of(result), value_of(output).base
    own = value.base
    assert isinstance(storage, Storage)
    if not isinstance(own, Storage) or own in trace.arguments or storage.sharers:
        return False
    is_alike = (own.shape, value.valid, own.dtype) == (storage.shape, storage.shape, storage.dtype)
    if not (is_alike and value.is_whole and value.time > own.last_write):
        return False
    own.is_shared = True
    trace.arguments = {
        own if each is storage else each: role for each, role in trace.arguments.items()
    }
    return True
