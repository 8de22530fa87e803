"""Evaluates expressions: constants as Python does, and tensors by writing blocks."""

import ast
import builtins
import inspect
import operator
from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from numbers import Real
from types import ModuleType
from typing import Any

from farm.blocks.ir import Region
from farm.frontends.tracing.unknown_names import UnknownName
from farm.frontends.triton.language import arithmetic, hints
from farm.frontends.triton.language.casts import cast, scalar
from farm.frontends.triton.language.compilation import error, lacking, writer
from farm.frontends.triton.language.constants import constexpr, unwrapped
from farm.frontends.triton.language.dtypes import dtype, int1
from farm.frontends.triton.language.ranges import Steps
from farm.frontends.triton.language.tensors import constant_int, tensor, to_tensor
from farm.frontends.triton.parsing.control import Variables, joined
from farm.frontends.triton.parsing.progress import Progress
from farm.frontends.triton.parsing.source import JitFunction
from farm.frontends.triton.parsing.variables import Undefined, leaves


def _is(a: Any, b: Any) -> bool:
    return a == b if isinstance(a, dtype | str) and isinstance(b, dtype | str) else a is b


OPERATORS: dict[type, Callable[..., Any]] = {
    **{ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul},
    **{ast.Div: operator.truediv, ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod},
    **{ast.Pow: operator.pow, ast.MatMult: operator.matmul},
    **{ast.LShift: operator.lshift, ast.RShift: operator.rshift},
    **{ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.BitXor: operator.xor},
    **{ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le},
    **{ast.Gt: operator.gt, ast.GtE: operator.ge},
    **{ast.USub: operator.neg, ast.UAdd: operator.pos, ast.Invert: operator.invert},
    ast.Is: _is,
    ast.IsNot: lambda a, b: not _is(a, b),
    ast.In: lambda a, b: a in b,
    ast.NotIn: lambda a, b: a not in b,
    ast.Not: lambda x: operator.invert(x) if isinstance(x, tensor) else not x,  # type: ignore[arg-type]
}


def _extreme(of_constants: Callable[..., Any], of_tensors: Callable[..., Any]) -> Any:
    def extreme(*args: Any, **options: Any) -> Any:
        if not leaves(args):
            return of_constants(*args, **options)
        return reduce(lambda a, b: of_tensors(a, b, **options), args if args[1:] else args[0])

    return extreme


def _isinstance(x: Any, kinds: Any) -> bool:
    return isinstance(x, kinds) or (not leaves(x) and isinstance(constexpr(x), kinds))


_BUILTINS = vars(builtins) | {
    "range": Steps,
    "print": hints.device_print,
    "min": _extreme(min, arithmetic.minimum),
    "max": _extreme(max, arithmetic.maximum),
    "abs": lambda x: x.abs() if isinstance(x, tensor) else abs(x),
    "isinstance": _isinstance,
}


def truth(x: Any) -> tensor:
    """The bool scalar that a run-time branch or loop tests."""
    if isinstance(x, tensor) and x.numel > 1:
        raise error(f"a condition must be a scalar, not {x}; use tl.where, or a mask")
    return cast(scalar(x, "a condition"), int1)


class Expressions:
    """One call of a jit function. The method for each kind of node is named after it."""

    def __init__(self, function: JitFunction, variables: Variables, progress: Progress) -> None:
        self.file, self.variables, self.progress = function.file, variables, progress
        self.out = writer()
        python_function = inspect.unwrap(function.fn)
        self._globals = python_function.__globals__
        cells = python_function.__closure__ or ()
        self._cells = dict(zip(python_function.__code__.co_freevars, cells, strict=True))

    def at(self, node: ast.expr | ast.stmt) -> None:
        self.out.line = (self.file, node.lineno)

    def evaluate(self, node: ast.expr) -> Any:
        if handler := getattr(self, f"_{type(node).__name__}", None):
            return handler(node)
        self.at(node)
        raise error(f"Triton has no expressions such as `{ast.unparse(node)}`")

    def bind(self, target: ast.expr, value: Any, is_constant: bool) -> None:
        """Assign to a name or unpack. A number becomes a tensor, unless it is to stay constant."""
        if isinstance(target, ast.Name):
            if isinstance(value, Real) and not is_constant:
                value = to_tensor(value)
            if isinstance(value, tensor) and not value.handle.name:
                value.handle.name = target.id
            self.variables[target.id] = value
        elif isinstance(target, ast.Tuple | ast.List):
            items = list(value)
            if len(items) < len(target.elts):  # Ascend drops values that are left over
                raise error(f"{len(target.elts)} values are needed here, not {len(items)}")
            for each, item in zip(target.elts, items, strict=False):
                self.bind(each, item, is_constant)
        else:
            raise error(
                f"Triton assigns only to names, not to `{ast.unparse(target)}`; "
                "use tl.where, tl.insert_slice or tl.store"
            )

    def unrolled(self, items: Any) -> Iterator[Any]:
        if isinstance(items, Steps):
            bounds = (items.start, items.end, items.step)
            items = range(*(constant_int(x, "each bound of an unrolled loop") for x in bounds))
            self.progress.expect(len(items))
        for item in items:
            self.progress.advance()
            yield unwrapped(item)

    def _Constant(self, node: ast.Constant) -> Any:
        return node.value

    def _Name(self, node: ast.Name) -> Any:
        name = node.id
        if name in self.variables:
            value = self.variables[name]
        elif name in self._cells:
            cell = self._cells[name]
            value = self.progress.read(id(cell), lambda: cell.cell_contents)
        elif name in self._globals:
            value = self.progress.read_global(self._globals, name)
        else:
            value = _BUILTINS.get(name, Undefined("is not defined"))
        if isinstance(value, Undefined):
            self.at(node)
            raise error(f"`{name}` {value.reason}")
        return value

    def _Attribute(self, node: ast.Attribute) -> Any:
        owner, name = self.evaluate(node.value), node.attr
        self.at(node)
        if isinstance(owner, ModuleType) and name in vars(owner):
            return self.progress.read_global(vars(owner), name)
        try:
            return unwrapped(getattr(owner, name))
        except UnknownName:
            raise lacking(ast.unparse(node)) from None
        except AttributeError:
            if name == "value" and not isinstance(owner, tensor):
                return owner  # the user holds it as a constexpr
            if isinstance(owner, Real):
                return getattr(to_tensor(owner), name)  # an argument of 1 has become a constant
            raise

    def _items(self, nodes: Iterable[ast.expr]) -> list[Any]:
        items: list[Any] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                items += self.unrolled(self.evaluate(node.value))
            else:
                items.append(self.evaluate(node))
        return items

    def _Tuple(self, node: ast.Tuple | ast.List) -> Any:
        return tuple(self._items(node.elts))

    _List = _Tuple

    def _ListComp(self, node: ast.ListComp | ast.GeneratorExp) -> Any:
        def items(clauses: list[ast.comprehension]) -> Iterator[Any]:
            if not clauses:
                yield self.evaluate(node.elt)
                return
            for item in self.unrolled(self.evaluate(clauses[0].iter)):
                self.bind(clauses[0].target, item, is_constant=True)
                if all(map(self.evaluate, clauses[0].ifs)):
                    yield from items(clauses[1:])

        outer, self.variables = self.variables, dict(self.variables)
        result = tuple(items(node.generators))
        self.variables = outer
        return result

    _GeneratorExp = _ListComp

    def _Slice(self, node: ast.Slice) -> Any:
        return slice(
            *(part and self.evaluate(part) for part in (node.lower, node.upper, node.step))
        )

    def _Subscript(self, node: ast.Subscript) -> Any:
        owner, index = self.evaluate(node.value), self.evaluate(node.slice)
        self.at(node)
        indexed: Any = to_tensor(owner) if isinstance(owner, Real) else owner
        return unwrapped(indexed[index])

    def _JoinedStr(self, node: ast.JoinedStr) -> Any:
        return "".join(map(self.evaluate, node.values))

    def _FormattedValue(self, node: ast.FormattedValue) -> Any:
        value = self.evaluate(node.value)
        if node.conversion >= 0:
            value = (str if chr(node.conversion) == "s" else repr)(value)
        return format(value, self.evaluate(node.format_spec) if node.format_spec else "")

    def _UnaryOp(self, node: ast.UnaryOp) -> Any:
        operand = self.evaluate(node.operand)
        self.at(node)
        return OPERATORS[type(node.op)](operand)

    def _BinOp(self, node: ast.BinOp) -> Any:
        left, right = self.evaluate(node.left), self.evaluate(node.right)
        self.at(node)
        return OPERATORS[type(node.op)](left, right)

    def _Compare(self, node: ast.Compare) -> Any:
        def comparisons() -> Iterator[Any]:
            left = self.evaluate(node.left)
            for op, right in zip(node.ops, map(self.evaluate, node.comparators), strict=True):
                self.at(node)
                yield OPERATORS[type(op)](left, right)
                left = right

        return self._logical(node, comparisons(), is_and=True)

    def _BoolOp(self, node: ast.BoolOp) -> Any:
        return self._logical(node, map(self.evaluate, node.values), isinstance(node.op, ast.And))

    def _logical(self, node: ast.expr, operands: Iterator[Any], is_and: bool) -> Any:
        """A constant that decides the result ends the evaluation. Tensors combine lane by lane."""
        tensors = []
        for operand in operands:
            if isinstance(operand, tensor):
                tensors.append(operand)
            elif bool(operand) != is_and:
                return operand
        self.at(node)
        combine = arithmetic.logical_and if is_and else arithmetic.logical_or
        return reduce(combine, tensors) if tensors else operand

    def _IfExp(self, node: ast.IfExp) -> Any:
        test = self.evaluate(node.test)
        if not isinstance(test, tensor):
            return self.evaluate(node.body if test else node.orelse)
        condition = truth(test)
        with self.out.inside(Region()) as then:
            a = self.evaluate(node.body)
        with self.out.inside(Region()) as otherwise:
            b = self.evaluate(node.orelse)
        self.at(node)
        result = joined(condition, then, {"": a}, otherwise, {"": b})[""]
        if isinstance(result, Undefined):
            raise error(f"this expression {result.reason}")
        return result

    def _Call(self, node: ast.Call) -> Any:
        callee, args = self.evaluate(node.func), self._items(node.args)
        keywords: dict[str, Any] = {}
        for keyword in node.keywords:
            value = self.evaluate(keyword.value)
            keywords.update({keyword.arg: value} if keyword.arg else value)
        self.at(node)
        return self.out.call(callee, *args, **keywords)
