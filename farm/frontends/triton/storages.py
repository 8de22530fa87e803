"""The memories of a launch. A pointer may go anywhere in its tensor's storage, so each is one."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

import numpy as np
import torch

from farm.device_sim.dtypes import ELEMENT_TYPES
from farm.device_sim.program import Tensor
from farm.device_sim.sharing import Memory, Placement, rows_holding
from farm.device_sim.values.in_place import Span, Window
from farm.frontends.torch_npu.device import addressed_storages


@dataclass
class Storages:
    tensors: list[torch.Tensor] = field(default_factory=list)  # on the host, in the call's order
    _names: list[str] = field(default_factory=list)
    _placements: list[list[Placement]] = field(default_factory=list)  # by memory
    _extents: list[tuple[int, int]] = field(default_factory=list)  # by memory: address, bytes
    _numbers: dict[Hashable, int] = field(default_factory=dict)

    def add(self, name: str, host: torch.Tensor) -> int:
        """Returns the number of the tensor's memory."""
        storage, element_bytes = host.untyped_storage(), host.element_size()
        address = storage.data_ptr()
        # Empty storages all have the address 0.
        number = self._numbers.setdefault(address or name, len(self._extents))
        if number == len(self._extents):
            self._extents.append((address, 0))
            self._placements.append([])
        self._extents[number] = address, max(self._extents[number][1], storage.nbytes())
        layout = (tuple(host.shape), host.stride(), element_bytes)
        offset_bytes = int(host.storage_offset()) * element_bytes
        self._placements[number].append(Placement(len(self.tensors), *layout, offset_bytes))
        self.tensors.append(host)
        self._names.append(name)
        return number

    def add_pointed_into(self, numbers: Iterable[int | float]) -> None:
        """Add each storage that a number or a 64-bit element points into, however indirectly."""
        unreached = addressed_storages()
        addresses = [number for number in numbers if isinstance(number, int) and number > 0]
        tables = [np.array(addresses, np.uint64), *map(_addresses_in, self.tensors)]
        for table in tables:  # the list grows as storages are found
            table = np.sort(table)
            for start, (storage, dtype) in list(unreached.items()) if table.size else ():
                bounds = np.array([start, start + storage.nbytes()], np.uint64)
                first, last = table.searchsorted(bounds)
                if first < last:
                    del unreached[start]
                    whole = torch.empty(0, dtype=dtype, device="cpu").set_(storage)
                    self.add(f"the tensor at {start:#x}", whole)
                    tables.append(_addresses_in(whole))

    @property
    def addresses(self) -> tuple[int, ...]:
        return tuple(address for address, _ in self._extents)

    @property
    def layout(self) -> Hashable:
        """Equal for launches whose memories differ only in their addresses and contents."""
        sizes_bytes = tuple(size_bytes for _, size_bytes in self._extents)
        return sizes_bytes, *map(tuple, self._placements)

    def memories(self) -> list[Memory]:
        return [
            Memory(rows_holding(placements, max(size_bytes, 1)), tuple(placements))
            for placements, (_, size_bytes) in zip(self._placements, self._extents, strict=True)
        ]

    def declaration(self, memory: Memory) -> Tensor:
        narrowest = memory.narrowest
        dtype = str(self.tensors[narrowest.argument].dtype).removeprefix("torch.")
        dtype = dtype if dtype in ELEMENT_TYPES else f"int{8 * min(narrowest.element_bytes, 8)}"
        name = "/".join(self._names[number] for number in memory.arguments)
        return Tensor(name, memory.shape, dtype, "input")

    def spans(self) -> tuple[Span, ...]:
        """A store must stay within one of a memory's arguments."""
        return tuple(
            Span(address, size_bytes, tuple(map(_window_of, placements)))
            for placements, (address, size_bytes) in zip(
                self._placements, self._extents, strict=True
            )
        )


def _window_of(placement: Placement) -> Window:
    """It leaves out the gaps between the rows of a strided view, if they are evenly spaced."""
    start, stop, size_bytes = placement.offset_bytes, placement.end_bytes, placement.element_bytes
    axes = sorted(zip(placement.strides, placement.shape, strict=True))
    axes, run = [(stride, size) for stride, size in axes if size > 1], 1
    for number, (stride, size) in enumerate(axes):
        if stride > run and not any(outer % stride for outer, _ in axes[number:]):
            return Window(start, stop, stride * size_bytes, run * size_bytes)
        run += (size - 1) * stride
    return Window(start, stop)


def _addresses_in(tensor: torch.Tensor) -> np.ndarray:
    if tensor.dtype not in (torch.int64, torch.uint64):
        return np.empty(0, np.uint64)
    return tensor.numpy().view(np.uint64).ravel()
