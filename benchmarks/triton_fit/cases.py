"""How a corpus file lists its cases."""

import importlib.util
import inspect
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Case:
    kernel: Any
    name: str
    types: dict[str, str]  # of the run-time arguments, as Triton's signatures spell them
    constants: dict[str, Any]

    @property
    def title(self) -> str:
        return f"{self.name}({','.join(map(str, self.constants.values()))})"


_listed: list[Case] = []


def tried(types: str, *configurations: Any) -> Any:
    """Put this above `triton.jit`, more than once for more types.

    `types` has a word for each run-time argument, or `3:*fp16` for three of them. A configuration
    is the value of the one `tl.constexpr` argument, or a tuple of them all.
    """
    words = []
    for word in types.split():
        count, _, type_name = word.rpartition(":")
        words += [type_name] * int(count or 1)

    def note(kernel: Any) -> Any:
        parameters = inspect.signature(kernel.fn).parameters
        fixed = [name for name, p in parameters.items() if p.annotation is not p.empty]
        typed = dict(zip([name for name in parameters if name not in fixed], words, strict=True))
        name = f"{kernel.fn.__name__}.{words[0].lstrip('*')}"
        for values in configurations:
            values = values if isinstance(values, tuple) else (values,)
            _listed.append(Case(kernel, name, typed, dict(zip(fixed, values, strict=True))))
        return kernel

    return note


def cases_of(path: Path) -> list[Case]:
    _listed.clear()
    spec = importlib.util.spec_from_file_location(f"corpus_{path.stem}", path)
    spec.loader.exec_module(importlib.util.module_from_spec(spec))
    return list(_listed)
