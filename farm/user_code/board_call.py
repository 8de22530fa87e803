"""How a trial calls a user's kernel and op, as plain data that a board's script can repeat."""

import json
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from farm.base.errors import FarmError
from farm.device_sim import Profile, Program
from farm.device_sim.sharing import Memory
from farm.frontends.kernel import Setter
from farm.frontends.languages import TRITON
from farm.frontends.triton.options import NAMES as OPTION_NAMES
from farm.kernels.kernel import Kernel
from farm.ops.case import Case, Operand
from farm.ops.problem import Problem
from farm.user_code.isolation import ask, recording_files_run
from farm.user_code.kernel import UserKernel
from farm.user_code.launchers.kernel import LauncherKernel
from farm.user_code.launchers.simulation import LauncherSimulation
from farm.user_code.own_op import OwnOp
from farm.user_code.sources import Module, Source


@dataclass(frozen=True)
class BoardCall:
    inputs: Sequence[Operand]
    outputs: Sequence[Operand]
    kernel_arguments: Mapping[str, Any]  # the fields of the script's `OwnKernel` or `OwnLauncher`
    op_arguments: Mapping[str, Any] | None  # those of its `OwnOp`, for an op of `farm.define_op`
    setters: Sequence[Setter]  # each with the tile that the trial puts in its place
    program_hash: str | None  # of the Program that this trace gave
    packages: Collection[str]  # of the languages that it uses
    files_run: Mapping[Source, Sequence[Module]] = field(default_factory=dict)


def board_call(kernel: UserKernel, case: Case, chip: Profile, seed: int) -> BoardCall:
    """This traces the kernel, so call it in an inspector's process."""
    with recording_files_run() as files_run:
        op, problem = kernel.op, kernel.op.problem(case, seed)
        if isinstance(kernel, LauncherKernel):
            call = _launcher_call(kernel, case, chip, problem)
        else:
            call = _traced_call(kernel, case, chip, problem)
        if isinstance(op, OwnOp) and not op.only_shape:
            call = replace(call, op_arguments=ask(op.definition, "op_arguments", case))
        if isinstance(op, OwnOp) and op.facts.has_own_check:
            source = op.definition.source
            if not set(source.modules) <= set(files_run[source]):
                _run_own_check(op, case, seed)
    return replace(call, files_run=files_run)


def longest_program(kernel: Kernel, case: Case, chip: Profile, seed: int) -> tuple[Program, float]:
    """The Program of a trial's longest launch, and the trial's time as a multiple of its time.

    This traces the kernel too.
    """
    built = kernel.build_alone(case, chip, seed)
    if not isinstance(built, LauncherSimulation):
        return built.program, 1.0
    if not built.longest:
        raise FarmError(built.known.reason)
    whole_us, longest_us = built.known.runtime_us, built.longest.known.runtime_us
    assert whole_us and longest_us
    return built.longest.program, whole_us / longest_us


def _run_own_check(op: OwnOp, case: Case, seed: int) -> None:
    """The check may import files that nothing else does. Its verdict is of no interest here."""
    from farm.ops.problem_data import as_array, zeros

    problem = op.problem(case, seed)
    with suppress(FarmError):
        outputs, inputs = problem.outputs, None if op.facts.has_own_inputs else problem.data.inputs
        got = [as_array(zeros(operand)) for operand in outputs]
        ask(op.definition, "op_check", case, seed, outputs, inputs, got)


def _traced_call(kernel: UserKernel, case: Case, chip: Profile, problem: Problem) -> BoardCall:
    compiled, language, in_place = kernel.traced(case, chip, problem, keeps_setters=False)
    operands = (len(problem.inputs), len(problem.outputs))
    arguments, takes_tile = ask(kernel.reference, "kernel_arguments", kernel, case, chip, operands)
    tiles = kernel.replacing_tiles(case, takes_tile)
    setters = [
        Setter(setter.kind, setter.line, tile)
        for setter in compiled.setters
        if (tile := tiles.get(setter.line) or tiles.get(setter.kind))
    ]
    arguments |= {"nz_inputs": compiled.nz_inputs} if compiled.nz_inputs else {}
    arguments |= {"repeated": repeated} if (repeated := _repeated(compiled.memories)) else {}
    return BoardCall(
        problem.inputs,
        problem.outputs,
        arguments | {"language": language.import_name, "in_place": in_place},
        None,
        setters,
        compiled.program.digest,
        [language.package],
    )


def _repeated(memories: Sequence[Memory]) -> dict[int, int]:
    """By argument: the earlier one that is the very same tensor."""
    return {
        placement.argument: first.argument
        for first, *others in (memory.placements for memory in memories)
        for placement in others
        if placement == replace(first, argument=placement.argument)
    }


def _launcher_call(
    kernel: LauncherKernel, case: Case, chip: Profile, problem: Problem
) -> BoardCall:
    known, call = kernel.build(case, chip, problem).known, kernel.call_of(case, problem)
    launches = json.loads(known.launches or "[]")
    of_triton = [each for each in launches if each["language"] == TRITON.package]
    pinned = _autotuners_choices(of_triton).items()
    chosen = {n: v for n, v in pinned if n.rpartition(".")[2] not in call.chosen} | dict(
        call.chosen
    )
    plain_names = {name.rpartition(".")[2] for name in chosen}
    call = replace(call, chosen=chosen, options=tuple(n for n in OPTION_NAMES if n in plain_names))
    single_buffered = [
        (each["kernel"], _numbers(each["settings"], but="multibuffer"))
        for each in of_triton
        if each["single_buffered"]
    ]
    arguments = {
        "call": {n: value for n, value in vars(call).items() if value and n != "model_call"},
        "is_for_cuda": kernel.reference.source.is_for_cuda,
        "single_buffered": single_buffered,
        "repeated": _repeated(problem.shared),
    }
    arguments = {name: value for name, value in arguments.items() if value}
    packages = {each["language"] for each in launches}
    return BoardCall(
        problem.inputs, problem.outputs, arguments, None, (), known.program_hash, packages
    )


def _autotuners_choices(launches: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """What autotuners chose here, since a board's could time another config than the trial did."""
    return {
        f"{launch['kernel']}.{name}": value
        for launch in launches
        for name, value in _numbers(launch["config"]).items()
        if name in launch["autotuned"]
        and all(
            o["settings"].get(name) == value for o in launches if o["kernel"] == launch["kernel"]
        )
    }


def _numbers(settings: Mapping[str, Any], but: str = "") -> dict[str, Any]:
    """Any other setting, such as a dtype, is known only by its text."""
    return {n: value for n, value in settings.items() if n != but and not isinstance(value, str)}
