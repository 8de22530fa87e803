"""Invents tilings for a kernel that is autotuned with no configs.

A constant is free to choose if it splits the work between blocks, or is the step of a loop. Every
size that is tried is a power of two, so a step divides the block that it walks through.
"""

import ast
import inspect
import textwrap
from collections.abc import Callable, Iterator
from functools import cache
from itertools import permutations
from math import inf
from typing import Any

from farm.frontends.tracing.faults import place
from farm.frontends.triton.arguments import WrongArgument

_LARGEST_POWER = 20  # a tile has at most 2**20 elements
_MOST_TRIALS = 48

Powers = tuple[int, ...]


def search(
    function: Callable[..., Any],
    names: list[str],
    largest_size: int,
    runtime_us: Callable[[dict[str, int]], float],
) -> None:
    """Try tilings, from large equal sizes down to some that run, and then towards less time."""
    nested = _nested_pairs(function, names)
    top = min((largest_size - 1).bit_length(), _LARGEST_POWER) if largest_size else _LARGEST_POWER

    @cache
    def cost(powers: Powers) -> float:
        if not all(0 <= power <= top for power in powers):
            return inf
        if any(powers[step] > powers[block] for block, step in nested):
            return inf
        return runtime_us({name: 1 << power for name, power in zip(names, powers, strict=True)})

    cubes = ((power,) * len(names) for power in (*range(top, 0, -2), 0))
    here = next((cube for cube in cubes if cost(cube) < inf), None)
    while here and cost.cache_info().currsize < _MOST_TRIALS * len(names):
        here = next((near for near in _neighbours(here) if cost(near) < cost(here)), None)


def _neighbours(powers: Powers) -> Iterator[Powers]:
    axes = range(len(powers))
    for distance in (2, 1):
        moves = [dict.fromkeys(axes, -distance)]
        moves += [{axis: sign * distance} for axis in axes for sign in (-1, 1)]
        moves += [{up: distance, down: -distance} for up, down in permutations(axes, 2)]
        for move in moves:
            yield tuple(power + move.get(axis, 0) for axis, power in enumerate(powers))


def _nested_pairs(function: Callable[..., Any], names: list[str]) -> list[tuple[int, int]]:
    """The numbers of each block size and step such that a loop walks the one by the other."""
    nodes = list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(function)))))
    assigned = {
        target.id: node.value
        for node in nodes
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value
        for target in (node.targets if isinstance(node, ast.Assign) else [node.target])
        if isinstance(target, ast.Name)
    }

    def words(expression: ast.AST) -> set[str]:
        """The names that it depends on, through any assignments."""
        found: set[str] = set()
        pending = [expression]
        for part in pending:  # the list grows as assignments are found
            new = {getattr(n, "id", getattr(n, "attr", "")) for n in ast.walk(part)} - found
            found |= new
            pending += [assigned[name] for name in new if name in assigned]
        return found

    products = [n for n in nodes if isinstance(n, ast.BinOp) and isinstance(n.op, ast.Mult)]
    blocks = {
        name
        for product in products
        for index, size in permutations((product.left, product.right))
        if "program_id" in words(index) and "arange" not in words(product)
        for name in words(size)
    }
    loops = [words(node.iter) for node in nodes if isinstance(node, ast.For)]
    if fixed := [name for name in names if name not in blocks.union(*loops)]:
        raise WrongArgument(
            f"{place()}: Missing required arguments: {fixed}. Tilings are invented only for "
            "constants that multiply a program_id or bound a loop; pass the others"
        )
    return [
        (block, step)
        for (block, outer), (step, inner) in permutations(enumerate(names), 2)
        if outer in blocks and inner not in blocks and any({outer, inner} <= loop for loop in loops)
    ]
