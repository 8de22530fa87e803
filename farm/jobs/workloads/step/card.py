"""One card's part in a step: how it is served, and the launches that its blocks add."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from farm.base.errors import InputError
from farm.device_sim.dtypes import DTYPES
from farm.device_sim.scalars import ceil_div
from farm.jobs.workloads.architecture import Architecture
from farm.jobs.workloads.job_file import Launches


@dataclass(frozen=True)
class Requests:
    batch: int
    tokens: int  # new ones of each request
    context: int  # keys of each request, the new ones included

    def mean_keys(self, most_keys: int) -> int:
        """How many keys the mean query reads, if each reads those up to its own, with a cap."""
        most_keys, first_keys = min(most_keys, self.context), self.context - self.tokens + 1
        short = max(0, most_keys - first_keys)  # queries that lack 1, 2, ... keys of the cap
        return ceil_div(self.tokens * most_keys - short * (short + 1) // 2, self.tokens)


@dataclass(frozen=True)
class Serving:
    requests: Requests
    tp: int  # cards that share each layer
    ep: int  # cards over which the experts are dealt out
    scheme: str | None  # quantises the layers' projections and experts


class Card:
    """Collects the launches of a step. Each counts `repeats` times, once for each like layer."""

    def __init__(self, model: Architecture, serving: Serving) -> None:
        self.model, self.serving, self.requests = model, serving, serving.requests
        self.rows = self.requests.batch * self.requests.tokens
        self.repeats, self.layer_kind = 1, ""
        self.cache_bytes = 0  # of keys, values and states
        self._found: dict[str, tuple[Launches, str]] = {}

    @property
    def launches(self) -> list[Launches]:
        """Where kinds of layer launch different problems under one name, the kind comes first."""
        uses = Counter(launch.name for launch, _ in self._found.values())
        named, seen = [], Counter[str]()
        for launch, kind in self._found.values():
            kinds = {other for one, other in self._found.values() if one.name == launch.name}
            name = launch.name
            if uses[name] > 1 and len(kinds) > 1 and kind:
                name = f"{kind.removesuffix('_attention')}_{name}"
            seen[name] += 1
            named.append(replace(launch, name=name + f"_{seen[name]}" * (seen[name] > 1)))
        return named

    def launch(
        self, name: str, op: str, shape: Sequence[int], dtype: str = "", **params: Any
    ) -> None:
        given = {key: value for key, value in params.items() if value}
        new = Launches(name, op, shape, dtype or self.model.dtype, 0, given)
        old, kind = self._found.get(repr(new), (new, self.layer_kind))
        self._found[repr(new)] = replace(old, count=old.count + self.repeats), kind

    def project(self, name: str, shape: Sequence[int], **params: Any) -> None:
        """A product with weights. Float ones stay as torch stores them."""
        if self.serving.scheme:  # a server lays out quantised ones as it loads them
            self.launch(name, "quant_matmul", shape, **self.quantised, **params)
        else:
            self.launch(name, "matmul", shape, b_trans=True, **params)

    @property
    def quantised(self) -> dict[str, str]:
        scheme = self.serving.scheme
        return {"scheme": scheme, "b_format": "nz"} if scheme else {}

    @property
    def quantises_inputs(self) -> bool:
        return self.serving.scheme == "w8a8"

    def quantise(self, name: str, rows: int, width: int) -> None:
        if self.quantises_inputs:
            self.launch(f"quant_{name}", "dynamic_quant", [rows, width])

    def norm_for_product(self, name: str, width: int) -> None:
        """The server fuses an RMS norm with the quantisation after it."""
        op = "rms_norm_quant" if self.quantises_inputs else "rms_norm"
        self.launch(name, op, [self.rows, width])

    def all_reduce(self) -> None:
        """Adds up the cards' parts of the hidden state."""
        if self.serving.tp > 1:
            shape = [self.rows, self.model.hidden_size]
            self.launch("all_reduce", "all_reduce", shape, cards=self.serving.tp)

    def keep(self, values: int, dtype: str = "") -> None:
        """Each request holds so many values of this layer from step to step."""
        size_bytes = DTYPES[dtype or self.model.dtype].size_bytes
        self.cache_bytes += self.repeats * self.requests.batch * values * size_bytes

    def share(self, size: int, what: str) -> int:
        if size % self.serving.tp:
            raise InputError(f"{what}: --tp {self.serving.tp} does not divide {size}")
        return size // self.serving.tp
