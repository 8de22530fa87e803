"""Branches and loops whose course is known only at run time, as regions of blocks."""

from collections.abc import Callable, Iterable
from typing import Any

from farm.blocks.ir import Region, Value
from farm.frontends.triton.language.casts import cast
from farm.frontends.triton.language.compilation import writer
from farm.frontends.triton.language.dtypes import bfloat16, float16, float32
from farm.frontends.triton.language.tensors import tensor
from farm.frontends.triton.parsing.variables import (
    Mismatch,
    Undefined,
    form,
    leaves,
    substitute,
    unified,
    with_leaves,
)

Variables = dict[str, Any]
UNREACHED = object()  # stands for a value that nothing will read after this branch


def joined(
    condition: tensor, then: Region, in_then: Variables, otherwise: Region, in_otherwise: Variables
) -> Variables:
    """Write an `if`, and give the variables after it. Only leaves that differ are its results."""
    out, pairs, after = writer(), {}, {}
    where = f"the `if` on line {out.line[1]}"
    for name in in_then | in_otherwise:
        missing = Undefined(f"is set in only one branch of {where}; give it a value before that")
        a, b = in_then.get(name, missing), in_otherwise.get(name, missing)
        if a is b or isinstance(a, Undefined) or isinstance(b, Undefined):
            after[name] = a if isinstance(a, Undefined) else b
        elif a is UNREACHED:
            pairs[name] = _stand_in(b, otherwise, then), b
        elif b is UNREACHED:
            pairs[name] = a, _stand_in(a, then, otherwise)
        else:
            try:
                pairs[name] = unified(a, then, b, otherwise)
            except Mismatch as mismatch:
                reason = "is {} in one branch of {where}, but {} in the other"
                after[name] = Undefined(reason.format(*mismatch.args, where=where))

    sides = {name: list(zip(*map(leaves, pair), strict=True)) for name, pair in pairs.items()}
    differing = list({pair: None for side in sides.values() for pair in side if len(set(pair)) > 1})
    then.yields, otherwise.yields = [a for a, _ in differing], [b for _, b in differing]
    results = {}
    if differing or then.ops or otherwise.ops:
        results = dict(zip(differing, out.if_(condition.handle, then, otherwise), strict=True))
    for name, (value, _) in pairs.items():
        after[name] = _refilled(value, (results.get(pair, pair[0]) for pair in sides[name]))
    return after


def _refilled(x: Any, new_leaves: Iterable[Value]) -> Any:
    remaining = iter(new_leaves)
    return with_leaves(x, lambda _: next(remaining))


def _stand_in(x: Any, home: Region, region: Region) -> Any:
    """`x` for another region, with zeros in place of the leaves that only its home can see."""
    hidden = {result for op in home.ops for result in op.results}
    with writer().inside(region):
        return with_leaves(
            x, lambda leaf: writer().constant(0, leaf.dtype, leaf.shape) if leaf in hidden else leaf
        )


def _renewed(name: str, x: Any) -> Any:
    return with_leaves(x, lambda leaf: Value(leaf.dtype, leaf.shape, name))


class Loop:
    """A loop's body, and the leaves that it carries from one step to the next.

    `step` writes the body: it gets the variables that the body may assign, and gives them anew.
    It is called again if a variable turns out to need a more general form, as a constant does that
    the body changes, or a pointer that moves to another memory.
    """

    def __init__(self, before: Variables, step: Callable[[Variables], Variables]) -> None:
        out = writer()
        self.line, self.before = out.line, before
        while True:
            entry = {name: _renewed(name, x) for name, x in self.before.items()}
            with out.inside(Region()) as self.body:
                exit = step(dict(entry))
            out.line = self.line
            settled = {name: self._settled(name, entry[name], exit[name]) for name in entry}
            if form(tuple(self.before.values())) == form(tuple(entry.values())):
                break

        self.initial: list[Value] = []
        self._is_carried: list[bool] = []
        unchanged = {}
        rows = (leaves(tuple(each.values())) for each in (self.before, entry, settled))
        for first, argument, last in zip(*rows, strict=True):
            self._is_carried.append(last is not argument)
            if last is argument:
                unchanged[argument] = first
            else:
                self.initial.append(first)
                self.body.arguments.append(argument)
                self.body.yields.append(last)
        if unchanged:
            substitute(self.body, unchanged)

    def variables(self, carried: Iterable[Value]) -> Variables:
        """The variables, when the carried leaves are these."""
        remaining, is_carried = iter(carried), iter(self._is_carried)
        return {
            name: with_leaves(x, lambda first: next(remaining) if next(is_carried) else first)
            for name, x in self.before.items()
        }

    def _settled(self, name: str, entry: Any, exit: Any) -> Any:
        """The value at the end of a step, in a form that the first value now has too."""
        first, where = self.before[name], f"the loop on line {self.line[1]}"
        if exit is entry or isinstance(entry, Undefined):
            return entry
        if isinstance(exit, Undefined):
            self.before[name] = exit
            return exit
        # Releases of the vendor's differ in which functions of 16-bit floats give float32.
        is_narrow = isinstance(first, tensor) and first.dtype in (float16, bfloat16)
        if is_narrow and isinstance(exit, tensor) and exit.dtype == float32:
            with writer().inside(self.body):
                exit = cast(exit, first.dtype)
        try:
            self.before[name], exit = unified(first, writer().region, exit, self.body)
        except Mismatch as mismatch:
            reason = (
                "is {} before {where}, but {} after a step; a loop must keep its type and shape"
            )
            self.before[name] = Undefined(reason.format(*mismatch.args, where=where))
        return exit
