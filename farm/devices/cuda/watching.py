"""Records what a launcher does on a GPU, and whether its results depend on its launches."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any
from weakref import WeakSet

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from farm.frontends.languages import TRITON
from farm.frontends.tracing.torch_calls import TorchCall, described, tensors_of
from farm.frontends.triton.options import NAMES, stored_setting
from farm.ops.outcome import Outcome
from farm.user_code.launchers.choosing import Choices
from farm.user_code.launchers.faults import own_place
from farm.user_code.launchers.steps import KernelStep, StandIn, TorchStep
from farm.user_code.launchers.tensors import poison
from farm.user_code.launchers.torch_ops import is_allocation, torch_step

# Nothing counts a kernel's arithmetic on a GPU. It is taken to be one operation for each element
# of its tensors or, if it has a product, what the shallowest product takes.
_FLOPS_OF_A_PRODUCT = 32
_MEASURED = StandIn("", ())  # a copy between host and device needs no model here


class GpuWatcher(TorchDispatchMode):
    def __init__(
        self, files: Collection[str], device: str, inputs: Sequence[torch.Tensor], choices: Choices
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._files, self._device, self._choices = files, device, choices
        self.steps: list[KernelStep | TorchStep] = []
        self._flops, self._host_read_a_result = 0, False
        self._inputs = WeakSet(tensor.untyped_storage() for tensor in inputs)
        self._from_kernels = WeakSet[torch.UntypedStorage]()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # torch would spend seconds on loading its compiler

    def useful_flops(self, results: Iterable[torch.Tensor]) -> int | None:
        """None if no result depends on a launch."""
        storages = [result.untyped_storage() for result in results]
        is_useful = any(each in self._from_kernels or each in self._inputs for each in storages)
        return self._flops if is_useful or self._host_read_a_result else None

    def on_launch(self, kernel: Any, values: Mapping[str, Any]) -> None:
        if values.get("warmup"):
            return
        tensors = tensors_of(list(values.values()))
        storages = [tensor.untyped_storage() for tensor in tensors]
        # A launch that is given nothing but inputs works in place.
        self._from_kernels.update([s for s in storages if s not in self._inputs] or storages)
        elements = sum(tensor.numel() for tensor in tensors)
        self._flops += elements * (_FLOPS_OF_A_PRODUCT if "dot(" in kernel.src else 1)
        name = kernel.fn.__name__
        names = [*(p.name for p in kernel.params if p.is_constexpr), *NAMES]
        settings = {n: stored_setting(values[n]) for n in names if n in values}
        autotuned = tuple(n for n in settings if n in self._choices.autotuned.get(name, ()))
        chosen = {*autotuned, *(key.removeprefix(f"{name}.") for key in self._choices.used)}
        step = KernelStep(
            kernel=name,
            place=own_place(self._files),
            language=TRITON.package,
            settings=settings,
            config={n: value for n, value in settings.items() if n in chosen},
            autotuned=autotuned,
            outcome=Outcome(status="unchecked"),
            is_single_buffered=False,
            has_board_data=False,
            ignored_options=(),
        )
        self.steps.append(step)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs := kwargs or {}))
        given, made = (
            [tensor.device.type == self._device for tensor in tensors_of(part)]
            for part in ((args, *kwargs.values()), result)
        )
        if any([*given, *made]):
            crosses_to = "host" if not any(made) else "device" * (not all(given))
            self._on_torch(described(func, args, kwargs, result, crosses_to))
        return result

    def _on_torch(self, call: TorchCall) -> None:
        if is_allocation(call):
            poison(call.written[0])
        if not (step := torch_step(call, own_place(self._files))):
            return
        if call.crosses_to:
            step = replace(step, stand_in=_MEASURED)
        why = "may be doing the work, and the farm cannot tell how much of it"
        self.steps.append(replace(step, why_untimed=why))
        if any(tensor.untyped_storage() in self._from_kernels for tensor in call.read):
            self._from_kernels.update(tensor.untyped_storage() for tensor in call.written)
            self._host_read_a_result |= call.crosses_to == "host"
