"""How a trial calls a user's kernel and op, as plain data that a board's script can repeat."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from farm.base.errors import FarmError
from farm.device_sim import Profile
from farm.frontends.kernel import Setter
from farm.ops.case import Case, Operand
from farm.user_code.isolation import ask, recording_files_run
from farm.user_code.kernel import UserKernel
from farm.user_code.own_op import OwnOp
from farm.user_code.sources import Module, Source


@dataclass(frozen=True)
class BoardCall:
    inputs: Sequence[Operand]
    outputs: Sequence[Operand]
    kernel_arguments: Mapping[str, Any]  # the fields of the script's `OwnKernel`
    op_arguments: Mapping[str, Any] | None  # those of its `OwnOp`, for a user's op
    setters: Sequence[Setter]  # each with the tile that the trial puts in its place
    program_hash: str  # of the Program that this trace gave
    files_run: Mapping[Source, Sequence[Module]] = field(default_factory=dict)


def board_call(kernel: UserKernel, case: Case, chip: Profile, seed: int) -> BoardCall:
    """This traces the kernel, so call it in an inspector's process."""
    with recording_files_run() as files_run:
        call, op = _traced_call(kernel, case, chip, seed), kernel.op
        if isinstance(op, OwnOp) and op.facts.has_own_check:
            source = op.definition.source
            if not set(source.modules) <= set(files_run[source]):
                _run_own_check(op, case, seed)
    return replace(call, files_run=files_run)


def _run_own_check(op: OwnOp, case: Case, seed: int) -> None:
    """The check may import files that nothing else does. Its verdict is of no interest here."""
    from farm.ops.problem_data import as_array, zeros

    problem = op.problem(case, seed)
    with suppress(FarmError):
        outputs, inputs = problem.outputs, None if op.facts.has_own_inputs else problem.data.inputs
        got = [as_array(zeros(operand)) for operand in outputs]
        ask(op.definition, "op_check", case, seed, outputs, inputs, got)


def _traced_call(kernel: UserKernel, case: Case, chip: Profile, seed: int) -> BoardCall:
    problem = kernel.op.problem(case, seed)
    compiled, language, in_place = kernel.traced(case, chip, problem, keeps_setters=False)
    operands = (len(problem.inputs), len(problem.outputs))
    arguments, takes_tile = ask(kernel.reference, "kernel_arguments", kernel, case, chip, operands)
    tiles = kernel.replacing_tiles(case, takes_tile)
    setters = [
        Setter(setter.kind, setter.line, tile)
        for setter in compiled.setters
        if (tile := tiles.get(setter.line) or tiles.get(setter.kind))
    ]
    op = kernel.op
    arguments |= {"nz_inputs": compiled.nz_inputs} if compiled.nz_inputs else {}
    repeated = {
        placement.argument: first.argument
        for first, *others in (memory.placements for memory in compiled.memories)
        for placement in others
        if placement == replace(first, argument=placement.argument)
    }
    arguments |= {"repeated": repeated} if repeated else {}
    return BoardCall(
        problem.inputs,
        problem.outputs,
        arguments | {"language": language.import_name, "in_place": in_place},
        ask(op.definition, "op_arguments", case) if isinstance(op, OwnOp) else None,
        setters,
        compiled.program.digest,
    )
