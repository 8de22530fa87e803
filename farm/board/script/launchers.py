"""A user's launcher as one of the script's trials."""

import importlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch

from farm.board.script.loading import Source, imported
from farm.board.script.problems import BoardTrial, Problem, Ready
from farm.user_code.launchers.calling import LauncherCall
from farm.user_code.launchers.choosing import Choices


@dataclass(frozen=True)
class OwnLauncher(BoardTrial):
    source: Source | None = None
    name: str = ""
    call: Mapping[str, Any] = field(default_factory=dict)  # the fields of a `LauncherCall`
    is_for_cuda: bool = False
    # Each launch that fits only single-buffered: its kernel's name, and its constants.
    single_buffered: Sequence[tuple[str, Mapping[str, Any]]] = ()

    is_launcher = True

    @contextmanager
    def loaded(self, problem: Problem, check: Any, device: str) -> Iterator[Ready]:
        assert self.source
        model = getattr(check, "model", None)
        call = LauncherCall(**self.call, model_call=model and model.call(model))
        if self.is_for_cuda:
            importlib.import_module("torch_npu.contrib.transfer_to_npu")

        def ready(inputs: Sequence[torch.Tensor]) -> Callable[[], Sequence[torch.Tensor]]:
            operands = [*problem.inputs, *problem.outputs]
            placed = [tensor.to(device) for tensor in problem.tensors(inputs)]
            tensors = [o.restored(tensor) for o, tensor in zip(operands, placed, strict=True)]
            taken = [tensors[self.repeated.get(n, n)] for n in range(len(inputs))]
            return call.ready(launcher, taken, tensors[len(inputs) :])

        with ExitStack() as stack:
            launcher = getattr(stack.enter_context(imported(self.source)), self.name)
            if call.chosen or self.single_buffered:
                choices = Choices(call.chosen, call.options, on_launch=self._limit_buffers)
                stack.enter_context(choices.applied(importlib.import_module("triton").runtime))
            yield ready

    def _limit_buffers(self, kernel: Any, values: Mapping[str, Any], keywords: Any) -> None:
        """Some compilers refuse such a launch unless they are told not to double its buffers."""
        for name, constants in self.single_buffered:
            is_alike = all(values.get(key, value) == value for key, value in constants.items())
            if name == kernel.fn.__name__ and is_alike:
                keywords["multibuffer"] = False
