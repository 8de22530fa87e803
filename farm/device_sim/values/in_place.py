"""Runs a Program that works through pointers on the host's own memory, and judges its accesses.

A board lets a load run past the end of a tensor. Here such lanes read 0. From the first of them on,
the launch is also run with other numbers there, and it is a fault if any result then differs.
"""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from math import nan, prod
from typing import NamedTuple

import numpy as np

from farm.device_sim import isa, limits
from farm.device_sim.dtypes import ELEMENT_TYPES
from farm.device_sim.program import KernelFault, Program, Report
from farm.device_sim.rules import RuleViolation
from farm.device_sim.values import STORAGE_DTYPES, pointers, poison, start_machine
from farm.device_sim.values.engine import execute
from farm.device_sim.values.journal import Journal
from farm.device_sim.values.records import new_record, with_record

MAX_PRINTED_CHARACTERS = 1 << 20
_STEPS_BETWEEN_PAUSES = 1 << 20  # Python answers Ctrl-C only while the engine is paused
# These change any maximum or minimum, and their squares are finite. A narrow dtype clips them.
_OTHER_FILLS = (1e15, -1e15)
_WRITE_BACK = (
    "one of them masks it, but a board writes a whole tile back unless the mask is a bound such "
    "as `offsets < n`, and can so undo the other's store"
)


class Window(NamedTuple):
    """Bytes from `start` to `stop`. With a `pitch`, they are only the first `run` of each row."""

    start: int
    stop: int
    pitch: int = 0
    run: int = 0


class Span(NamedTuple):
    """A memory of the host. Stores may go only to those of its bytes that the launch was given."""

    address: int
    size_bytes: int
    windows: tuple[Window, ...]

    @property
    def writable_start(self) -> int:
        return min(window.start for window in self.windows)

    @property
    def writable_stop(self) -> int:
        return max(window.stop for window in self.windows)


@dataclass(frozen=True)
class Ran:
    program: Program  # with the record that timing follows
    warnings: tuple[str, ...]
    printed: str
    flops: int


def run_in_place(program: Program, spans: Sequence[Span], tolerant: bool = False) -> Ran:
    """`spans` are the Program's first tensors. If `tolerant`, a race is only a warning."""
    launch = _Launch(program, spans, tolerant)
    warnings = [] if launch.run() else launch.finish_past_the_end()
    warnings += launch.warnings
    for kind, ending in (
        (pointers.UNEQUAL_WRITES, "later races were not looked for"),
        (pointers.EQUAL_WRITES, "the values are equal, so only time is lost"),
        (pointers.WRITE_BACKS, _WRITE_BACK),
    ):
        if launch.machine.findings[kind]["instruction"]:
            warnings.append(f"{launch.race(kind)}; {ending}")
    if program.needs_values:
        program = with_record(program, launch.machine.registers, launch.record)
    return Ran(program, tuple(warnings), launch.printed, int(launch.watch["flops"]))


def _bytes_at(address: int, size_bytes: int) -> np.ndarray:
    return np.ctypeslib.as_array((ctypes.c_uint8 * size_bytes).from_address(address))


class _Launch:
    def __init__(self, program: Program, spans: Sequence[Span], tolerant: bool) -> None:
        self.program, self.spans, self.printed, self.steps = program, spans, "", 0
        self.warnings: dict[str, None] = {}  # the Program's own, each once
        self.most_steps = limits.MAX_INSTRUCTIONS
        self.workspaces: dict[int, np.ndarray] = {}  # by tensor
        self._arrays: list[np.ndarray] = []
        self.machine, self.arena = start_machine(program, self._tensor_table())
        self.watch = self.machine.watch[0]
        self.watch["tolerates_races"], self.watch["pauses_at_overrun"] = tolerant, True
        self.watch["steps_left"] = _STEPS_BETWEEN_PAUSES
        self.watch["line_bytes"] = program.steering.line_bytes
        self.watch["cache_lines"] = program.steering.cache_lines
        self.record = new_record(program, self.machine.registers, None)

    def _tensor_table(self) -> np.ndarray:
        program, steering = self.program, self.program.steering
        stores = program.steps_from(isa.F_STORE)
        stored = program.views[stores[stores[:, isa.FUNCTION] == isa.F_STORE, isa.SOURCE]]
        targets = set(map(tuple, stored[:, (isa.TENSOR, isa.ELEMENT_BYTES)].tolist()))
        looks_for_races = max(steering.grid) > 1 and not steering.has_locks
        table = np.zeros(len(program.tensors), poison.TENSOR)
        for number, (tensor, row) in enumerate(zip(program.tensors, table, strict=True)):
            row["is_pointed_to"] = number < len(self.spans) or number == steering.any_memory
            if not row["is_pointed_to"]:
                self.workspaces[number] = np.empty(tensor.size_bytes, np.uint8)
                row["host"], row["size_bytes"] = (
                    self.workspaces[number].ctypes.data,
                    tensor.size_bytes,
                )
        for number, (span, row) in enumerate(zip(self.spans, table, strict=False)):
            # An empty tensor may have no address, which would stand for any memory.
            row["host"], row["size_bytes"] = span.address or 1, span.size_bytes
            row["windows"], row["window_count"] = (
                self._held(np.array(span.windows)),
                len(span.windows),
            )
            sizes = [size for target, size in targets if target in (number, steering.any_memory)]
            if looks_for_races and sizes:
                row["writer_shift"] = shift = min(sizes).bit_length() - 1
                row["writers"] = self._held(np.zeros((span.size_bytes >> shift) + 1, np.uint16))
        return table

    def _held(self, array: np.ndarray) -> int:
        """The address of an array, which then lasts as long as the launch."""
        self._arrays.append(array)
        return int(array.ctypes.data)

    def run(self) -> bool:
        """Go on to the end or else, if the watch says so, to a load past the end of a tensor."""
        program, machine = self.program, self.machine
        while True:
            stop, core = execute(machine, program.code, program.views)
            self.watch["core"], address = core, int(machine.addresses[core])
            if stop in (isa.FINISHED, isa.OVERRUN):
                return stop == isa.FINISHED
            if stop == isa.RECORD_FULL:
                self.record = new_record(program, machine.registers, self.record)
            elif stop == isa.OUT_OF_STEPS:
                self.steps += _STEPS_BETWEEN_PAUSES
                self.watch["steps_left"] = _STEPS_BETWEEN_PAUSES
                if self.steps > self.most_steps:
                    place, advice = program.place(address), "check the bounds of its loops"
                    raise limits.too_long(0, limits.MAX_INSTRUCTIONS, place=place, advice=advice)
            elif stop == isa.PAUSED:
                self._answer(program.steering.reports[address], core, address)
                machine.addresses[core] += 1
            elif stop == isa.RACE:
                raise KernelFault(self.race(pointers.UNEQUAL_WRITES))
            elif stop == isa.STRAY_STORE:
                raise KernelFault(self._outside(pointers.FAULT, "a store out of bounds", "writes"))
            else:
                raise program.fault(stop, core, address)

    def _answer(self, report: Report, core: int, address: int) -> None:
        register = self.program.steering.register + isa.CURRENT_BLOCK
        block = self._block(self.machine.registers[core, register])
        if report.is_fault:
            raise KernelFault(f"{self.program.place(address)}: {report.text}, in {block}")
        if report.is_warning:
            self.warnings.setdefault(f"{self.program.place(address)}: {report.text}")
        elif len(self.printed) < MAX_PRINTED_CHARACTERS:
            self.printed += f"{block}: {report.text}{self._shown(report)}\n"
            if len(self.printed) >= MAX_PRINTED_CHARACTERS:
                self.printed += "What the launch prints after this is left out.\n"

    def _shown(self, report: Report) -> str:
        if report.tensor is None:
            return ""
        dtype = STORAGE_DTYPES.get(report.dtype, report.dtype)
        tile = np.ndarray(report.shape, dtype, self.workspaces[report.tensor])
        if report.as_hex:
            return " " + np.array2string(tile.view(f"u{tile.itemsize}"), formatter={"int": hex})
        if report.dtype == "bfloat16":
            tile = (tile.astype(np.uint32) << 16).view(np.float32)
        return f" {tile}"

    def finish_past_the_end(self) -> list[str]:
        """Run the rest with 0 past the end, and with other numbers. Returns the warnings."""
        self.watch["pauses_at_overrun"] = False
        tensors, writers = self.machine.tensors, self.machine.tensors["writers"].copy()
        written = [
            Journal(
                _bytes_at(span.address, span.size_bytes),
                self.program.tensors[number].dtype,
                tensors[number],
            )
            for number, span in enumerate(self.spans)
            if number in self.program.written_tensors and span.size_bytes
        ]
        machine_state = [part for part in self.machine if isinstance(part, np.ndarray)]
        state = [*self.workspaces.values(), self.arena, self.record, *machine_state]
        saved, record, printed = [part.copy() for part in state], self.record, self.printed
        warnings = self.warnings

        def run_with(fill: float, load: int = pointers.EVERY_LOAD, counts: bool = False) -> None:
            """Only the run that `counts` looks for races, so its marks need no undoing."""
            for part, copy in zip(state, saved, strict=True):
                part[...] = copy
            for journal in written:
                journal.undo()
            tensors["writers"] = writers * counts
            self.record, self.printed, self.warnings, self.steps = record, printed, {**warnings}, 0
            self.watch["fill"], self.watch["filled_load"] = fill, load
            self.run()

        def differs_with(fill: float, load: int = pointers.EVERY_LOAD) -> bool:
            try:
                run_with(fill, load)
            except (KernelFault, RuleViolation):
                return True
            return not all(journal.is_as_noted() for journal in written)

        run_with(0.0)
        for journal in written:
            journal.note()
        findings = self.machine.findings.copy()
        self.most_steps = 2 * self.steps + _STEPS_BETWEEN_PAUSES  # a fill may become a loop's bound
        loads = np.flatnonzero(findings["instruction"][pointers.OVERRUNS :]).tolist()
        fill = next(filter(differs_with, (*_OTHER_FILLS, nan)), None)
        if fill is not None:
            culprit = next((load for load in loads[:-1] if differs_with(fill, load)), loads[-1])
        run_with(0.0, counts=True)
        if fill is None:
            return []
        found = self._outside(pointers.OVERRUNS + culprit, "a load out of bounds", "reads")
        if fill in _OTHER_FILLS:
            raise KernelFault(f"{found}, and what it reads there reaches a result")
        return [f"{found}; a result is spoilt if a NaN lies there on the board"]

    def _block(self, number: int) -> str:
        grid = self.program.steering.grid
        index = [int(i) for i in np.unravel_index(number, grid)]
        while len(index) > 1 and grid[len(index) - 1] == 1:
            index.pop()
        return f"program {index[0] if len(index) == 1 else tuple(index)}"

    def _element(self, finding: np.void) -> tuple[str, int, int]:
        """A memory's name, the place of the element in it, and how many elements it spans."""
        number, byte = finding["tensor"], finding["byte"]
        if number == self.program.steering.any_memory:  # the nearest is the one that was meant
            bytes_in = [byte - span.address for span in self.spans]
            distances = [
                max(-at, at - span.size_bytes)
                for at, span in zip(bytes_in, self.spans, strict=True)
            ]
            byte = bytes_in[number := distances.index(min(distances))]
        tensor, span = self.program.tensors[number], self.spans[number]
        size_bytes = ELEMENT_TYPES[tensor.dtype].size_bytes
        count = (span.writable_stop - span.writable_start) // size_bytes
        return tensor.name, (byte - span.writable_start) // size_bytes, count

    def _outside(self, kind: int, title: str, verb: str) -> str:
        finding = self.machine.findings[kind]
        place, block = self.program.place(finding["instruction"] - 1), self._block(finding["block"])
        name, index, count = self._element(finding)
        why = "which lies in a gap of the view" if 0 <= index < count else f"which has {count:,}"
        return f"{place}: {title}: {block} {verb} element {index:,} of {name}, {why}"

    def race(self, kind: int) -> str:
        finding = self.machine.findings[kind]
        name, index, _ = self._element(finding)
        is_known = prod(self.program.steering.grid) <= pointers.WRITERS
        other = self._block(finding["other_block"]) if is_known else "another"
        return (
            f"{self.program.place(finding['instruction'] - 1)}: two programs write one element: "
            f"{self._block(finding['block'])} writes element {index:,} of {name}, "
            f"and so does {other}"
        )
