"""How a launcher is called, as plain data, which a GPU's worker or a board's script can repeat."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from farm.ops.checks.model_call import leaves


class WrongResults(ValueError):
    """The launcher did not give the op's outputs."""


@dataclass(frozen=True, kw_only=True)
class LauncherCall:
    keywords: Mapping[str, Any] = field(default_factory=dict)
    dtype_names: tuple[str, ...] = ()  # the keywords that hold the name of one of torch's dtypes
    chosen: Mapping[str, Any] = field(default_factory=dict)  # for `Choices`, as are the `options`
    options: tuple[str, ...] = ()
    output_names: tuple[str, ...] = ()  # its parameters for the outputs, if it does not make them
    init_names: tuple[str, ...] = ()  # the keywords that go to a module's constructor
    model_call: Any = None  # for an op that is a module
    must_move: bool = False  # the op only rearranges elements, so a view has done none of its work

    def ready(
        self, target: Any, inputs: Sequence[torch.Tensor], outputs: Sequence[torch.Tensor]
    ) -> Callable[[], list[torch.Tensor]]:
        """A function that calls the launcher once, and gives its results.

        The tensors are on the device. `outputs` say what the results must be like, and are
        written only by a launcher that takes them.
        """
        keywords = dict(self.keywords)
        keywords |= {name: getattr(torch, keywords[name]) for name in self.dtype_names}
        of_init = {name: keywords.pop(name) for name in self.init_names if name in keywords}
        keywords |= zip(self.output_names, outputs, strict=False)
        if self.model_call:
            function, arguments = self.model_call.prepared(target, list(inputs), **of_init)
        else:
            function, arguments = target(**of_init) if isinstance(target, type) else target, inputs
            if isinstance(function, torch.nn.Module):
                function.to(outputs[0].device).eval()

        def call() -> list[torch.Tensor]:
            with torch.no_grad():
                returned = function(*arguments, **keywords)
            if self.output_names:
                return list(outputs)
            results = _results(returned, outputs, is_strict=bool(self.model_call))
            if self.must_move:
                _check_stored(results[0], outputs[0])
            return results

        return call


def _results(returned: Any, outputs: Sequence[torch.Tensor], is_strict: bool) -> list[torch.Tensor]:
    """What follows the op's outputs, such as statistics for a backward pass, is left out.

    Only a Model says whether a reduction keeps its axis, so other ops ignore axes of size 1.
    """
    results = leaves(returned, torch.Tensor)[: len(outputs)]
    if len(results) < len(outputs):
        got = f"only {len(results)}" if results else f"a {type(returned).__name__}"
        wanted = f"{len(outputs)} outputs as tensors" if outputs[1:] else "output as a tensor"
        raise WrongResults(
            f"a launcher must return the op's {wanted}, but it returned "
            + ("None" if returned is None else got)
        )
    for number, (result, output) in enumerate(zip(results, outputs, strict=True)):
        if not is_strict and result.squeeze().shape == output.squeeze().shape:
            results[number] = result = result.view(output.shape)
        if (result.shape, result.dtype) != (output.shape, output.dtype):
            which = f"result {number}" if len(outputs) > 1 else "its result"
            raise WrongResults(f"{which} is {_typed(result)}, but must be {_typed(output)}")
    return results


def _check_stored(result: torch.Tensor, output: torch.Tensor) -> None:
    if result.squeeze().stride() != output.squeeze().stride():
        raise WrongResults(
            f"its result is a view with the strides {result.stride()}, but the op's work is to "
            f"store it with {output.stride()}"
        )


def _typed(tensor: torch.Tensor) -> str:
    return f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"
