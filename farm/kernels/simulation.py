"""What a kernel hands to a simulated device: something that can be timed, and can compute."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, ClassVar, TypeVar

from farm.base.source import source_digest
from farm.device_sim import Profile, Program
from farm.device_sim.sharing import Memory
from farm.kernels.anatomy import Anatomy
from farm.kernels.kernel import Kernel
from farm.ops.outcome import Outcome
from farm.ops.problem import Problem, ProblemData

if TYPE_CHECKING:
    import numpy as np

# Every simulated trial runs these modules and what they import, whatever its kernel.
SIMULATOR_MODULES = ("farm.devices.simulated", "farm.devices.workbench")
_MOST_RETRACES = 4  # tracing costs far more than running a small problem

Returned = TypeVar("Returned")
Results = Callable[[], Sequence["np.ndarray"]]  # gives the outputs, or raises what the kernel did


@dataclass(frozen=True)
class Simulation(ABC):
    known: Outcome  # what building it showed: its arithmetic, least traffic and warnings
    hint: str = field(default="", kw_only=True)  # a likely cause, should its values be wrong

    depends_on_check: ClassVar[bool] = False  # an equal trace does not make its verdict equal

    @abstractmethod
    def timed(self) -> Outcome:
        """The `unchecked` outcome."""

    def to_be_checked(self, problem: Problem) -> Simulation:
        """Itself, unless it was built in a quicker way that gives only its time."""
        return self

    @abstractmethod
    def results(self, data: ProblemData) -> Sequence[np.ndarray]:
        """Compute the outputs. Whatever the kernel leaves unwritten is poisoned."""

    def on_harder(self, harder: Iterable[ProblemData]) -> Iterator[tuple[ProblemData, Results]]:
        """Those of these data that it is to be checked on, each with a way to its outputs."""
        return ((data, partial(self.results, data)) for data in harder)


@dataclass(frozen=True)
class ProgramSimulation(Simulation):
    """The time and the values come from one Program. The engines load when they are needed."""

    program: Program
    profile: Profile
    warm: bool = False  # L2 starts as an identical launch left it
    may_write_inputs: bool = False
    may_have_hazards: bool = False  # its author ordered the pipes, so they are checked for races
    tolerates_hazards: bool = False  # they are then warnings
    in_place: Mapping[int, int] = field(default_factory=dict)  # by output: the input that it is
    shared: Sequence[Memory] = ()  # the memories in which several inputs lie
    anatomy: Anatomy | None = None  # of a user's kernel
    # If tracing read the inputs, the Program holds for those alone. This builds it for others.
    retrace: Callable[[ProblemData], Simulation] | None = None

    def timed(self) -> Outcome:
        from farm.device_sim.timing import time_program

        hazards: tuple[str, ...] = ()
        if self.may_have_hazards:
            from farm.device_sim.hazards import hazard_warnings

            hazards = hazard_warnings(self.program, tolerant=self.tolerates_hazards)
        timing = time_program(self.program, self.profile, warm=self.warm)
        return replace(
            self.known,
            warnings=(*self.known.warnings, *hazards),
            runtime_us=timing.runtime_us,
            launch_us=timing.loads()["launch"] / self.profile.clock_mhz,
            cycles=round(timing.cycles),
            bytes=timing.loaded_bytes + timing.stored_bytes,
            hbm_bytes=timing.hbm_bytes,
            bound=timing.bound(),
            l2_hit_ratio=timing.l2_hit_ratio,
            pipe_ratios={f"{pipe}_ratio": ratio for pipe, ratio in timing.pipe_ratios().items()},
            program_hash=self.program.digest,
        )

    def results(self, data: ProblemData) -> Sequence[np.ndarray]:
        from farm.device_sim.values import run_program

        self._run(run_program, data)
        return data.outputs

    def on_harder(self, harder: Iterable[ProblemData]) -> Iterator[tuple[ProblemData, Results]]:
        if not (retrace := self.retrace):
            return super().on_harder(harder)
        few = islice(harder, _MOST_RETRACES)
        return ((data, partial(lambda each: retrace(each).results(each), data)) for data in few)

    def following(self, data: ProblemData) -> ProgramSimulation:
        """The same, but timed with the rows that its gathers and scatters take on these inputs."""
        from farm.device_sim.values import run_recording

        return replace(self, program=self._run(run_recording, data))

    def _run(self, engine: Callable[..., Returned], data: ProblemData) -> Returned:
        # The next trial needs the inputs as they were.
        inputs = [array.copy() if self.may_write_inputs else array for array in data.inputs]
        contents = {memory.arguments[0]: memory.contents(inputs) for memory in self.shared}
        later = {number for memory in self.shared for number in memory.arguments[1:]}
        memories = [contents.get(n, array) for n, array in enumerate(inputs) if n not in later]
        outputs = [
            output for number, output in enumerate(data.outputs) if number not in self.in_place
        ]
        declared = zip([*memories, *outputs], self.program.tensors, strict=False)
        arrays = [array.reshape(tensor.shape) for array, tensor in declared]
        returned = engine(self.program, arrays[: len(memories)], arrays[len(memories) :])
        for memory in self.shared:
            memory.write_back(contents[memory.arguments[0]], inputs)
        for output, updated in self.in_place.items():
            data.outputs[output][...] = inputs[updated].reshape(data.outputs[output].shape)
        return returned


class SimulatedKernel(Kernel[Profile, Simulation]):
    module = __name__  # the module that lists the kernel, which the registry fills in

    @property
    def digest(self) -> str:
        return source_digest(*SIMULATOR_MODULES, self.module, *self.op.modules)
