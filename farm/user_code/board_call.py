"""How a trial calls a user's kernel and op, as plain data that a board's script can repeat."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from farm.device_sim import Profile
from farm.frontends.kernel import Setter
from farm.ops.case import Case, Operand
from farm.user_code.isolation import ask
from farm.user_code.kernel import UserKernel
from farm.user_code.own_op import OwnOp


@dataclass(frozen=True)
class BoardCall:
    inputs: Sequence[Operand]
    outputs: Sequence[Operand]
    kernel_arguments: Mapping[str, Any]  # the fields of the script's `OwnKernel`
    op_arguments: Mapping[str, Any] | None  # those of its `OwnOp`, for a user's op
    setters: Sequence[Setter]  # each with the tile that the trial puts in its place


def board_call(kernel: UserKernel, case: Case, chip: Profile, seed: int) -> BoardCall:
    """It traces the kernel, so it belongs in an inspector's process."""
    problem = kernel.op.problem(case, seed)
    compiled, language, in_place = kernel.traced(case, chip, problem, keeps_setters=False).value
    operands = (len(problem.inputs), len(problem.outputs))
    arguments, takes_tile = ask(
        kernel.reference, "kernel_arguments", kernel, case, chip, operands
    ).value
    tiles = kernel.replacing_tiles(case, takes_tile)
    setters = [
        Setter(its.kind, its.line, tile)
        for its in compiled.setters
        if (tile := tiles.get(its.line) or tiles.get(its.kind))
    ]
    op = kernel.op
    arguments |= {"nz_inputs": compiled.nz_inputs} if compiled.nz_inputs else {}
    return BoardCall(
        problem.inputs,
        problem.outputs,
        arguments | {"language": language.import_name, "in_place": in_place},
        ask(op.definition, "op_arguments", case).value if isinstance(op, OwnOp) else None,
        setters,
    )
