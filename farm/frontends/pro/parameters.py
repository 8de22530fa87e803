"""Binds a call's arguments to a kernel's parameters, and checks them against the annotations."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import torch

from farm.device_sim import KernelFault
from farm.device_sim.dtypes import ELEMENT_TYPES
from farm.frontends.kernel import Call
from farm.frontends.pro.scales import RunTimeInteger
from farm.frontends.pro.tensors import GlobalTensor, Pointer, Ptr, Tensor
from farm.frontends.pro.trace import Declarations
from farm.frontends.pro.vocabulary import DataType, TensorLayout
from farm.frontends.tracing.faults import place, unsupported
from farm.ops.outcome import WrongCall


class Parameters:
    def __init__(self, function: Callable[..., Any], scope: Mapping[str, Any]) -> None:
        """`scope` holds the local names that postponed annotations may use."""
        self.signature = inspect.signature(function, locals=scope, eval_str=True)
        self._line = function.__code__.co_filename, function.__code__.co_firstlineno
        self._kernel = function.__name__
        self._annotations = {
            name: given.annotation() if given.annotation in (Tensor, Ptr) else given.annotation
            for name, given in self.signature.parameters.items()
        }

    def _fault(self, message: str) -> KernelFault:
        return WrongCall(f"{place(self._line)}: {self._kernel}: {message}")

    def names_tensor(self, name: str) -> bool:
        return isinstance(self._annotations[name], Tensor | Ptr)

    def tensors_first(self, args: Any, keywords: Any) -> tuple[list[Any], dict[str, Any]]:
        """A script's arguments as `launch` wants them, wherever its scalars stand."""
        given = self._bound(self.signature, args, keywords)
        for name, annotation in self._annotations.items():
            wanted = isinstance(annotation, Tensor | Ptr)
            if wanted and not isinstance(given[name], torch.Tensor):
                raise self._fault(f"{name} must be a tensor, not {type(given[name]).__name__}")
        names = [name for name, value in given.items() if isinstance(value, torch.Tensor)]
        return [given.pop(name) for name in names], given

    def _bound(self, signature: inspect.Signature, args: Any, keywords: Any) -> dict[str, Any]:
        try:
            bound = signature.bind(*args, **keywords)
        except TypeError as error:
            raise self._fault(str(error)) from None
        bound.apply_defaults()
        return dict(bound.arguments)

    def bind(self, call: Call, declarations: Declarations) -> dict[str, Any]:
        """Every parameter's value. Declares the tensors."""
        names = [
            name
            for name, annotation in self._annotations.items()
            if isinstance(annotation, Tensor | Ptr)
            or (annotation is inspect.Parameter.empty and name not in call.keywords)
        ]
        names, spare = names[: len(call.tensors)], names[len(call.tensors) :]
        if len(names) < len(call.tensors) or any(
            isinstance(self._annotations[name], Tensor | Ptr) for name in spare
        ):
            wanted = sum(isinstance(given, Tensor | Ptr) for given in self._annotations.values())
            raise self._fault(f"it takes {wanted} tensors, not {len(call.tensors)}")
        others = [given for name, given in self.signature.parameters.items() if name not in names]
        values = self._bound(inspect.Signature(others), call.arguments, call.keywords)
        values = {name: self._scalar(name, value) for name, value in values.items()}
        for tensor in zip(names, call.shapes, call.dtypes, strict=True):
            self._check_tensor(*tensor)
        for memory in call.memories:
            declared = call.declaration(memory, names)
            whole = declarations.tensor(
                declared.name, declared.shape, declared.dtype, declared.role
            )
            for placement in memory.placements:
                name, dtype = names[placement.argument], call.dtypes[placement.argument]
                first = replace(whole, dtype=dtype, offset=placement.offset)
                start = Pointer(name, first, placement.span, declared.name, placement.is_dense)
                if isinstance(self._annotations[name], Ptr):
                    start.require_dense("taken as a pointer", self._line)
                    values[name] = start
                else:
                    values[name] = GlobalTensor(start, placement.shape, placement.strides)
        return values

    def _check_tensor(self, name: str, shape: Sequence[int], dtype: str) -> None:
        annotation = self._annotations[name]
        if dtype not in ELEMENT_TYPES:
            raise unsupported(f"{name}, a tensor of {dtype},", self._line)
        wanted = getattr(annotation, "dtype", None)
        if wanted is not None and wanted.value != dtype:
            raise self._fault(f"{name} is annotated DT_{wanted}, but the tensor is {dtype}")
        if isinstance(annotation, Tensor):
            if annotation.layout not in (None, TensorLayout.ND):
                raise unsupported(f"{name}, a tensor of layout pl.{annotation.layout},", self._line)
            if not annotation.admits(shape):
                raise self._fault(
                    f"{name} is annotated {list(annotation.sizes)}, but its shape is {list(shape)}"
                )

    def _scalar(self, name: str, value: Any) -> Any:
        annotation = self._annotations[name]
        if not isinstance(annotation, DataType):
            return value
        is_float = "float" in annotation.value
        if isinstance(value, Integral) and not is_float:
            return RunTimeInteger(value)
        if isinstance(value, Real) and is_float:
            return float(value)
        raise self._fault(f"{name} is annotated DT_{annotation}, but it is given {value!r}")
