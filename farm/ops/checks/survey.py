"""Watches one run of an unknown op's reference, to learn which inputs suit it.

If every input is drawn alike, a product of weights is a thousand times the residual beside it, and
a kernel could leave that out. So the survey finds for each input the scale at which the term that
it enters is about 1, as a model's weights have it.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode

from farm.ops.checks.honest import PRODUCTS, function_name, in_float32, tensors_in
from farm.ops.checks.probe import sampled

_SCALING = {"mul", "rmul", "div", "truediv"}
_COPYING = {"contiguous", "clone", "to", "float", "double", "reshape", "repeat_interleave", "neg"}
_CHOOSING = {"topk", "sort", "argsort", "argmax", "argmin"}
_LARGEST, _SMALLEST = {"amax", "max", "argmax", "topk"}, {"amin", "min", "argmin"}
_LOG_SUMS = {"log_softmax", "logsumexp", "cross_entropy"}
_SUMMING = {"sum", "mean", "var", "std", "cumsum", "softmax", *_LOG_SUMS}
_SATURATING = {"sigmoid", "tanh", "clamp", "clip"}
# Functions whose bugs show only on large values.
_BENDING = {"exp", "softmax", "softplus", "silu", "gelu", "minimum", *_LOG_SUMS, *_SATURATING}
_LEAST_FACTOR = 3.0  # a term that is within this factor of 1 matters as it is
_MOST_SCALE = 64.0


class Reduced(NamedTuple):
    shape: tuple[int, ...]
    axes: Sequence[int]


class Survey(TorchFunctionMode):
    """The survey tags each tensor of the run. Its `stems` are the inputs that it is computed from.
    A tensor that is proportional to an input also has that input's number as its `source`."""

    def __init__(self, inputs: Sequence[torch.Tensor]) -> None:
        super().__init__()
        self.calls = 0
        self.weights: set[int] = set()  # the inputs that multiply the others' rows
        self.right_hand: set[int] = set()  # all that a product's second factor stems from
        self.added_early: set[int] = set()  # the inputs that are added to something before any norm
        self.reductions: list[Reduced] = []
        self.bent_shapes: set[tuple[int, ...]] = set()  # of what goes into exp, a clamp and so on
        self.has_scaled = False  # its results are then not those of the inputs that it was given
        self.multiplies_rows = False  # by each other, which squares their size
        self.bends_after_norm = False  # no size of a row then reaches that function
        self._names: set[str] = set()  # of the functions that were called
        self._scales = [1.0] * len(inputs)
        self._uses: list[set[str]] = [set() for _ in inputs]
        for number, tensor in enumerate(inputs):
            if tensor.is_floating_point():
                vars(tensor).update(source=number, applied=1.0, stems={number})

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
        return bool(self._names & {"exp", "softmax", *_LOG_SUMS})

    @property
    def takes_log_of_sum(self) -> bool:
        return bool(self._names & _LOG_SUMS) or ("log" in self._names and self.has_exponentials)

    @property
    def saturates(self) -> bool:
        return bool(self._names & _SATURATING)

    @property
    def chooses(self) -> bool:
        """Whether the op picks elements. Among equal ones, a kernel may then take any."""
        return bool(self._names & _CHOOSING)

    @property
    def peak_sign(self) -> int:
        """1 if the op looks for the largest values, -1 if only for the smallest, and else 0."""
        return 1 if self._names & _LARGEST else -bool(self._names & _SMALLEST)

    @property
    def needs_only_peaks(self) -> bool:
        """Whether the op looks for extremes, and adds nothing up."""
        sums = self._names & _SUMMING or self.normalises or self.has_products
        return bool(self.peak_sign) and not sums

    @property
    def normalises(self) -> bool:
        return any("norm" in name or name in ("sqrt", "rsqrt", "std") for name in self._names)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = kwargs or {}, function_name(func)
        result = in_float32(func, args, kwargs) if name in PRODUCTS else func(*args, **kwargs)
        operands, results = tensors_in(*args, *kwargs.values()), tensors_in(result)
        self.calls += 1
        if operands and results:
            self._note(name, operands, args[1] if args[1:] else None, kwargs)
            stems = set().union(*map(_stems, operands))
            if sourced := [tensor for tensor in operands if "source" in vars(tensor)]:
                self._follow(name, operands, sourced, results)
            for tensor in results:
                vars(tensor)["stems"] = stems
        return result

    def _note(self, name: str, operands: Sequence[torch.Tensor], second: Any, kwargs: Any) -> None:
        shape = tuple(operands[0].shape)
        if name in _BENDING:
            self.bent_shapes.add(shape)
            self.bends_after_norm |= self.normalises
        if name == "mul" and operands[1:] and operands[0] is not operands[1]:
            self.multiplies_rows |= operands[1].shape == shape and shape[-1:] != (1,)
        if name in PRODUCTS and operands[1:]:
            self.right_hand |= _stems(operands[1]) - _stems(operands[0])
        if name in ("add", "linear") and not self.normalises:
            self.added_early |= {vars(t)["source"] for t in operands if "source" in vars(t)}
        if shape and (axes := _reduced_axes(name, len(shape), second, kwargs)):
            self.reductions.append(Reduced(shape, [axis % len(shape) for axis in axes]))
        self._names.add(name)

    def _follow(
        self,
        name: str,
        operands: Sequence[torch.Tensor],
        sourced: Sequence[torch.Tensor],
        results: Sequence[torch.Tensor],
    ) -> None:
        # A product's weight is its last matrix. Elsewhere a smaller operand is only a factor.
        main = max(
            reversed(sourced),
            key=lambda t: (
                t.ndim > 1,
                not vars(t).get("is_term") if name in PRODUCTS else t.numel(),
            ),
        )
        number, applied = vars(main)["source"], vars(main)["applied"]
        if name in _COPYING or all(tensor._is_view() for tensor in results):
            for tensor in results:
                vars(tensor).update(vars(main))
            return
        for tensor in sourced:
            if not vars(tensor).get("is_term"):
                self._uses[vars(tensor)["source"]].add(name)
        if "attention" in name:
            self.weights |= {vars(t)["source"] for t in sourced if t is not operands[0]}
        is_divisor = "div" in name and main is not operands[0]
        is_linear = name in PRODUCTS or name == "sum" or (name in _SCALING and not is_divisor)
        is_squared = len({vars(tensor)["source"] for tensor in sourced}) < len(sourced)
        # The first input is taken to be the op's subject, unless it stands where a weight does.
        is_left = main is operands[0] and operands[-1].ndim > 1
        is_weight = name in PRODUCTS and not is_left and not vars(main).get("is_term")
        if not is_linear or is_squared or not (number or is_weight):
            return
        (term,) = results
        if name in PRODUCTS:
            self.weights.add(number)
        # This term may stem from the input as it was before an earlier term changed its scale.
        term *= self._scales[number] / applied
        if name in PRODUCTS or len(operands) == 1:
            size = float(sampled(term.detach()).nan_to_num(0, 0, 0).square().mean().sqrt())
            if size and not 1 / _LEAST_FACTOR < size < _LEAST_FACTOR:
                scale = min(_MOST_SCALE, self._scales[number] / size)
                term *= scale / self._scales[number]
                self._scales[number], self.has_scaled = scale, True
        vars(term).update(source=number, applied=self._scales[number], is_term=True)


def _stems(tensor: torch.Tensor) -> set[int]:
    return vars(tensor).get("stems", set())


def _reduced_axes(name: str, rank: int, second: Any, kwargs: Any) -> Sequence[int]:
    """The axes of its first operand that a call reduces, if any, given its second argument."""
    if name in ("layer_norm", "rms_norm"):
        return range(rank - len(second or kwargs["normalized_shape"]), rank)
    if name in ("group_norm", "instance_norm", "batch_norm"):
        return range(name != "batch_norm", rank)
    axes = kwargs.get("dim", None if name == "topk" or "norm" in name else second)
    if name not in _SUMMING | _LARGEST | _SMALLEST and "norm" not in name:
        return ()
    return [axes] if isinstance(axes, int) else axes if isinstance(axes, list | tuple) else ()
