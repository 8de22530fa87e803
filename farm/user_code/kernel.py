"""A user's kernel. Building it asks an isolated process to trace it, and gets a Program back."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from farm.base.errors import FarmError
from farm.base.processes import loading_libraries
from farm.base.source import digest, source_digest
from farm.device_sim import Profile, RuleViolation, load_profile
from farm.frontends.kernel import Compiled
from farm.frontends.languages import LANGUAGES, TENSOR_LEVEL, TORCH_NPU_MODULE, Language
from farm.kernels import params_of, tiled_of
from farm.kernels.simulation import SIMULATOR_MODULES, ProgramSimulation, SimulatedKernel
from farm.kernels.targets import ANY, PYPTO
from farm.ops import OPS
from farm.ops.base import Op
from farm.ops.case import Case
from farm.ops.outcome import IGNORED_OPTIONS, Outcome
from farm.ops.params import COMMON_CHOICES, HAZARDS, TARGET, Param, by_name, scalar
from farm.ops.problem import Problem, ProblemData
from farm.ops.tile_forms import TILE_FORMS, Tile
from farm.user_code.definition import CASE_NAMES
from farm.user_code.isolation import ANSWERS_MODULE, NoAnswer, ask, load_libraries
from farm.user_code.launchers.facts import LauncherFacts
from farm.user_code.own_op import OwnOp
from farm.user_code.sources import Reference

_TRIAL_S = 0.03  # a guess at a trial's host time, since only tracing could tell


@dataclass(frozen=True, kw_only=True)
class KernelFacts:
    """What looking at a kernel has shown so far."""

    language: Language = TENSOR_LEVEL
    defaults: Mapping[str, Any] = field(default_factory=dict)  # by parameter; None if not plain
    required: frozenset[str] = frozenset()
    complete: bool = False  # the jit kernel was reached, so these are all of its parameters
    setters: Mapping[int, str] = field(default_factory=dict)  # each line's kind of tile
    traced: bool = False  # if so, `setters` are those that ran; if not, all that the file has
    is_jit: bool = False  # the job names the jit kernel itself
    is_module: bool = False
    init_names: tuple[str, ...] = ()  # the parameters that only a module's constructor has
    positional: tuple[str, ...] = ()  # the parameters of a function, with `*args` spelled so
    launcher: LauncherFacts | None = None  # if it is one
    output_names: tuple[str, ...] = ()  # a launcher's parameters for the op's outputs


@dataclass(frozen=True)
class Slot:
    name: str
    kind: str  # vector or cube
    line: int | None = None  # a setter's; else the slot is the parameter of that name


class UserKernel(SimulatedKernel):
    """The kernel's slots and own params are among its choices. None leaves one as written."""

    is_built_in = False

    def __init__(
        self,
        op: str | Op,
        reference: Reference,
        facts: KernelFacts,
        own_params: Mapping[str, Any],
        own_slots: Sequence[Slot],
        is_candidate: bool = False,
        others_params: Sequence[str] = (),
    ) -> None:
        """`own_params` has the default of each of its parameters that the sweep sets.

        `others_params` are those that only other candidates take. `where` may name them.
        """
        self.is_candidate, self.others_params = is_candidate, others_params
        self.op = OPS[op] if isinstance(op, str) else op
        self.reference, self.name, self.facts = reference, str(reference), facts
        self.own_params, self.own_slots = own_params, own_slots
        self.default_device = facts.language.default_device
        self.tile_form, self.required = tiled_of(self.op).tile_form, facts.required
        self.slots = {slot.name: TILE_FORMS[slot.kind] for slot in own_slots}
        self.choices = by_name(
            *(param for param in params_of(self.op).values() if not param.of_problem),
            HAZARDS,
            *(Param(name, None, scalar, "") for name in others_params),
            *(Param(name, default, scalar, "") for name, default in own_params.items()),
            *(Param(name, None, form.parse, "") for name, form in self.slots.items()),
        )
        self.fixed_params = {"dispatch": facts.language.dispatch}
        if facts.language != TENSOR_LEVEL and self.params.get(TARGET.name) is TARGET:
            self.fixed_params[TARGET.name] = TARGET.default  # Pro's compiler is none of the targets
        has_lone_setter = list(facts.setters.values()).count(self.tile_form.kind) == 1
        self.takes_tile = "tile" in facts.defaults or has_lone_setter or not facts.traced
        self.takes_order = "loop_order" in facts.defaults or not facts.complete
        given = {*self.op.problem_params.keys() - self.choices, "shape", "dtype", "loop_order"}
        self.runs_as_written = facts.required <= given

    def __reduce__(self) -> tuple[Any, ...]:
        op = self.op if isinstance(self.op, OwnOp) else self.op.name
        of_sweep = (self.own_params, self.own_slots, self.is_candidate, self.others_params)
        return type(self), (op, self.reference, self.facts, *of_sweep)

    @cached_property
    def taken_params(self) -> Collection[str]:
        """A kernel makes its own choices, such as `swizzle`, unless it has such a parameter."""
        applied = self.facts.language.applied_params
        names = (*self.op.problem_params, *applied, *self.own_params, *self.facts.defaults)
        return [name for name in dict.fromkeys(names) if name not in (*CASE_NAMES, *self.slots)]

    def why_without(self, axis: str) -> str:
        return f"{self.name} has no parameter `{axis}`"

    def no_lone_setter(self, setters: Mapping[int, str]) -> str:
        """Why a trial's tile has nowhere to go, given each setter's line and kind of tile."""
        kind = self.tile_form.kind
        count = list(setters.values()).count(kind)
        lines = ", ".join(f"line{line} ({kind})" for line, kind in sorted(setters.items()))
        advice = f"; sweep with `slots`: {lines}" if setters else ""
        return f"{self.why_without('tile')}, and sets {count or 'no'} {kind} tiles{advice}"

    def handed_params(self, case: Case) -> dict[str, Any]:
        """The farm's `target` is never handed to a kernel, which may use that name for a tensor."""
        return {n: value for n, value in case.params.items() if self.params.get(n) is not TARGET}

    def offered(self, case: Case, wanted: Collection[str]) -> dict[str, Any]:
        """What the case has for the parameters of these names. The dtype is given by its name."""
        offered = {n: _lists(v) for n, v in self.handed_params(case).items() if v is not None}
        offered |= {"shape": case.shape, "loop_order": case.loop_order, "dtype": case.dtype}
        offered |= {"tile": _lists(case.tile)} if case.tile else {}
        return {name: value for name, value in offered.items() if name in wanted}

    @property
    def modules(self) -> list[str]:
        """Those of the farm's that its trials run."""
        source = self.reference.source
        languages = (language for language in LANGUAGES if source.mentions(language.package))
        modules = [__name__, ANSWERS_MODULE, TORCH_NPU_MODULE, *self.op.modules]
        return modules + [language.module for language in (self.facts.language, *languages)]

    @cached_property
    def digest(self) -> str:
        source = self.reference.source
        sources = [source, *([self.op.definition.source] if isinstance(self.op, OwnOp) else [])]
        ours = source_digest(*SIMULATOR_MODULES, *self.modules)
        return digest(ours + "".join(each.digest for each in sources))

    def loop_axes(self, rank: int) -> str:
        natural, written = tiled_of(self.op).loop_axes(rank), self.facts.defaults.get("loop_order")
        is_an_order = isinstance(written, str) and sorted(written) == sorted(natural)
        return str(written) if is_an_order else natural

    def auto_tiles(self, case: Case, chip: Profile) -> list[Tile]:
        """The automatic tiles of the built-in kernel that is most like this one."""
        like = tiled_of(self.op)
        params = {name: param.default for name, param in like.params.items()}
        if like.op is self.op:
            params |= {name: case.params[name] for name in params if name not in self.own_params}
        ranks = like.op.ranks
        shape = ((1,) * (ranks[0] - len(case.shape)) + case.shape)[-ranks[-1] :]
        dtype = case.dtype if case.dtype in like.dtypes else "float32"
        return like.auto_tiles(Case(shape, dtype, params, (), like.loop_axes(len(shape))), chip)

    def cost_s(self, case: Case, verify: bool) -> float:
        return _TRIAL_S * (1 + verify)

    def warm_up(self, case: Case) -> None:
        load_libraries()
        if self.facts.language.may_have_hazards:
            _load_hazard_engine()

    def build(
        self, case: Case, chip: Profile, problem: Problem, data: ProblemData | None = None
    ) -> ProgramSimulation:
        self._check_target(case)
        compiled, language, in_place = self.traced(
            case, chip, problem, keeps_setters=False, data=data
        )
        ignored = ", ".join(compiled.ignored_options)
        notes = [f"{IGNORED_OPTIONS}: {ignored}"] if ignored else []
        # A kernel may update only part of a tensor in place, so none of it counts as least traffic.
        updated_bytes = sum(problem.outputs[number].size_bytes for number in in_place)
        known = Outcome(
            status="unchecked",
            warnings=(*compiled.program.warnings, *notes),
            flops=problem.flops or compiled.flops or None,
            min_bytes=problem.min_bytes - 2 * updated_bytes or None,
            reads_data=compiled.read_data or compiled.program.follows_values,
        )
        simulation = ProgramSimulation(
            known,
            compiled.program,
            chip,
            warm=case.params["cache"] == "warm",
            may_write_inputs=True,
            may_have_hazards=language.may_have_hazards,
            tolerates_hazards=case.params[HAZARDS.name] == "warn",
            in_place=in_place,
            shared=problem.shared,
            anatomy=compiled.anatomy,
            retrace=partial(self.build, case, chip, problem) if compiled.read_data else None,
        )
        if compiled.program.follows_values and data is None:  # other `data` are only checked
            simulation = _following_inputs(simulation, problem)
        trace_digest = _trace_digest(
            replace(compiled, program=simulation.program), in_place, problem
        )
        return replace(simulation, known=replace(simulation.known, trace_digest=trace_digest))

    def _check_target(self, case: Case) -> None:
        """Refuse settings that only the farm could apply. The front end enforces PyPTO's limits."""
        target = self.target(case)
        if target not in (ANY, PYPTO):
            raise RuleViolation("target", f"{target.title} cannot build {self}, which is PyPTO")
        if target is PYPTO:
            target.check_settings(self.applied_choices(case))

    def applied_choices(self, case: Case) -> list[str]:
        """The choices that the farm imposes on a tensor-level kernel, and a board would not."""
        if self.facts.language != TENSOR_LEVEL:
            return []
        return [
            f"{param.name}={case.params[param.name]}"
            for param in COMMON_CHOICES
            if param.name not in self.own_params and case.params[param.name] != param.default
        ]

    def replacing_tiles(self, case: Case, takes_tile: bool) -> dict[int | str, Tile]:
        """The tiles that stand in for its setters' own: by line, or for a whole kind."""
        tiles: dict[int | str, Tile] = {
            slot.line: case.params[slot.name]
            for slot in self.own_slots
            if slot.line and case.params[slot.name]
        }
        return tiles | ({self.tile_form.kind: case.tile} if case.tile and not takes_tile else {})

    def facts_from(self, facts: KernelFacts, cases: Sequence[Case], trace: bool) -> KernelFacts:
        """Adds what calling the kernel shows. A case that raises is skipped: its trial says why."""
        for case in cases:
            with suppress(FarmError):
                problem = self.op.problem(case, seed=0)
                operands = (len(problem.inputs), len(problem.outputs))
                facts = ask(self.reference, "inner_facts", self, case, operands, facts)
                if not (trace and facts.language.has_setters):
                    break
                chip = load_profile(facts.language.default_device)
                compiled, *_ = self.traced(case, chip, problem, keeps_setters=True)
                seen = {setter.line: setter.kind for setter in compiled.setters}
                earlier = facts.setters if facts.traced else {}
                facts = replace(facts, setters={**earlier, **seen}, traced=True)
        return facts

    def traced(
        self,
        case: Case,
        chip: Profile,
        problem: Problem,
        keeps_setters: bool,
        data: ProblemData | None = None,
    ) -> tuple[Compiled, Language, dict[int, int]]:
        """Most kernels read no data, so they are traced on zeros first, which saves making it."""
        operands = (problem.inputs, problem.outputs, problem.shared)
        arguments = ("program", self, case, chip, *operands, keeps_setters)
        if data:
            return ask(self.reference, *arguments, data.inputs)
        try:
            answer = ask(self.reference, *arguments, None)
            if not answer[0].read_data:
                return answer
        except FarmError as error:
            # The zeros may be to blame, above all where they stand for a user's own inputs.
            has_own_inputs = isinstance(self.op, OwnOp) and self.op.facts.has_own_inputs
            if isinstance(error, NoAnswer) or (
                isinstance(error, RuleViolation) and not has_own_inputs
            ):
                raise
        return ask(self.reference, *arguments, problem.data.inputs)


def _lists(value: Any) -> Any:
    return [_lists(item) for item in value] if isinstance(value, tuple) else value


def _following_inputs(simulation: ProgramSimulation, problem: Problem) -> ProgramSimulation:
    """A kernel that cannot be run on its inputs still gets a time, with a warning."""
    try:
        return simulation.following(problem.data)
    except FarmError as error:
        known = simulation.known
        warning = f"its gathers and scatters are timed as if their rows were spread evenly: {error}"
        return replace(simulation, known=replace(known, warnings=(*known.warnings, warning)))


def _trace_digest(compiled: Compiled, in_place: Mapping[int, int], problem: Problem) -> str:
    """A hash of all in a trace that can reach a row. A Program's own digest omits its lines."""
    program = compiled.program
    parts = [getattr(program, each.name) for each in fields(program) if each.name != "tables"]
    parts = [part for part in parts if not isinstance(part, np.ndarray)]  # its digest has those
    parts += [program.digest, compiled.flops, compiled.ignored_options, compiled.read_data]
    if program.steering.record is not None:
        parts.append(digest(program.steering.record.tobytes()))
    return digest(repr([*parts, in_place, problem.inputs, problem.outputs, problem.shared]))


@cache
@loading_libraries()
def _load_hazard_engine() -> None:
    from farm.device_sim.hazards import check_hazards

    add = tiled_of(OPS["add"])
    check_hazards(add.program(add.case([8], tile=[8]), load_profile(add.default_device)))
