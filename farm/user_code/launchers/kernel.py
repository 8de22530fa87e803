"""A launcher as a sweep's kernel. Building it calls it, in an isolated process."""

from __future__ import annotations

import re
from collections.abc import Collection, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property, partial
from importlib import import_module
from itertools import takewhile
from typing import TYPE_CHECKING, Any

from farm.base.errors import FarmError
from farm.base.processes import loading_libraries
from farm.device_sim import Profile, RuleViolation
from farm.frontends.languages import LANGUAGES, PRO, TRITON
from farm.kernels.simulation import Simulation
from farm.kernels.targets import ANY
from farm.ops import OPS
from farm.ops.base import Op
from farm.ops.case import Case
from farm.ops.params import HAZARDS
from farm.ops.problem import Problem, ProblemData
from farm.user_code.definition import CASE_NAMES
from farm.user_code.isolation import ask, load_libraries
from farm.user_code.kernel import KernelFacts, UserKernel
from farm.user_code.launchers.facts import LauncherFacts
from farm.user_code.launchers.simulation import simulation_of
from farm.user_code.launchers.usual_names import usual_arguments, usual_names

if TYPE_CHECKING:
    from farm.user_code.launchers.calling import LauncherCall

ANSWERS_MODULE = "farm.user_code.launchers.answers"
_USUAL_OPTIONS = ("multibuffer", "num_warps", "num_stages")  # those that a message offers
_OUTPUT_NAME = re.compile(r"(out|result|dst).*|.*_out|[coyz]", re.IGNORECASE)

_problems: dict[Hashable, Problem] = {}  # only an inspector fills this, and it never makes data


class LauncherKernel(UserKernel):
    """Its own params are parameters of the launcher, or else constexprs and launch options."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        facts = self.facts
        assert facts.launcher
        # It may launch kernels of any language, so its problem is that of the built-in kernels.
        self.fixed_params = {}
        self.takes_tile = "tile" in facts.defaults
        self.takes_order = "loop_order" in facts.defaults
        self.configs = facts.launcher.configs
        if self.configs:  # as written, it would only choose one of those trials again
            self.runs_as_written = False

    @cached_property
    def taken_params(self) -> Collection[str]:
        assert self.facts.launcher
        constants = (name for _, name in self.facts.launcher.constants)
        options = (name for name in _USUAL_OPTIONS if name in self.facts.launcher.options)
        names = (*self.op.problem_params, HAZARDS.name, *self.own_params, *self.facts.defaults)
        offered = dict.fromkeys((*names, *constants, *options))
        return [name for name in offered if name not in CASE_NAMES]

    def why_without(self, axis: str) -> str:
        if axis in ("tile", "loop_order"):
            return f"{super().why_without(axis)}; sweep its constexprs under `params`"
        return f"{super().why_without(axis)}, and its kernels have no such constexpr"

    def no_lone_setter(self, setters: Mapping[int, str]) -> str:
        return self.why_without("tile")

    @property
    def modules(self) -> list[str]:
        stand_ins = ("vector.pointwise", "vector.transpose", "vector.softmax", "vector.norms")
        kernels = [f"farm.kernels.{name}" for name in (*stand_ins, "matmul.products")]
        front_ends = [language.module for language in (*LANGUAGES, TRITON)]
        return [*super().modules, __name__, ANSWERS_MODULE, *kernels, *front_ends]

    def warm_up(self, case: Case) -> None:
        super().warm_up(case)
        load_launcher_libraries(self.facts.language.module)
        _load_value_engine()

    def applied_choices(self, case: Case) -> list[str]:
        return []

    def call_of(self, case: Case, problem: Problem) -> LauncherCall:
        """How the trial calls the launcher."""
        from farm.user_code.launchers.calling import LauncherCall  # it loads torch

        assert self.facts.launcher
        defaults = {n: v for n, v in self.facts.defaults.items() if self._wants(case, n)}
        keywords = usual_arguments(self.op, case, defaults) | self.offered(case, defaults)
        dtype_names: tuple[str, ...] = ("dtype",)
        is_word = defaults.get("out_dtype", "") is not None or "out_dtype" in self.own_params
        if self.op.name in OPS and not is_word:
            dtype_names += ("out_dtype",)
            keywords["out_dtype"] = problem.outputs[0].dtype
        chosen = {
            name: case.params[name]
            for name in self.own_params
            if name not in self.facts.defaults and case.params[name] is not None
        }
        plain_names = {name.rpartition(".")[2] for name in chosen}
        return LauncherCall(
            keywords=keywords,
            dtype_names=tuple(name for name in dtype_names if name in keywords),
            chosen=chosen,
            options=tuple(name for name in self.facts.launcher.options if name in plain_names),
            output_names=self.facts.output_names,
            init_names=self.facts.init_names,
            model_call=problem.model_call,
            must_move=self.op.name in OPS and not problem.flops,
        )

    def _wants(self, case: Case, name: str) -> bool:
        """`bias=None` stands for a tensor, so a problem with no bias must not make it False."""
        if name in self.facts.positional[: len(self.op.inputs(case)) * (self.op.name in OPS)]:
            return False
        if name == "out_dtype" and self.op.name in OPS:  # a default may be any dtype
            return True
        is_open = self.facts.defaults[name] is None and name not in self.required
        param = self.params.get(name)
        return not (is_open and param and case.params[name] == param.default)

    def facts_from(self, facts: KernelFacts, cases: Sequence[Case], trace: bool) -> KernelFacts:
        """The facts as a launcher's, unless it returns a jit kernel. With `trace`, it is called."""
        problems = []
        for case in cases:
            with suppress(FarmError):  # each trial will say why
                if (problem := _problem(self.op, case)).model_call:
                    problem.check_room()  # the job will be refused, so no call may spend memory
                problems.append((case, problem))
        facts = _without_tensors(facts, [problem for _, problem in problems], self.own_params)
        facts = replace(facts, required=facts.required.difference(usual_names(self.op)))
        kernel = LauncherKernel(self.op, self.reference, facts, self.own_params, self.own_slots)
        samples = [
            (kernel.call_of(case, problem), (problem.inputs, problem.outputs, ()))
            for case, problem in problems * trace
        ]
        language = TRITON if self.reference.source.mentions(TRITON.package) else facts.language
        load_launcher_libraries(language.module)
        found = ask(self.reference, f"{ANSWERS_MODULE}:launcher_facts", samples)
        if found and found.options and facts.language != PRO:  # Pro decides the chip
            facts = replace(facts, language=TRITON)
        return replace(facts, launcher=found)

    def build(  # type: ignore[override]
        self, case: Case, chip: Profile, problem: Problem, data: ProblemData | None = None
    ) -> Simulation:
        target = self.target(case)
        if target is not ANY and target.name != self.facts.language.import_name:
            raise RuleViolation("target", f"{target.title} cannot build {self}")
        call = self._asking("launcher_calls", case, chip, problem)
        return simulation_of(call, problem, chip, case.params["cache"])

    def triton_launches(self, case: Case, chip: Profile, seed: int) -> list[dict[str, Any]]:
        """Each as a `portable_launch`. This calls the launcher, so it is for an inspector."""
        problem = self.op.problem(case, seed)
        launches = self._asking("triton_launches", case, chip, problem)
        return launches(None) or launches([problem.data.inputs])

    def _asking(self, question: str, case: Case, chip: Profile, problem: Problem) -> partial[Any]:
        """A function of the sets of inputs. It holds only plain data, since it may be pickled."""
        conditions = (case.params[HAZARDS.name] or "fail", case.params["cache"] == "warm")
        operands = (problem.inputs, problem.outputs, problem.shared)
        arguments = (self.call_of(case, problem), chip, conditions, operands)
        return partial(ask, self.reference, f"{ANSWERS_MODULE}:{question}", *arguments)


def _problem(op: Op, case: Case) -> Problem:
    """A batch's candidates share it, since finding the operands of a user's op runs their code."""
    key = (op, case.shape, case.dtype, repr([case.params[name] for name in op.problem_params]))
    if key not in _problems:
        _problems[key] = op.problem(case, seed=0)
    return _problems[key]


def _without_tensors(
    facts: KernelFacts, problems: Sequence[Problem], own_params: Collection[str]
) -> KernelFacts:
    """Drops the parameters that take the op's inputs, and any that then take its outputs."""
    names = list(takewhile(lambda name: name[0] != "*", facts.positional))
    outputs: tuple[str, ...] = ()
    if not problems or problems[0].model_call:  # the Model's file gives the arguments
        tensors = {name for name in facts.defaults if name not in (*own_params, "tile")}
    else:
        counts = [len(problem.inputs) for problem in problems]
        later = names[max(counts) :][: len(problems[0].outputs)]
        if len(later) == len(problems[0].outputs) and facts.required.issuperset(later):
            outputs = tuple(later) if all(map(_OUTPUT_NAME.fullmatch, later)) else ()
        tensors = {*names[: min(counts)], *outputs}
    return replace(
        facts,
        defaults={name: value for name, value in facts.defaults.items() if name not in tensors},
        required=facts.required - tensors,
        output_names=outputs,
        launcher=LauncherFacts(),
        setters={},
        complete=True,
    )


@cache
@loading_libraries()
def load_launcher_libraries(front_end: str) -> None:
    """Each candidate of a batch has a fork of its own, which would otherwise load these again."""
    load_libraries()
    import_module(front_end)
    import_module(ANSWERS_MODULE).warm_up()


@cache
@loading_libraries()
def _load_value_engine() -> None:
    from farm.device_sim.engines import use

    use("values")
