"""Runs a jit function's statements. Constants decide at once, and tensors make regions."""

import ast
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, reduce
from typing import Any

from farm.blocks.ir import Region, Value
from farm.blocks.writer import like
from farm.frontends.triton.language import ascend, dtypes, hints
from farm.frontends.triton.language.arithmetic import dtype_of
from farm.frontends.triton.language.casts import integer_scalar
from farm.frontends.triton.language.compilation import error, lacking
from farm.frontends.triton.language.constants import unwrapped
from farm.frontends.triton.language.ranges import Steps, static_range
from farm.frontends.triton.language.tensors import tensor
from farm.frontends.triton.parsing.control import UNREACHED, Loop, Variables, joined
from farm.frontends.triton.parsing.expressions import OPERATORS, Expressions, truth
from farm.frontends.triton.parsing.progress import MAX_CALL_DEPTH, Progress
from farm.frontends.triton.parsing.source import JitFunction, jit_function_in
from farm.frontends.triton.parsing.variables import Undefined

# Two variables that no user can name: whether the function has returned, which may be known only
# at run time, and what it has returned.
_HAS_RETURNED, _RESULT = "has returned", "result"


def call(progress: Progress, callee: Any, /, *args: Any, **keywords: Any) -> Any:
    """A jit function is inlined. Any other is Python's to run."""
    if not (function := jit_function_in(callee)):
        return unwrapped(callee(*args, **keywords))
    try:
        bound = function.signature.bind(*args, **keywords)
    except TypeError as mistake:
        raise error(f"{function.fn.__name__}: {mistake}") from None
    bound.apply_defaults()
    return run(progress, function, bound.arguments)


def run(progress: Progress, function: JitFunction, arguments: Variables) -> Any:
    if progress.call_depth == MAX_CALL_DEPTH:
        raise lacking(f"calling jit functions more than {MAX_CALL_DEPTH} deep, as recursion does,")
    variables = {name: unwrapped(x) for name, x in arguments.items()}
    body = Statements(function, variables | {_HAS_RETURNED: False, _RESULT: UNREACHED}, progress)
    caller_line, definition = (
        body.out.line,
        progress.read(id(function), lambda: function.definition),
    )
    progress.call_depth += 1
    body.execute([*definition.body, ast.Return(None, lineno=definition.end_lineno or 0)])
    progress.call_depth -= 1
    body.out.line = caller_line
    result = body.variables[_RESULT]
    if isinstance(result, Undefined):
        raise error(f"what {definition.name} returns {result.reason}")
    return result


@lru_cache(maxsize=1024)
def _assigned_in(loop: ast.stmt) -> list[str]:
    names = (node for node in ast.walk(loop) if isinstance(node, ast.Name))
    return sorted({name.id for name in names if isinstance(name.ctx, ast.Store)})


class Statements(Expressions):
    # What is left of the region that is being written. A constant branch and an unrolled loop push
    # their statements here, so that a `return` among them can take all that follows into a branch.
    _pending: list[Iterator[ast.stmt]]
    _loop_depth = 0

    def execute(self, statements: Iterable[ast.stmt]) -> None:
        outer, self._pending = getattr(self, "_pending", []), [iter(statements)]
        self._finish()
        self._pending = outer

    def _finish(self) -> None:
        while self._pending and (has_returned := self.variables[_HAS_RETURNED]) is not True:
            if has_returned is not False:
                self._branch(has_returned, self._assume(True), self._assume(False))
            elif (node := next(self._pending[-1], None)) is None:
                self._pending.pop()
            else:
                self.at(node)
                self.progress.advance()
                getattr(self, f"_{type(node).__name__}", self._refuse)(node)

    def _assume(self, has_returned: bool) -> Callable[[], None]:
        return lambda: self.variables.update({_HAS_RETURNED: has_returned})

    def _refuse(self, node: ast.stmt) -> None:
        word = ast.unparse(node).split()[0].rstrip(":")
        advice = "; put the rest of the step under an `if`" * (word in ("break", "continue"))
        raise error(f"Triton has no `{word}` statement{advice}")

    def _Pass(self, node: ast.Pass) -> None:
        pass

    def _Expr(self, node: ast.Expr) -> None:
        self.evaluate(node.value)

    def _Assign(self, node: ast.Assign) -> None:
        value = self.evaluate(node.value)
        self.at(node)
        for target in node.targets:
            self.bind(target, value, is_constant=False)

    def _AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value:
            is_constant = "constexpr" in ast.unparse(node.annotation)
            self.bind(node.target, self.evaluate(node.value), is_constant)

    def _AugAssign(self, node: ast.AugAssign) -> None:
        old, operand = self.evaluate(node.target), self.evaluate(node.value)
        self.at(node)
        self.bind(node.target, OPERATORS[type(node.op)](old, operand), is_constant=False)

    def _Assert(self, node: ast.Assert) -> None:
        if self.out.checks_asserts:
            test = self.evaluate(node.test)
            hints.device_assert(test, self.evaluate(node.msg) if node.msg else "")

    def _With(self, node: ast.With) -> None:
        for item in node.items:
            if not isinstance(self.evaluate(item.context_expr), ascend.scope):
                raise error("`with` takes only Ascend's `scope` in a kernel")
        self._pending.append(iter(node.body))

    def _Return(self, node: ast.Return) -> None:
        if self._loop_depth:
            raise error("Triton cannot `return` from inside a `for` or a `while`")
        result = self.evaluate(node.value) if node.value else None
        self.variables = {_HAS_RETURNED: True, _RESULT: result}

    def _If(self, node: ast.If) -> None:
        test = self.evaluate(node.test)
        self.at(node)
        if isinstance(test, tensor):
            then, otherwise = node.body, node.orelse
            self._branch(truth(test), lambda: self.execute(then), lambda: self.execute(otherwise))
        else:
            self._pending.append(iter(node.body if test else node.orelse))

    def _branch(self, condition: tensor, *sides: Callable[[], None]) -> None:
        line, before, regions, ends = self.out.line, self.variables, [Region(), Region()], []
        for side, region in zip(sides, regions, strict=True):
            self.variables = dict(before)
            with self.out.inside(region):
                side()
            ends.append(self.variables)
        returned = [end[_HAS_RETURNED] is True for end in ends]
        if returned[0] != returned[1]:
            # What follows the `if` runs after only one side, so it becomes a part of that side.
            live = returned.index(False)
            self.variables = ends[live]
            with self.out.inside(regions[live]):
                self._finish()
            ends[live] = self.variables
        for end, other in (ends, ends[::-1]):
            if end[_HAS_RETURNED] is True:
                end.update(dict.fromkeys(other.keys() - {_HAS_RETURNED, _RESULT}, UNREACHED))
        self.out.line = line
        self.variables = joined(condition, regions[0], ends[0], regions[1], ends[1])

    def _For(self, node: ast.For) -> None:
        steps = self.evaluate(node.iter)
        self.at(node)
        if node.orelse:
            raise error("Triton has no `else` after a loop")
        if isinstance(steps, static_range) or not isinstance(steps, Steps):
            self._pending.append(self._unrolled_body(node, steps))
            return
        bounds = (steps.start, steps.end, steps.step)
        if not all(dtype_of(bound).is_int() for bound in bounds):
            raise error(f"a loop's bounds must be integers, not {list(bounds)}")
        if isinstance(steps.step, int) and not steps.step:
            raise error("a loop's step must not be 0")
        dtype = reduce(dtypes.promoted, map(dtype_of, bounds))
        start, stop, step = (integer_scalar(x, dtype, "a loop's bound").handle for x in bounds)
        index, name = Value(dtype.block_name), ast.unparse(node.target)
        self.variables.pop(name, None)
        loop = self._loop(node, lambda: self.bind(node.target, tensor(index, dtype), False))
        loop.body.arguments.insert(0, index)
        self._leave(node, loop.variables(self.out.for_(start, stop, step, loop.initial, loop.body)))

    def _unrolled_body(self, node: ast.For, items: Any) -> Iterator[ast.stmt]:
        for item in self.unrolled(items):
            self.bind(node.target, item, is_constant=True)
            yield from node.body

    def _While(self, node: ast.While) -> None:
        if node.orelse:
            raise error("Triton has no `else` after a loop")
        loop, outer = self._loop(node, lambda: None), self.variables
        with self.out.inside(Region(list(map(like, loop.initial)))) as test:
            self.variables = outer | loop.variables(test.arguments)
            test.yields = [truth(self.evaluate(node.test)).handle]
        self.variables = outer
        self.at(node)
        self._leave(node, loop.variables(self.out.while_(loop.initial, test, loop.body)))

    def _loop(self, node: ast.For | ast.While, begin_step: Callable[[], None]) -> Loop:
        outer = self.variables

        def step(entry: Variables) -> Variables:
            self.variables = outer | entry
            begin_step()
            self.execute(node.body)
            return self.variables

        self._loop_depth += 1
        loop = Loop({name: outer[name] for name in _assigned_in(node) if name in outer}, step)
        self._loop_depth -= 1
        self.variables = outer
        return loop

    def _leave(self, loop: ast.stmt, carried: Variables) -> None:
        """A name that is first set inside a loop does not outlive it."""
        local = Undefined(f"is set only inside the loop on line {loop.lineno}; set it before that")
        self.variables |= dict.fromkeys(_assigned_in(loop), local) | carried
