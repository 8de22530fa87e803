"""Reads a file in KernelBench's form, and runs its Model on the host: as written, or in float64."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from farm.ops.checks.honest import PRODUCTS, function_name, tensors_in
from farm.ops.checks.model_call import (
    Fields,
    InputTensor,
    ModelCall,
    Weight,
    empty_as_nan,
    fill_of,
    filled_in,
    held_tensors,
    leaves,
    placed_inputs,
    seed_all,
    set_modes,
)

_HALVES = (torch.float16, torch.bfloat16)
_FLOATS = (torch.float32, *_HALVES)
_WHOLE = (torch.int8, torch.int16, torch.int32, torch.int64, torch.uint8)
_DRAWING = {"rand": "rand", "rand_like": "rand", "randn": "randn", "randn_like": "randn"}
_KEEPING_VALUES = {
    *("to", "type", "float", "half", "bfloat16", "cpu", "cuda", "contiguous", "clone", "detach"),
    *("requires_grad", "view", "reshape", "t", "transpose", "permute", "squeeze", "unsqueeze"),
    *("get", "getitem", "expand"),  # the first is any attribute, such as `T`
}
# A kernel may compute these from an exponential, which overflows long before they do.
_EXPONENTIAL = {
    *("exp", "expm1", "sigmoid", "log_sigmoid", "tanh", "sinh", "cosh", "softplus", "silu", "mish"),
    *("gelu", "elu", "selu", "celu", "glu", "softmax", "softmin", "log_softmax", "logsumexp"),
    *("cross_entropy", "binary_cross_entropy_with_logits"),
}


class _OnDevice(TorchFunctionMode):
    """Whatever device the file names, its tensors are made on this one."""

    def __init__(self, device: str) -> None:
        super().__init__()
        self._device = torch.device(device)
        # By identity: the tensors that came straight from rand or randn, and their versions then.
        self._drawn: dict[int, tuple[torch.Tensor, str, int]] = {}

    def drawn_by(self, tensor: torch.Tensor) -> str | None:
        _, name, version = self._drawn.get(id(tensor), (None, None, None))
        return name if version == tensor._version and tensor.is_floating_point() else None

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = function_name(func), dict(kwargs or {})
        # What the file made as it was imported may be on the simulated device.
        args = [getattr(a, "host", a) if isinstance(a, torch.Tensor) else a for a in args]
        if name in ("cuda", "npu", "cpu"):
            func, args, kwargs = torch.Tensor.to, [args[0], self._device], {}
        elif name == "to":
            args = [self._device if isinstance(a, str | torch.device) else a for a in args]
        if kwargs.get("device") is not None:
            kwargs["device"] = self._device
        return self._result(name, func, args, kwargs)

    def _result(self, name: str, func: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        result = func(*args, **kwargs)
        kept = name in _KEEPING_VALUES and isinstance(args[0], torch.Tensor)
        source = self.drawn_by(args[0]) if kept else _DRAWING.get(name)
        if source and isinstance(result, torch.Tensor):
            self._drawn[id(result)] = result, source, result._version
        return result


class Forward(_OnDevice):
    """One run of forward, without dropout. If it `is_wide`, no cast or constant leaves float64."""

    def __init__(self, device: str, is_wide: bool) -> None:
        super().__init__(device)
        self._is_wide = is_wide
        self.read: set[int] = set()  # the identities of the tensors that it has looked at
        self.exponents = (0.0, 0.0)  # the least and the greatest value that met an exponential
        self.truncates = False  # it has turned floats into integers

    def _result(self, name: str, func: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        operands = tensors_in(*args, *kwargs.values())
        self.read.update(map(id, operands))
        if "dropout" in name and operands:
            return operands[0]
        if "dropout_p" in kwargs:
            kwargs["dropout_p"] = 0.0
        if name in _EXPONENTIAL and operands[0].numel() and not operands[0].is_meta:
            self._note_exponents(operands[0])
        dtype = operands[0].dtype if operands else None
        is_convolution = name.startswith("conv") and name != "convert"
        # The host is very slow at these in 16 bits, and at a convolution in float64 too.
        if is_convolution or (dtype in _HALVES and name in PRODUCTS and "out" not in kwargs):
            assert dtype
            args, kwargs = _in_dtype(torch.float32, (args, kwargs))
            return func(*args, **kwargs).to(torch.float64 if self._is_wide else dtype)
        if self._is_wide and name in ("float", "half", "bfloat16"):
            func = torch.Tensor.double
        elif self._is_wide and name not in ("view", "get"):
            args, kwargs = _in_dtype(torch.float64, (args, kwargs))
        result = func(*args, **kwargs)
        if not isinstance(result, torch.Tensor):
            return result
        is_cast = name in ("to", "type", "long", "int", "short", "char", "byte")
        self.truncates |= is_cast and result.dtype in _WHOLE and operands[0].is_floating_point()
        return _in_dtype(torch.float64, result) if self._is_wide else result

    def _note_exponents(self, tensor: torch.Tensor) -> None:
        least, most = map(float, tensor.aminmax())
        self.exponents = min(self.exponents[0], least), max(self.exponents[1], most)


def _in_dtype(dtype: torch.dtype, tree: Any) -> Any:
    """Every floating tensor and floating dtype within these arguments becomes of this dtype."""
    if type(tree) in (list, tuple):
        return type(tree)(_in_dtype(dtype, item) for item in tree)
    if type(tree) is dict:
        return {key: _in_dtype(dtype, value) for key, value in tree.items()}
    if isinstance(tree, torch.Tensor) and tree.is_floating_point() and tree.dtype != dtype:
        return tree.to(dtype)
    return dtype if isinstance(tree, torch.dtype) and tree in _FLOATS else tree


class LoadedModel:
    """A Model with its inputs and weights. On the device `meta` they take no memory."""

    def __init__(
        self, model: type[nn.Module], file: Mapping[str, Any], seed: int, device: str = "cpu"
    ) -> None:
        """`file` has the names that the Model's file defines."""
        self._model, self._file, self._seed, self._device = model, file, seed, device
        self.names: list[str] = []
        self.tensors: list[torch.Tensor] = []  # forward's, the constructor's, then the weights
        with empty_as_nan(), torch.device(device), _OnDevice(device) as making:
            seed_all(seed)
            arguments, keywords = _call_of(file["get_inputs"](), model.forward)
        names = _parameter_names(model.forward)
        self._arguments = self._plain_call(arguments, keywords, names)
        self.forward_count = len(self.tensors)
        self.drawn = {n: how for n, t in enumerate(self.tensors) if (how := making.drawn_by(t))}
        with empty_as_nan():
            module, init = self._constructed()
        self._init = self._plain_call(*init, _parameter_names(model.__init__))
        self.training = _uses_batch_statistics(module)
        self.weights = [
            self._weight(name, tensor)
            for name, tensor in held_tensors(module).items()
            if tensor.dtype in (*_FLOATS, *_WHOLE, torch.bool)  # a candidate makes any others
        ]
        self.tensors = [_initialised(tensor.detach().contiguous()) for tensor in self.tensors]
        self._read: set[str] = set()  # the weights that forward has looked at
        self._updated: list[int] = []

    def call(self, ran: "LoadedModel") -> ModelCall:
        """How to call a candidate. `ran` is this Model, on any device, after a run."""
        weights = [replace(w, is_needed=w.is_needed and w.name in ran._read) for w in self.weights]
        arguments = (*self._arguments, *self._init, _settings(self._model, *self._init))
        return ModelCall(self._seed, *arguments, weights, self.training, ran._updated)

    def _weight(self, name: str, tensor: torch.Tensor) -> Weight:
        is_parameter, fill = isinstance(tensor, nn.Parameter), fill_of(tensor)
        # A candidate may hold a single number just as the constructor's argument gave it.
        is_unknown = is_parameter and fill is None and tensor.numel() > 1
        return Weight(name, self._number(tensor, name), is_parameter, fill, is_unknown)

    def run_on_own_inputs(self) -> list[torch.Tensor]:
        return self.run([tensor.clone() for tensor in self.tensors], is_wide=False)[0]

    def run(self, tensors: Sequence[torch.Tensor], is_wide: bool) -> tuple[list[Any], Forward]:
        """The outputs for these inputs, which forward may update, and what its run showed."""
        module = self._constructed()[0]  # forward may change the module too
        set_modes(module, self.training)
        held = held_tensors(module)
        for weight in self.weights:
            given = tensors[weight.number]
            held[weight.name].requires_grad_(False).data = given
            vars(held[weight.name]).update(vars(given))  # an honest run marks its inputs
        placed = placed_inputs(self._arguments, tensors)
        arguments, keywords = filled_in(self._arguments, placed)
        versions = {number: tensor._version for number, tensor in placed.items()}
        seed_all(self._seed)
        forward = Forward(self._device, is_wide)
        with torch.no_grad(), torch.device(self._device), forward:
            outputs = leaves(module(*arguments, **keywords), torch.Tensor)
        self._read |= {name for name, tensor in held.items() if id(tensor) in forward.read}
        if not outputs:
            self._updated = [n for n in sorted(placed) if placed[n]._version != versions[n]]
            outputs = [placed[number] for number in self._updated]
        return [output.detach().contiguous() for output in outputs], forward

    def _constructed(self) -> tuple[nn.Module, tuple[list[Any], dict[str, Any]]]:
        with torch.no_grad(), torch.device(self._device), _OnDevice(self._device):
            seed_all(self._seed)
            given = self._file.get("get_init_inputs", list)()
            init = _call_of(given, self._model.__init__)
            arguments, keywords = filled_in(init, {})  # a constructor may change its lists
            seed_all(self._seed)
            return self._model(*arguments, **keywords), init

    def _plain_call(
        self, arguments: Sequence[Any], keywords: Mapping[str, Any], names: Sequence[str]
    ) -> tuple[list[Any], dict[str, Any]]:
        names = [*names, *(f"input{n}" for n in range(len(names), len(arguments)))]
        by_name = {name: self._plain(value, name) for name, value in keywords.items()}
        return list(map(self._plain, arguments, names)), by_name

    def _plain(self, value: Any, name: str) -> Any:
        """The argument with no tensor in it, and nothing of the user's own classes."""
        if isinstance(value, torch.Tensor):
            strides = None if value.is_contiguous() else value.stride()
            return InputTensor(self._number(value, name), strides)
        if isinstance(value, list | tuple) and not isinstance(value, torch.Size):
            items = [self._plain(item, f"{name}[{n}]") for n, item in enumerate(value)]
            return items if isinstance(value, list) else tuple(items)
        is_named = inspect.isroutine(value) or isinstance(value, type)
        home = getattr(value if is_named else type(value), "__module__", None)
        is_known = str(home).partition(".")[0] in ("builtins", "torch", "numpy")
        if is_known and not isinstance(value, dict):
            return value
        if callable(value) or not (isinstance(value, dict) or hasattr(value, "__dict__")):
            raise TypeError(
                f"the argument `{name}` is {value!r}, which cannot be handed to a candidate; "
                "give tensors, numbers, text, torch's own objects, or lists and dicts of those"
            )
        fields = value if isinstance(value, dict) else _attributes(value)
        kind = dict if is_known else Fields
        return kind({key: self._plain(item, f"{name}.{key}") for key, item in fields.items()})

    def _number(self, tensor: torch.Tensor, name: str) -> int:
        """Its place among the inputs. A tensor that is passed twice is one input."""
        for number, known in enumerate(self.tensors):
            if known is tensor:
                return number
        self.tensors.append(getattr(tensor, "host", tensor))
        self.names.append(name)
        return len(self.tensors) - 1


def _initialised(tensor: torch.Tensor) -> torch.Tensor:
    """A tensor that the file has left empty gets random values."""
    is_empty = tensor.is_floating_point() and not tensor.is_meta and tensor.isnan().all()
    return torch.randn_like(tensor) / 8 if is_empty else tensor


def _attributes(value: Any) -> dict[str, Any]:
    named = ((name, getattr(value, name)) for name in dir(value) if not name.startswith("_"))
    return {name: item for name, item in named if not inspect.ismethod(item)}


def _uses_batch_statistics(module: nn.Module) -> bool:
    """KernelBench never calls eval(), so its batch norms train. Nothing else needs to."""
    parts = module.modules()
    return any(part.training and getattr(part, "running_mean", None) is not None for part in parts)


def _settings(model: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The constructor's arguments by name, with those of its defaults that are numbers or text."""
    settings = dict(zip(_parameter_names(model.__init__), arguments, strict=False)) | {**keywords}
    for name, parameter in inspect.signature(model.__init__).parameters.items():
        if type(parameter.default) in (bool, int, float, str):
            settings.setdefault(name, parameter.default)
    return settings


def _parameter_names(method: Callable[..., Any]) -> list[str]:
    listed = list(inspect.signature(method).parameters.values())[1:]
    return [p.name for p in listed if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def _call_of(given: Any, method: Callable[..., Any]) -> tuple[list[Any], dict[str, Any]]:
    """Files give a list of arguments, nothing, a lone argument, keywords, or `[[...], {...}]`."""
    if not isinstance(given, list | tuple):
        given = [] if given is None else [[], given] if type(given) is dict else [given]
    if len(given) == 2 and isinstance(given[0], list | tuple) and isinstance(given[1], dict):
        with suppress(TypeError):  # then the list and the dict are two arguments
            inspect.signature(method).bind(None, *given[0], **given[1])
            return list(given[0]), dict(given[1])
    return list(given), {}
