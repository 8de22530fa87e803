"""What PyPTO's parser refuses in a kernel's own text. The farm runs that text as plain Python.

PyPTO 0.2.0 parses only kernels and the helpers that are marked `frontend.function`.
"""

from __future__ import annotations

import ast
import builtins
import inspect
import sys
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from farm.device_sim import RuleViolation
from farm.device_sim.source_lines import Line
from farm.frontends.pypto.refusals.versions import Refusers, note
from farm.frontends.tracing.faults import place
from farm.frontends.tracing.source import syntax_tree, user_frame

SHORT_NAME = "is_pypto_jit"  # the keyword by which `pypto.jit` marks its kernels
OPTIONS_OF_0_2_0 = {
    "pass_options": (
        *("pg_skip_partition", "pg_upper_bound", "sg_set_scope", "vec_nbuffer_setting"),
        *("cube_l1_reuse_setting", "cube_nbuffer_setting"),
    ),
    "runtime_options": (
        *("device_sched_mode", "triple_stream_sched", "valid_shape_optimize"),
        *("ready_on_host_tensors", "stitch_cfgcache_size", "stitch_function_size"),
        *("stitch_function_inner_memory", "stitch_function_outcast_memory"),
        *("stitch_function_num_initial", "stitch_function_max_num", "stitch_function_num_step"),
    ),
}
_IN_A_HELPER = "move it into a plain helper function"
_LACKING: dict[type[ast.AST], tuple[Refusers, str, str]] = {
    ast.While: (Refusers.ONLY_0_2_0, "`while` in a kernel", "use `for` over a range"),
    ast.FunctionDef: (Refusers.AT_LEAST_0_2_0, "`def` in a kernel", "define it outside"),
    ast.AnnAssign: (Refusers.AT_LEAST_0_2_0, "an annotated assignment", "drop the annotation"),
    ast.Import: (Refusers.AT_LEAST_0_2_0, "`import` in a kernel", "import it outside"),
    ast.ImportFrom: (Refusers.AT_LEAST_0_2_0, "`import` in a kernel", "import it outside"),
    ast.Global: (Refusers.AT_LEAST_0_2_0, "`global` in a kernel", _IN_A_HELPER),
    ast.Nonlocal: (Refusers.AT_LEAST_0_2_0, "`nonlocal` in a kernel", _IN_A_HELPER),
    ast.Match: (Refusers.AT_LEAST_0_2_0, "`match` in a kernel", "use `if`"),
}
_Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
# For each function that PyPTO parses, the lines at which it can branch on a symbolic scalar.
_BRANCH_LINES: WeakKeyDictionary[CodeType, Container[int]] = WeakKeyDictionary()


class _Finding(NamedTuple):
    line: int
    refusers: Refusers | None  # None if every version refuses it
    what: str
    advice: str


def refuse(what: str, advice: str, line: Line) -> RuleViolation:
    return RuleViolation("syntax", f"{place(line)}: PyPTO refuses {what}: {advice}")


def check_body(
    function: Callable[..., Any], arguments: Mapping[str, Any], is_helper: bool = False
) -> None:
    """`arguments` are the call's, by the names of their parameters."""
    code = function.__code__
    if (definition := _definition(code, syntax_tree(code.co_filename))) is None:
        _BRANCH_LINES[code] = range(sys.maxsize)  # its text is not to be had
        return
    _BRANCH_LINES[code] = _plain_if_lines(definition)
    findings, tested, settled = _findings(definition)
    if tested or (findings and settled):
        outer = inspect.getclosurevars(function)
        known = {**outer.globals, **outer.nonlocals, **arguments}
        findings = findings + [
            found
            for node, name in tested
            if name in known
            for found in _of_value(node, known[name])
        ]
        skipped = {line for node in settled if findings for line in _skipped_lines(node, known)}
        findings = [found for found in findings if found.line not in skipped]
    if is_helper and isinstance(last := definition.body[-1], ast.Return) and last.value:
        what = "`return` in a helper that is marked `frontend.function`"
        note(Refusers.ONLY_0_2_0, what, "drop the mark", (code.co_filename, last.lineno))
    for line, refusers, what, advice in findings:
        if refusers is None and not is_helper:
            raise refuse(what, advice, (code.co_filename, line))
        note(refusers or Refusers.AT_LEAST_0_2_0, what, advice, (code.co_filename, line))


def check_decorator(keywords: Collection[str], options: Iterable[str], line: Line) -> None:
    """`options` are the full names of those that the keywords set, such as `pass_options.x`."""
    if SHORT_NAME in keywords:
        note(Refusers.ONLY_0_2_0, "`pypto.jit`", "write pypto.frontend.jit", line)
    for keyword in ("new_ir", "create_new_logical_tensor"):
        if keyword in keywords:
            note(Refusers.ONLY_0_2_0, f"jit's keyword {keyword!r}", "leave it out", line)
    for option in options:
        group, _, name = option.partition(".")
        if name not in OPTIONS_OF_0_2_0.get(group, [name]):
            note(Refusers.AT_LEAST_0_2_0, f"the option {option}", "leave it out", line)


def check_branch(frame: FrameType) -> None:
    """The frame asks for the truth of a value that only the run will know."""
    if frame is user_frame() and frame.f_lineno not in _BRANCH_LINES.get(frame.f_code, ()):
        what = "the truth of a symbolic scalar anywhere but in a kernel's own `if`"
        advice = "nest plain `if`s, write `if pypto.cond(...)` in a helper, or use .min and .max"
        note(Refusers.AT_LEAST_0_2_0, what, advice)


@lru_cache(maxsize=256)
def _definition(code: CodeType, tree: ast.Module) -> ast.FunctionDef | None:
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef) and node.name == code.co_name:
            first_line = min([node.lineno, *(each.lineno for each in node.decorator_list)])
            if first_line == code.co_firstlineno:
                return node
    return None


@lru_cache(maxsize=256)
def _plain_if_lines(definition: ast.FunctionDef) -> frozenset[int]:
    """The lines of each `if` whose test asks for the truth of just one value."""

    def asks_for_truth(node: ast.AST) -> bool:
        is_chain = isinstance(node, ast.Compare) and len(node.ops) > 1
        is_negation = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not)
        return is_chain or is_negation or isinstance(node, ast.BoolOp | ast.IfExp)

    return frozenset(
        line
        for node in ast.walk(definition)
        if isinstance(node, ast.If) and not any(map(asks_for_truth, ast.walk(node.test)))
        for line in range(node.lineno, (node.test.end_lineno or 0) + 1)
    )


@lru_cache(maxsize=256)
def _findings(
    definition: ast.FunctionDef,
) -> tuple[list[_Finding], list[tuple[ast.If | ast.For, str]], list[ast.If]]:
    """What the text alone shows, each `if` and `for` on a name that the body never sets, and each
    `if` whose test can be worked out from such names before the body runs."""
    nodes = [node for statement in definition.body for node in ast.walk(statement)]
    stored = [n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]
    only_value = {
        target.id: node.value
        for node in nodes
        if isinstance(node, ast.Assign)
        for target in node.targets
        if isinstance(target, ast.Name) and stored.count(target.id) == 1
    }
    findings, tested = [*_of_signature(definition), *_of_statements(definition.body, None)], []
    for node in nodes:
        if isinstance(node, _Comprehension | ast.Lambda) and _reads_outer_names(node):
            what = "a comprehension or lambda in a kernel that uses a name from outside it"
            findings.append(_Finding(node.lineno, Refusers.ONLY_0_2_0, what, _IN_A_HELPER))
        if isinstance(node, ast.If | ast.For):
            subject = node.test if isinstance(node, ast.If) else node.iter
            if isinstance(subject, ast.Name) and subject.id not in stored:
                tested.append((node, subject.id))
            written = only_value.get(subject.id) if isinstance(subject, ast.Name) else subject
            if isinstance(written, ast.List | ast.Tuple):
                findings += _of_value(node, written.elts)
            elif isinstance(written, ast.Constant):
                findings += _of_value(node, written.value)

    def is_settled(part: ast.AST) -> bool:
        is_set = isinstance(part, ast.Name) and part.id in stored
        return not (is_set or isinstance(part, ast.Call | ast.Subscript))

    branches = (node for node in nodes if isinstance(node, ast.If))
    return findings, tested, [n for n in branches if all(map(is_settled, ast.walk(n.test)))]


def _skipped_lines(node: ast.If, known: Mapping[str, Any]) -> range:
    """PyPTO never parses the arm that a plain value rules out."""
    try:
        is_taken = eval(compile(ast.Expression(node.test), "<if>", "eval"), dict(known))
    except Exception:  # an outer `if` may keep the kernel from ever reaching this test
        return range(0)
    arm = node.orelse if is_taken is True else node.body if is_taken is False else []
    return range(arm[0].lineno, (arm[-1].end_lineno or 0) + 1) if arm else range(0)


def _of_signature(definition: ast.FunctionDef) -> Iterator[_Finding]:
    line, parameters = definition.lineno, definition.args
    if isinstance(definition.returns, ast.Constant):  # any other has the note of an earlier form
        yield _Finding(line, Refusers.AT_LEAST_0_2_0, "the annotation `-> None`", "remove it")
    if parameters.posonlyargs or parameters.kwonlyargs or parameters.kwarg:
        what = "`/`, `*` and `**` among a kernel's parameters"
        yield _Finding(line, Refusers.AT_LEAST_0_2_0, what, "use ordinary parameters")


def _of_statements(statements: list[ast.stmt], loop: ast.stmt | None) -> Iterator[_Finding]:
    """`loop` is the innermost loop around them."""
    for node in statements:
        if lacking := _LACKING.get(type(node)):
            yield _Finding(node.lineno, *lacking)
        elif isinstance(node, ast.Try):
            yield _Finding(node.lineno, None, "`try` in a kernel", "handle errors outside it")
        elif isinstance(node, ast.With):
            # Later versions document `options` as a context manager.
            is_documented = all(_calls(item.context_expr, "options") for item in node.items)
            refusers = Refusers.AT_LEAST_0_2_0 if is_documented else None
            yield _Finding(node.lineno, refusers, "`with` in a kernel", "call the setters instead")
        elif isinstance(node, ast.Break | ast.Continue):
            is_symbolic = isinstance(loop, ast.For) and _calls(loop.iter, "loop", "loop_unroll")
            what = f"`{type(node).__name__.lower()}` in a {'pypto.' * is_symbolic}loop"
            advice = "put the rest of its body under an `if`"
            yield _Finding(node.lineno, None if is_symbolic else Refusers.ONLY_0_2_0, what, advice)
        elif isinstance(node, ast.Return) and node.value is None:
            advice = "put the rest under an `if`"
            yield _Finding(node.lineno, Refusers.SINCE_0_2_0, "`return` in a kernel", advice)
        if isinstance(node, ast.If | ast.For | ast.While | ast.With):
            inner = node if isinstance(node, ast.For | ast.While) else loop
            yield from _of_statements(node.body, inner)
            yield from _of_statements(getattr(node, "orelse", []), loop)


def _of_value(node: ast.If | ast.For, value: Any) -> Iterator[_Finding]:
    """For the value that an `if` tests, or that a `for` goes over."""
    if isinstance(node, ast.If):
        if value is None or type(value) in (int, float, str, list, tuple, dict):
            what = f"an `if` on a value of type {type(value).__name__}"
            yield _Finding(node.lineno, Refusers.AT_LEAST_0_2_0, what, "compare it with something")
    elif isinstance(value, list | tuple):
        names = node.target.elts if isinstance(node.target, ast.Tuple | ast.List) else value
        if not value or len(names) != len(value):
            what = "unpacking in a `for` over a list" if value else "a `for` over an empty list"
            yield _Finding(node.lineno, Refusers.AT_LEAST_0_2_0, what, "go over iter() of the list")


def _calls(node: ast.expr, *names: str) -> bool:
    called = node.func if isinstance(node, ast.Call) else None
    return getattr(called, "attr", getattr(called, "id", None)) in names


def _reads_outer_names(node: ast.AST) -> bool:
    """PyPTO 0.2.0 evaluates an expression with no globals, so an inner scope sees no variable."""
    outside = set(ast.walk(node.generators[0].iter)) if isinstance(node, _Comprehension) else ()
    inside = [each for each in ast.walk(node) if each not in outside]
    names = [each for each in inside if isinstance(each, ast.Name)]
    bound = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    bound |= {each.arg for each in inside if isinstance(each, ast.arg)}
    return any(name.id not in bound and not hasattr(builtins, name.id) for name in names)
