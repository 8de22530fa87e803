"""Calls a candidate as KernelBench calls its Model: with the same arguments and the same weights.

This file imports only torch and the standard library, and its records hold none of a user's
classes, so they can go to any process or into a board's script.
"""

import inspect
import random
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

_DROPPING = (nn.modules.dropout._DropoutNd, nn.MultiheadAttention, nn.RNNBase, nn.RReLU)


class MissingWeight(TypeError):
    """The candidate has no place for one of the Model's weights."""


class Fields(dict[str, Any]):
    """Stands for an object of a user's own class, such as a model's config."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


@dataclass(frozen=True)
class InputTensor:
    """Stands for one of the problem's inputs among a call's arguments."""

    number: int
    strides: tuple[int, ...] | None = None  # None if the Model's file made it contiguous

    def among(self, tensors: Sequence[torch.Tensor]) -> torch.Tensor:
        dense = tensors[self.number]
        if self.strides is None:
            return dense
        strided = dense.new_empty_strided(dense.shape, self.strides)
        once = tuple(slice(None if stride else 1) for stride in self.strides)
        strided[once] = dense[once]
        return strided


@dataclass(frozen=True)
class Weight:
    """A tensor that the Model holds: a parameter, a buffer or a plain attribute."""

    name: str
    number: int  # among the problem's inputs
    is_parameter: bool
    fill: float | None  # the value of all its elements as it is constructed, if they have one
    is_needed: bool  # forward reads it, and no candidate could know its values


@dataclass(frozen=True)
class ModelCall:
    """The problem's inputs are forward's tensors, followed by the weights."""

    seed: int
    arguments: Sequence[Any]  # forward's
    keywords: Mapping[str, Any]
    init_arguments: Sequence[Any]
    init_keywords: Mapping[str, Any]
    settings: Mapping[str, Any]  # the same by name, and the defaults of the others
    weights: Sequence[Weight]
    training: bool
    updated: Sequence[int] = ()  # if forward returns no tensor, these inputs are its outputs

    def prepared(
        self, target: Any, tensors: Sequence[torch.Tensor], **init_keywords: Any
    ) -> tuple[Callable[..., Any], list[Any]]:
        """A function that gives the candidate's tensors as a flat list, and its arguments.

        `target` is a module's class, a module or a function, and `tensors` are the problem's
        inputs on the device. The weights are copied, so other inputs need another preparation.
        The function passes keywords on, and a constructor also gets `init_keywords`.
        """
        placed = placed_inputs((self.arguments, self.keywords), tensors)
        arguments, keywords = filled_in((self.arguments, self.keywords), placed)
        if isinstance(target, type | nn.Module):
            target = self._module(target, tensors, init_keywords)
        else:
            keywords |= self._function_keywords(target, tensors)

        def call(*given: Any, **chosen: Any) -> Any:
            with torch.no_grad():
                returned = target(*given, **(keywords | chosen))
            updated = [placed[number] for number in self.updated]
            return updated or leaves(returned, torch.Tensor) or returned

        seed_all(self.seed)  # forward may draw numbers, as the Model's did
        return call, list(arguments)

    def _module(self, target: Any, tensors: Sequence[torch.Tensor], chosen: Any) -> Any:
        values = {weight: tensors[weight.number].cpu() for weight in self.weights}

        def constructed(watch: _Construction) -> Any:
            if not isinstance(target, type):
                return target
            init = (self.init_arguments, self.init_keywords)
            arguments, keywords = filled_in(init, placed_inputs(init, tensors))
            seed_all(self.seed)
            # Empty memory may hold an earlier copy of a weight, which would seem to be drawn.
            with torch.no_grad(), empty_as_nan(), watch:
                return target(*arguments, **(keywords | chosen))

        module = constructed(first := _Construction(values, {}))
        held = held_tensors(module)
        names = _Matching(values, held, first.seen).names(type(module).__name__)
        changed = {
            name: values[weight]
            for weight, name in names.items()
            if not _holds(held[name], values[weight])
        }
        if changed:  # a constructor may compute from its weights, so it runs again with ours
            given = {first.number_of(held[name]): new for name, new in changed.items()}
            held = held_tensors(module := constructed(_Construction({}, given)))
            for name, new in changed.items():
                held[name].detach().copy_(new.view(held[name].shape))
        if isinstance(module, nn.Module):
            set_modes(module.requires_grad_(False), self.training)
            _move_module(module, tensors[0].device if tensors else torch.device("cpu"))
        return module if callable(module) else module.forward

    def _function_keywords(self, function: Any, tensors: Sequence[torch.Tensor]) -> dict[str, Any]:
        """What follows forward's arguments is filled by name, and then in order."""
        listed = []
        with suppress(ValueError):  # torch's own functions have no signature
            listed = list(inspect.signature(function).parameters.values())[len(self.arguments) :]
        by_name = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
        wanted = {p.name: p for p in listed if p.kind in by_name and p.name not in self.keywords}
        settings = filled_in(self.settings, placed_inputs(self.settings, tensors))
        found: dict[str, Any] = {}
        for name in wanted:
            named = [w for w in self.weights if w.name.replace(".", "_") == name]
            named = named or [w for w in self.weights if w.name.endswith(f".{name}")]
            if len(named) == 1:
                found[name] = named[0]
            elif name in settings and not named:
                found[name] = settings.pop(name)
        taken = leaves(found, Weight)
        rest = [weight for weight in self.weights if weight.is_parameter and weight not in taken]
        unfilled = [n for n, p in wanted.items() if n not in found and p.default is p.empty]
        found |= zip(unfilled, [*rest, *settings.values()], strict=False)
        # A function that seeds torch makes the weights for itself.
        code = getattr(function, "__code__", None)
        lacking = [weight for weight in rest[len(unfilled) :] if weight.is_needed]
        if lacking and not (code and "manual_seed" in code.co_names):
            raise MissingWeight(
                f"{getattr(function, '__name__', 'the kernel')} does not take the Model's weight "
                f"{lacking[0].name}; give it a parameter `{lacking[0].name.replace('.', '_')}`"
            )
        return {k: tensors[v.number] if isinstance(v, Weight) else v for k, v in found.items()}


class _Construction(TorchFunctionMode):
    """Watches a constructor. It numbers the memories that are made, and notes which of `values`
    turn up in them. The memories that `given` numbers are kept filled with those values."""

    def __init__(self, values: Mapping[Weight, torch.Tensor], given: Mapping[Any, torch.Tensor]):
        super().__init__()
        self.seen: set[Weight] = set()
        self._values = {weight: value for weight, value in values.items() if weight.fill is None}
        self._given = given
        self._made: dict[int, tuple[int, torch.Tensor]] = {}  # by address, which is thus not reused

    def number_of(self, tensor: torch.Tensor) -> int | None:
        """None unless the tensor is the whole of a memory, in the order in which that was made."""
        number, made = self._made.get(tensor.data_ptr(), (None, tensor))
        is_whole = made.numel() == tensor.numel() and made.is_contiguous()
        return number if is_whole and tensor.is_contiguous() else None

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if _has_values(result):
            number, made = self._made.setdefault(result.data_ptr(), (len(self._made), result))
            if number in self._given:
                made.detach().copy_(self._given[number].view(made.shape))
            self.seen |= {w for w, value in self._values.items() if _holds(result, value)}
        return result


class _Matching:
    """Finds the candidate's tensor for each of the Model's weights."""

    def __init__(
        self,
        values: Mapping[Weight, torch.Tensor],
        held: Mapping[str, torch.Tensor],
        seen: set[Weight],
    ) -> None:
        self._values, self._left, self._free = values, list(values), dict(held)
        self._names: dict[Weight, str] = {}
        # The constructor drew these under our seed, and keeps them transposed, packed or scaled.
        for weight in seen:
            if not any(_holds(tensor, values[weight]) for tensor in held.values()):
                self._left.remove(weight)
                self._free.pop(weight.name, None)

    def names(self, candidate: str) -> dict[Weight, str]:
        # Where only some names agree, one such as `bias` may mean another weight.
        if all(weight.name in self._free for weight in self._left if weight.is_needed):
            self._pair_by_name()
        for weight in [weight for weight in self._left if weight.fill is None]:
            holders = (
                n for n, tensor in self._free.items() if _holds(tensor, self._values[weight])
            )
            if name := next(holders, None):
                self._pair(weight, name)
        self._pair_by_name()
        for by_fill in (True, False):
            self._pair_in_order(by_fill, only_parameters=True)
            self._pair_in_order(by_fill, only_parameters=False)
        for weight in self._left:
            if weight.is_needed and self._values[weight].any():  # a dry run has only zeros
                others = ", ".join(f"{n} {list(tensor.shape)}" for n, tensor in self._free.items())
                raise MissingWeight(
                    f"{candidate} has no clear place for the Model's weight {weight.name} "
                    f"{list(self._values[weight].shape)}; give it a parameter of that name and "
                    f"shape{others and f'. Its unmatched tensors: {others}'}"
                )
        return self._names

    def _pair(self, weight: Weight, name: str) -> None:
        self._names[weight] = name
        self._left.remove(weight)
        del self._free[name]

    def _pair_by_name(self) -> None:
        for weight in list(self._left):
            tensor = self._free.get(weight.name)
            if tensor is not None and _form(tensor) == _form(self._values[weight]):
                self._pair(weight, weight.name)

    def _pair_in_order(self, by_fill: bool, only_parameters: bool) -> None:
        """Pairs the tensors of one form in their order, if both sides have as many of it."""
        groups: dict[Any, tuple[list[Weight], list[str]]] = {}

        def group_of(tensor: torch.Tensor, fill: float | None) -> tuple[list[Weight], list[str]]:
            fill = fill if by_fill else None  # ones or zeros may be held flat
            key = _form(tensor) if fill is None else (tensor.is_floating_point(), tensor.numel())
            return groups.setdefault((key, fill), ([], []))

        for weight in self._left:
            if weight.is_parameter or not only_parameters:
                group_of(self._values[weight], weight.fill)[0].append(weight)
        for name, tensor in self._free.items():
            if isinstance(tensor, nn.Parameter) or not only_parameters:
                group_of(tensor, fill_of(tensor))[1].append(name)
        for (_, fill), (weights, names) in groups.items():
            is_worthwhile = fill is not None or any(weight.is_needed for weight in weights)
            if is_worthwhile and len(weights) == len(names):
                for weight, name in zip(weights, names, strict=True):
                    self._pair(weight, name)


def _form(tensor: torch.Tensor) -> tuple[Any, ...]:
    """A bias of [C] and one of [C, 1, 1] have the same form."""
    return tensor.is_floating_point(), *(size for size in tensor.shape if size != 1)


def _holds(tensor: torch.Tensor, values: torch.Tensor) -> bool:
    is_alike = tensor.dtype == values.dtype and tensor.numel() == values.numel()
    return is_alike and torch.equal(tensor.detach().cpu().reshape(values.shape), values)


def _has_values(value: Any) -> bool:
    is_tensor = isinstance(value, torch.Tensor) and not nn.parameter.is_lazy(value)
    return is_tensor and value.layout == torch.strided and value.numel() > 0


def fill_of(tensor: torch.Tensor) -> float | None:
    """The value of all its elements, if they have one. A lone one may be random, unless 0 or 1."""
    if tensor.is_meta or tensor.is_complex():
        return None
    least, most = map(float, tensor.detach().cpu().aminmax())
    return least if least == most and (tensor.numel() > 1 or least in (0, 1)) else None


def held_tensors(module: Any) -> dict[str, torch.Tensor]:
    """Its parameters, buffers and other tensors. One that has several names keeps the first."""
    found: dict[int, tuple[str, torch.Tensor]] = {}
    for prefix, part in module.named_modules() if isinstance(module, nn.Module) else [("", module)]:
        own = vars(part)
        named = [*own.get("_parameters", {}).items(), *own.get("_buffers", {}).items()]
        for name, value in own.items():
            is_listed = isinstance(value, list | tuple)
            named += [(f"{name}.{n}", v) for n, v in enumerate(value)] if is_listed else []
            named.append((name, value))
        for name, value in named:
            if _has_values(value):
                found.setdefault(id(value), (f"{prefix}.{name}".lstrip("."), value))
    return dict(found.values())


def _move_module(module: nn.Module, device: torch.device) -> None:
    for part in module.to(device).modules():
        for name, value in vars(part).items():
            if _has_values(value):  # torch moves only parameters and buffers
                vars(part)[name] = value.to(device)


def set_modes(module: nn.Module, training: bool) -> None:
    """A module stays as it was constructed if `training`. Its dropout is off in any case."""
    for part in module.modules():
        if not training or isinstance(part, _DROPPING):
            part.training = False


@contextmanager
def empty_as_nan() -> Iterator[None]:
    """`torch.empty` then gives NaN. The public switch would first load all of torch's compiler."""
    was_on = torch.are_deterministic_algorithms_enabled()
    only_warned = torch.is_deterministic_algorithms_warn_only_enabled()
    torch._C._set_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch._C._set_deterministic_algorithms(was_on, warn_only=only_warned)


def seed_all(seed: int) -> None:
    random.seed(seed)
    torch.manual_seed(seed)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(seed % 2**32)


def leaves(tree: Any, kind: type) -> list[Any]:
    """The values of a kind within nested lists, tuples and dicts."""
    if isinstance(tree, kind):
        return [tree]
    items = tree.values() if isinstance(tree, dict) else tree
    is_nested = isinstance(tree, list | tuple | dict)
    return [leaf for item in items for leaf in leaves(item, kind)] if is_nested else []


def placed_inputs(tree: Any, tensors: Sequence[torch.Tensor]) -> dict[int, torch.Tensor]:
    """By number, the inputs that these arguments name, laid out as the Model's file made them."""
    return {each.number: each.among(tensors) for each in set(leaves(tree, InputTensor))}


def filled_in(tree: Any, placed: Mapping[int, torch.Tensor]) -> Any:
    fill = partial(filled_in, placed=placed)
    if type(tree) in (dict, Fields):
        return type(tree)({key: fill(value) for key, value in tree.items()})
    if type(tree) in (list, tuple):
        return type(tree)(map(fill, tree))
    return placed[tree.number] if isinstance(tree, InputTensor) else tree
