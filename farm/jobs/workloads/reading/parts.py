"""A model's modules as plain records: their matrices, their sizes and the parts inside them."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any, Literal

import torch

from farm.jobs.workloads.architecture import Projection

# Tables of two or more axes that are added or looked up, and never multiplied with the tokens.
_NOT_A_MATRIX = re.compile(r"bias|A_log|^D$|scale|embed|token|sink|time_mix")


@dataclass(eq=False)
class Part:
    """A module. Readers remove the matrices that they account for, so none is counted twice."""

    name: str
    kind: str  # its class
    sizes: dict[str, Any]  # its attributes that are numbers, flags or words
    matrices: list[Projection] = field(default_factory=list)  # its own, and its linear modules'
    parts: list["Part"] = field(default_factory=list)
    norm_size: int | None = None  # of a norm; 0 if it has no weights
    is_convolution: bool = False

    def size(self, *names: str) -> int:
        """The first of these attributes that is a whole number, or else 0."""
        return next((self.sizes[name] for name in names if type(self.sizes.get(name)) is int), 0)

    def walk(self) -> Iterator["Part"]:
        yield self
        for part in self.parts:
            yield from part.walk()

    def all_matrices(self) -> list[Projection]:
        return [matrix for part in self.walk() for matrix in part.matrices]

    def has_convolution(self) -> bool:
        return any(part.is_convolution for part in self.walk())

    def find(self, pattern: str) -> Projection | None:
        """A matrix by its name, which is its path from here."""
        start = len(self.name) + 1 if self.name else 0
        named = (one for one in self.all_matrices() if re.fullmatch(pattern, one.name[start:]))
        return next(named, None)

    def remove(self, *matrices: Projection | None) -> None:
        for part in self.walk():
            part.matrices = [matrix for matrix in part.matrices if matrix not in matrices]


def part_of(module: torch.nn.Module, plan: Mapping[str, str], path: str, name: str = "") -> Part:
    """`path` is the module's place in the `plan` for tensor parallelism. Names start at `name`."""
    sizes = {key: value for key, value in vars(module).items() if type(value) in (int, bool, str)}
    part = Part(name, type(module).__name__, sizes)
    weights = dict(module.named_parameters(recurse=False))
    if "Norm" in part.kind and not any(one.dim() > 1 for one in module.parameters()):
        part.norm_size = next((one.numel() for one in module.parameters()), 0)
    elif isinstance(module, torch.nn.Conv1d | torch.nn.Conv2d | torch.nn.Conv3d):
        part.is_convolution = True
    elif not isinstance(module, torch.nn.Embedding):
        for key, weight in weights.items():
            if weight.dim() in (2, 3) and weight.numel() and not _NOT_A_MATRIX.search(key):
                matrix = _matrix(part, key, tuple(weight.shape), "bias" in weights)
                part.matrices.append(replace(matrix, split=_split(plan, path)))
        for key, child in module.named_children():
            inner = part_of(child, plan, _joined(path, key), _joined(name, key))
            if not inner.parts and [matrix.name for matrix in inner.matrices] == [inner.name]:
                part.matrices += inner.matrices
                part.sizes = {"top_k": inner.size("top_k") or None} | part.sizes
            else:
                part.parts.append(inner)
    return part


def _matrix(part: Part, key: str, shape: tuple[int, ...], has_bias: bool) -> Projection:
    *stacked, n, k = shape
    if part.kind == "Conv1D":  # the linear layer of GPT-2, which is stored the other way round
        n, k = k, n
    groups = stacked[0] if stacked else 1
    if "Grouped" in part.kind and not stacked:
        groups = part.size("n_groups") or 1
        n //= groups
    name = part.name if key == "weight" else _joined(part.name, key)
    return Projection(name, k, n, has_bias, groups)


def _split(plan: Mapping[str, str], path: str) -> Literal["k", "n"] | None:
    style = next((style for pattern, style in plan.items() if fnmatchcase(path, pattern)), "")
    return "n" if "colwise" in style else "k" if "rowwise" in style else None


def _joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name
