"""Records what a launcher does on the device, and which launches its results depend on."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from typing import Any
from weakref import WeakKeyDictionary

import torch

from farm.base.source import digest
from farm.frontends import launching, session
from farm.frontends.languages import TRITON
from farm.frontends.torch_npu import device
from farm.frontends.tracing.torch_calls import TorchCall
from farm.user_code.launchers.faults import own_place
from farm.user_code.launchers.steps import KernelStep, TorchStep
from farm.user_code.launchers.tensors import poison
from farm.user_code.launchers.torch_ops import is_allocation, name_of, torch_step


class Watcher:
    def __init__(
        self, files: Collection[str], chosen: Mapping[str, Any], inputs: Iterable[torch.Tensor]
    ) -> None:
        self._files, self._chosen = files, chosen
        self.steps: list[KernelStep | TorchStep] = []
        self.longest: session.Launch | None = None
        self.caught = ""
        # For each storage, the numbers of the steps that its contents depend on.
        self._sources: WeakKeyDictionary[torch.UntypedStorage, frozenset[int]] = WeakKeyDictionary()
        self._read_by_host: frozenset[int] = frozenset()
        # Storages are numbered as they turn up, so that equal calls have equal wiring.
        self._numbers: WeakKeyDictionary[torch.UntypedStorage, int] = WeakKeyDictionary()
        self._next_number = count()
        self._wiring: list[object] = [self._placed(inputs)]

    @contextmanager
    def watching(self) -> Iterator[None]:
        session.listeners.append(self._on_launch)
        device.listeners.append(self._on_torch)
        try:
            yield
        finally:
            session.listeners.remove(self._on_launch)
            device.listeners.remove(self._on_torch)

    def useful_flops(self, results: Iterable[torch.Tensor]) -> int | None:
        """None if no result depends on a launch."""
        useful = [self.steps[n] for n in self._sources_of(results) | self._read_by_host]
        flops = [step.outcome.flops or 0 for step in useful if isinstance(step, KernelStep)]
        return sum(flops) if flops else None

    def side_steps(self, results: Iterable[torch.Tensor]) -> frozenset[int]:
        """The numbers of the steps that feed no result, such as those of an assertion."""
        return frozenset(range(len(self.steps))) - self._sources_of(results) - self._read_by_host

    def wiring(self, results: Iterable[torch.Tensor]) -> str:
        """A hash of what no Program says: which tensors each step got, and which came back."""
        return digest(repr([*self._wiring, self._placed(results)]))

    def _placed(self, hosts: Iterable[torch.Tensor]) -> list[object]:
        return [
            (
                self._numbers.setdefault(host.untyped_storage(), next(self._next_number)),
                (host.storage_offset(), host.shape, host.stride(), host.dtype),
            )
            for host in hosts
        ]

    def _sources_of(self, hosts: Iterable[torch.Tensor]) -> frozenset[int]:
        return frozenset().union(*(self._sources.get(h.untyped_storage(), ()) for h in hosts))

    def _on_launch(self, launch: session.Launch) -> None:
        compiled, call, outcome = launch.compiled, launch.call, launch.outcome
        if compiled is None or outcome.runtime_us is None:
            self.caught = self.caught or outcome.reason or ""
            return
        self._wiring.append(self._placed(call.tensors))
        sources = self._sources_of(call.tensors) | {len(self.steps)}
        for tensor in launching.written_tensors(compiled, call):
            self._sources[tensor.untyped_storage()] = sources
        if not self.longest or outcome.runtime_us > (self.longest.outcome.runtime_us or 0):
            self.longest = launch
        kernel = launch.kernel.function.__name__
        tuned = {*call.tuned, *(key.removeprefix(f"{kernel}.") for key in self._chosen)}
        step = KernelStep(
            kernel=kernel,
            place=own_place(self._files),
            language=launch.kernel.language.package,
            settings=call.settings,
            config={name: value for name, value in call.settings.items() if name in tuned},
            autotuned=tuple(call.tuned),
            outcome=outcome,
            is_single_buffered=compiled.is_single_buffered,
            has_board_data=launch.kernel.language is not TRITON or compiled.is_like_board_rows,
            ignored_options=compiled.ignored_options,
        )
        self.steps.append(step)

    def _on_torch(self, call: TorchCall) -> None:
        if not session.computes_values and (call.shows_values or call.crosses_to == "host"):
            raise session.NeedsValues
        if is_allocation(call) and session.computes_values:
            poison(call.written[0])
        if launching.is_rehearsing():  # an autotuner's hooks run so only while it tunes
            return
        if not (step := torch_step(call, own_place(self._files))):
            return
        self._wiring.append((call.name, call.numbers, self._placed([*call.read, *call.written])))
        if call.crosses_to == "device" and step.stand_in:  # it is small, and the host made it up
            self._wiring.append(call.read[-1].tolist())
        is_overwritten = name_of(call) in ("copy", "fill", "zero") and _fills_storage(call.read[0])
        sources = self._sources_of(call.read[is_overwritten:]) | {len(self.steps)}
        self.steps.append(step)
        if call.crosses_to == "host" and not _is_yes_or_no(call):
            self._read_by_host |= sources
        for tensor in call.written:
            kept = frozenset[int]() if _fills_storage(tensor) else self._sources_of([tensor])
            self._sources[tensor.untyped_storage()] = sources | kept


def _is_yes_or_no(call: TorchCall) -> bool:
    return all(tensor.dtype == torch.bool and tensor.numel() == 1 for tensor in call.read)


def _fills_storage(tensor: torch.Tensor) -> bool:
    return tensor.nbytes == tensor.untyped_storage().nbytes()
