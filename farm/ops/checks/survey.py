"""Watches one run of an unknown op's reference, to learn which inputs suit it.

If every input is drawn alike, a product of weights is a thousand times the residual beside it, and
a kernel could leave that out. So an input is scaled, as a model's weights are, until the term that
it enters is about 1.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from farm.ops.checks.honest import PRODUCTS, function_name, in_float32, tensors_in
from farm.ops.checks.probe import sampled

_SCALING = {"mul", "rmul", "div", "truediv"}
_COPYING = {"contiguous", "clone", "to", "float", "double", "reshape", "repeat_interleave", "neg"}
_CHOOSING = {"topk", "sort", "argsort", "argmax", "argmin"}
_LARGEST, _SMALLEST = {"amax", "max", "argmax", "topk"}, {"amin", "min", "argmin"}
_EXPONENTIAL = {"exp", "softmax", "log_softmax", "logsumexp"}
_SUMMING = {"sum", "mean", "var", "std", "cumsum", *_EXPONENTIAL - {"exp"}}
_LEAST_FACTOR = 3.0  # a term that is within this factor of 1 matters as it is
_MOST_SCALE = 64.0


class Survey(TorchFunctionMode):
    """A tensor that is proportional to an input has that input's number as its `source`."""

    def __init__(self, inputs: Sequence[torch.Tensor]) -> None:
        super().__init__()
        self.weights: set[int] = set()  # the inputs that multiply the others' rows
        self.has_scaled = False  # its results are then not those of the inputs that it was given
        self.axes: dict[tuple[int, ...], int] = {}  # by shape: the first axis that was reduced
        self.calls = 0
        self._names: set[str] = set()  # of the functions that were called
        self._scales = [1.0] * len(inputs)
        self._uses: list[set[str]] = [set() for _ in inputs]
        for number, tensor in enumerate(inputs):
            if number and tensor.is_floating_point():
                vars(tensor).update(source=number, applied=1.0)

    @property
    def scales(self) -> list[float]:
        """An input that is used in several ways stays as it is, unless it is a weight."""
        return [
            scale if number in self.weights or len(uses) == 1 else 1.0
            for number, (scale, uses) in enumerate(zip(self._scales, self._uses, strict=True))
        ]

    @property
    def has_products(self) -> bool:
        return any(name in PRODUCTS or "attention" in name for name in self._names)

    @property
    def has_exponentials(self) -> bool:
        return bool(self._names & _EXPONENTIAL)

    @property
    def chooses(self) -> bool:
        """Whether it picks elements. Among equal ones, a kernel may then rightly take any."""
        return bool(self._names & _CHOOSING)

    @property
    def peak_sign(self) -> int:
        """1 if it looks for the largest values, -1 if only for the smallest, and else 0."""
        return 1 if self._names & _LARGEST else -bool(self._names & _SMALLEST)

    @property
    def needs_only_peaks(self) -> bool:
        """Whether it looks for extremes, and adds nothing up."""
        sums = self._names & _SUMMING or any("norm" in name for name in self._names)
        return bool(self.peak_sign) and not sums and not self.has_products

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = kwargs or {}, function_name(func)
        result = in_float32(func, args, kwargs) if name in PRODUCTS else func(*args, **kwargs)
        operands, results = tensors_in(*args, *kwargs.values()), tensors_in(result)
        self._names.add(name)
        self.calls += 1
        axis = args[1] if args[1:] else kwargs.get("dim")
        if name in _SUMMING | _LARGEST | _SMALLEST and operands and isinstance(axis, int):
            self.axes.setdefault(tuple(operands[0].shape), axis)
        if results and (sourced := [tensor for tensor in operands if "source" in vars(tensor)]):
            self._follow(name, operands, sourced, results)
        return result

    def _follow(
        self,
        name: str,
        operands: Sequence[torch.Tensor],
        sourced: Sequence[torch.Tensor],
        results: Sequence[torch.Tensor],
    ) -> None:
        # The largest operand is the weight, and a smaller one is its scale or a bias.
        main = max(sourced, key=lambda tensor: (tensor.ndim > 1, tensor.numel()))
        number, applied = vars(main)["source"], vars(main)["applied"]
        if name in _COPYING or all(tensor._is_view() for tensor in results):
            for tensor in results:
                vars(tensor).update(vars(main))
            return
        for tensor in sourced:
            if not vars(tensor).get("is_term"):
                self._uses[vars(tensor)["source"]].add(name)
        if "attention" in name:
            self.weights |= {vars(tensor)["source"] for tensor in sourced}
        is_divisor = "div" in name and main is not operands[0]
        is_linear = name in PRODUCTS or name == "sum" or (name in _SCALING and not is_divisor)
        if not is_linear or len({vars(tensor)["source"] for tensor in sourced}) < len(sourced):
            return
        (term,) = results
        if name in PRODUCTS:
            self.weights.add(number)
        # This term may stem from the input as it was before an earlier term changed its scale.
        term *= self._scales[number] / applied
        if name in PRODUCTS or len(operands) == 1:
            size = float(sampled(term).nan_to_num(0, 0, 0).square().mean().sqrt())
            if size and not 1 / _LEAST_FACTOR < size < _LEAST_FACTOR:
                scale = min(_MOST_SCALE, self._scales[number] / size)
                term *= scale / self._scales[number]
                self._scales[number], self.has_scaled = scale, True
        vars(term).update(source=number, applied=self._scales[number], is_term=True)
