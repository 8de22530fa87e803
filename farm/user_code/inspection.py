"""The child process that runs users' code to answer an Inspector."""

import ast
import inspect
import os
import site
import sys
import sysconfig
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from farm.base.errors import InputError
from farm.base.processes import exit_with_parent, parent_connection
from farm.device_sim import Profile, Program, RuleViolation, load_profile
from farm.frontends.kernel import JitKernel
from farm.frontends.names import enable
from farm.ops.base import Case
from farm.user_code.binding import bind, compile_trial, mentions_pro, parameters
from farm.user_code.definition import OpDefinition
from farm.user_code.inspector import KernelFacts
from farm.user_code.loading import described, loaded
from farm.user_code.sources import Reference
from farm.user_code.user_op import OwnOp, UserKernel
from farm.user_code.workbench import UserWorkbench

_SETTERS = {"set_vec_tile_shapes": "vector", "set_cube_tile_shapes": "cube"}
_PACKAGE_FOLDER = str(Path(__file__).parents[1]) + os.sep
_WORKBENCH = UserWorkbench()


def other_modules(reference: Reference) -> dict[str, str]:
    """The files of what it imports through a changed sys.path, or by a computed name."""
    before, path = set(sys.modules), list(sys.path)
    sys.path.insert(0, str(Path(reference.source.folder, reference.source.modules[0].file).parent))
    try:
        with loaded(reference):
            pass
    finally:
        sys.path[:] = path
    installed = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
    found = {}
    for name in set(sys.modules) - before:
        its = getattr(sys.modules[name], "__dict__", {})
        file = its.get("__file__") or next(iter(its.get("__path__", ())), "")
        local = Path(file).is_absolute() and not file.startswith((*installed, _PACKAGE_FOLDER))
        if local and (file.endswith(".py") or Path(file).is_dir()):
            found[name] = file
            del sys.modules[name]
    return found


def own_op(reference: Reference) -> OwnOp:
    with loaded(reference) as found:
        if not isinstance(found, OpDefinition):
            raise InputError(f"{reference} is not an op; make one with farm.define_op")
        return OwnOp(reference, found.axes, tuple(found.params.items()), found.tile)


def outer_facts(user: UserKernel) -> KernelFacts:
    """What can be seen without calling anything."""
    with loaded(user.reference) as target:
        if isinstance(target, OpDefinition) or not callable(target):
            raise InputError(f"{user.reference} is not a jit kernel or a function that returns one")
        facts = KernelFacts(is_pro=mentions_pro(user), setters=_written_setters(user))
        if isinstance(target, JitKernel):
            return replace(facts, is_pro=target.default_device == "ascend950")
        return _with(facts, parameters(target))


def kernel_facts(user: UserKernel, cases: Sequence[Case], trace: bool) -> KernelFacts:
    """Adds what these cases show. One that raises shows nothing: its trials will say why."""
    facts = outer_facts(user)
    for case in cases:
        with suppress(Exception, SystemExit), loaded(user.reference) as target:
            problem = _WORKBENCH.problem(user, case, 0)
            tensors = len(problem.inputs + problem.outputs)
            bound = bind(target, user, case, tensors)
            device = bound.kernel.default_device
            facts = _with(facts, parameters(bound.kernel.function, tensors))
            facts = replace(facts, complete=True, is_pro=device == "ascend950")
            if facts.is_pro or not trace:
                return replace(facts, setters={}, traced=True) if facts.is_pro else facts
            written = replace(bound, takes_tile=True)
            compiled = compile_trial(written, user, case, problem, load_profile(device))
            seen = {setter.line: setter.kind for setter in compiled.setters}
            earlier = facts.setters if facts.traced else {}
            facts = replace(facts, setters={**earlier, **seen}, traced=True)
    return facts


def program(
    user: UserKernel, case: Case, profile: Profile, seed: int
) -> tuple[Program, int, int] | RuleViolation:
    """A trial's Program, flops and least traffic in bytes, or its refusal."""
    try:
        compiled = _WORKBENCH.compiled(user, case, profile, seed)
    except RuleViolation as violation:
        return RuleViolation(violation.rule, described(violation, user.files))
    problem = _WORKBENCH.problem(user, case, seed)
    return compiled.program, problem.flops or compiled.flops, problem.size_bytes


def verification_bytes(user: UserKernel, case: Case) -> int:
    return _WORKBENCH.problem(user, case, 0).verification_bytes()


def refusing_rule(user: UserKernel, case: Case, profile: Profile, seed: int) -> str | None:
    built = program(user, case, profile, seed)
    return built.rule if isinstance(built, RuleViolation) else None


def _with(facts: KernelFacts, found: dict[str, inspect.Parameter]) -> KernelFacts:
    return replace(
        facts,
        defaults={name: _plain(its.default) for name, its in found.items()} | dict(facts.defaults),
        required=facts.required | {n for n, its in found.items() if its.default is its.empty},
    )


def _plain(value: Any) -> Any:
    """The driver could not unpickle the user's own classes."""
    if type(value) in (list, tuple):
        return tuple(map(_plain, value))
    return value if type(value) in (bool, int, float, str) else None


def _written_setters(user: UserKernel) -> dict[int, str]:
    nodes = ast.walk(ast.parse(user.reference.source.modules[0].text))
    calls = (node for node in nodes if isinstance(node, ast.Call))
    names = {call.lineno: ast.unparse(call.func).rpartition(".")[2] for call in calls}
    return {line: _SETTERS[name] for line, name in sorted(names.items()) if name in _SETTERS}


def main() -> None:
    exit_with_parent()
    connection = parent_connection()
    enable()
    connection.send("ready")
    while True:
        question, (subject, *rest) = connection.recv()
        try:
            answer = globals()[question](subject, *rest)
        except (Exception, SystemExit) as error:
            references = getattr(subject, "references", [subject])
            files = {module.file for its in references for module in its.source.modules}
            answer = InputError(described(error, files))
        connection.send(answer)


if __name__ == "__main__":
    main()
