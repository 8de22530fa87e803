"""Checks the tensors given to a kernel or a helper against their annotations."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import wraps
from typing import Any

from farm.device_sim.source_lines import Line
from farm.frontends.pypto.enums import Dimension
from farm.frontends.pypto.graph import Shape
from farm.frontends.pypto.refusals.syntax import check_body, refuse
from farm.frontends.pypto.refusals.versions import Refusers, note
from farm.frontends.pypto.scalars import NamedSize
from farm.frontends.pypto.tensors import Tensor
from farm.frontends.tracing.faults import place
from farm.kernels.targets.pypto import spelled
from farm.ops.outcome import WrongCall

expects_errors = False


def expect_errors() -> None:
    """PyPTO refuses a kernel's tensor of another shape than its annotation, but its tutorial passes
    such tensors. So that is a warning, except in a program that asks for `pypto.error`."""
    global expects_errors
    expects_errors = True


def evaluated(function: Callable[..., Any], annotation: Any) -> Any:
    if isinstance(annotation, str):
        # A postponed annotation may name a factory's variable that the body does not keep.
        with suppress(NameError):
            names = inspect.getclosurevars(function).nonlocals
            annotation = eval(annotation, function.__globals__, names)
    return annotation


def annotation_of(function: Callable[..., Any], parameter: inspect.Parameter) -> Tensor | None:
    annotation = evaluated(function, parameter.annotation)
    return (
        Tensor() if annotation is Tensor else annotation if isinstance(annotation, Tensor) else None
    )


def sizes_named_in(annotated: Iterable[tuple[Tensor | None, Shape]]) -> dict[str, int]:
    """The value of each size that an annotation names. The first tensor that has it decides."""
    sizes: dict[str, int] = {}
    for declared, shape in annotated:
        for wanted, size in zip([] if declared is None else declared.shape, shape, strict=False):
            if isinstance(wanted, NamedSize):
                sizes.setdefault(wanted.name, size)
    return sizes


def dynamic_axes(declared: Tensor) -> list[int]:
    return [
        axis
        for axis, size in enumerate(declared.shape)
        if size is Dimension.DYNAMIC or isinstance(size, NamedSize) or size == -1
    ]


def check_annotations(parameters: Sequence[inspect.Parameter], line: Line) -> None:
    """For the parameters that are given tensors. PyPTO knows those only by their annotations."""
    annotations = [parameter.annotation for parameter in parameters]
    if any(isinstance(annotation, str) for annotation in annotations):
        what = "annotations that are strings, among which it finds no tensor"
        raise refuse(what, "remove `from __future__ import annotations`, and any quotes", line)
    for parameter in parameters:
        if not isinstance(parameter.annotation, Tensor):
            what, advice = (
                "a tensor that is not annotated",
                f"write `{parameter.name}: pypto.Tensor()`",
            )
            note(Refusers.SINCE_0_2_0, what, advice, line)
            return
    made_by_calls = [id(annotation) for annotation in annotations if not annotation._is_template]
    if len(set(made_by_calls)) < len(made_by_calls):
        what = "parameters that share one annotation object"
        note(Refusers.AT_LEAST_0_2_0, what, "make it with pypto.Tensor[[...], dtype]", line)


def check_dtype(what: str, declared: Tensor, dtype: str) -> None:
    if declared.dtype and declared.dtype.value != dtype:
        raise WrongCall(
            f"{what} is annotated {declared.dtype.name} but is {spelled(dtype)}, "
            "which does not match the dtype"
        )


def shape_mismatch(what: str, declared: Tensor, shape: Shape) -> str | None:
    sizes = declared.shape
    if not sizes or sizes[-1] is ...:
        sizes = sizes[:-1] + [Dimension.STATIC] * (len(shape) - len(sizes[:-1]))
    if len(sizes) == len(shape) and all(
        not isinstance(wanted, int) or int(wanted) in (size, -1)
        for wanted, size in zip(sizes, shape, strict=True)
    ):
        return None
    names = (
        str(int(n)) if isinstance(n, int) else getattr(n, "name", "...") for n in declared.shape
    )
    return (
        f"{what} is annotated [{', '.join(names)}] but has shape {list(shape)}, "
        "which does not match the shape"
    )


def checked_helper(helper: Callable[..., Any] | None = None) -> Any:
    """`@pypto.frontend.function`."""
    if helper is None:
        return checked_helper
    signature, function = inspect.signature(helper), inspect.unwrap(helper)

    @wraps(helper)
    def checked(*arguments: Any, **keywords: Any) -> Any:
        bound = signature.bind(*arguments, **keywords).arguments
        check_body(function, bound, is_helper=True)
        for name, given in bound.items():
            declared = annotation_of(function, signature.parameters[name])
            if declared is not None and isinstance(given, Tensor):
                what, value = f"{place()}: {name} of {helper.__name__}", given._bound()
                check_dtype(what, declared, value.dtype)
                if mismatch := shape_mismatch(what, declared, value.shape):
                    raise WrongCall(mismatch)
        return helper(*arguments, **keywords)

    return checked
