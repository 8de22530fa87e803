"""A dispatch table as a Python module, which has one function and imports nothing."""

import json
import keyword
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

from farm.base.text import PIPE_WIDTH, wrapped
from farm.ops import OPS
from farm.runs.naming import Row, unusual_params
from farm.runs.stored_rows import choices

_INDENT = " " * 4

Facts = dict[tuple[str, str], Any]  # by their kind and name, as a size may share a param's name


def python_text(records: Sequence[Row], run_id: str, within: float) -> str:
    """Whatever tells the families apart, such as `n` or `dtype`, is a keyword of the function."""
    families = [list(ranges) for _, ranges in groupby(records, itemgetter("family"))]
    conditions = _conditions([ranges[0] for ranges in families])
    size = _identifier(records[0]["over"], ())
    names: dict[tuple[str, str], str] = {}
    for key in dict.fromkeys(key for condition in conditions for key in condition):
        names[key] = _identifier(key[1], [size, *names.values()])
    defaults = _defaults([ranges[0] for ranges in families], conditions)
    keywords = [
        f"{name}={defaults[key]!r}" if key in defaults else name for key, name in names.items()
    ]
    timings = " and ".join(dict.fromkeys(row["timing"] for row in records))
    about = (
        f"The dispatch table of run {run_id}. At each size that was searched, the configuration "
        f"is within {within:g}% of the best usable {timings} time."
    )
    lines = [
        *wrapped(about, PIPE_WIDTH, "# "),
        *("", ""),
        f"def configuration({', '.join([size, *['*'] * bool(keywords), *keywords])}):",
        f'{_INDENT}"""Raises ValueError outside the table, where nothing was timed or checked."""',
    ]
    for ranges, condition in zip(families, conditions, strict=True):
        tests = [
            f"{names[key]} {'is' if value is None else '=='} {value!r}"
            for key, value in condition.items()
        ]
        if (step := ranges[0]["multiple_of"]) > 1:
            tests.append(f"{size} % {step} == 0")
        lines += wrapped(ranges[0]["title"], PIPE_WIDTH, f"{_INDENT}# ")
        lines += [f"{_INDENT}if {' and '.join(tests)}:"] * bool(tests)
        lines += (_INDENT * (1 + bool(tests)) + line for line in _branches(ranges, size))
    asked = ", ".join(f"{{{name}=}}" for name in [size, *names.values()])
    lines.append(f'{_INDENT}raise ValueError(f"the table has no configuration for {asked}")')
    return "\n".join(lines) + "\n"


def _branches(ranges: Sequence[Row], size: str) -> Iterator[str]:
    """Every range states the params that any of them sets, unless it leaves one as written."""
    stated = {name for row in ranges for name in choices(row)}
    for row in ranges:
        params = json.loads(row["params"])
        chosen = {n: value for n, value in params.items() if n in stated and value is not None}
        remark = f"{row['worst_slowdown']:.2f}x at worst, {row['status']}"
        yield f"if {row['low']} <= {size} <= {row['high']}:  # {remark}"
        yield f"{_INDENT}return {{"
        yield f'{_INDENT * 2}"kernel": {row["kernel"]!r},'
        yield f'{_INDENT * 2}"tile": {json.loads(row["tile"])!r},'
        yield f'{_INDENT * 2}"loop_order": {row["loop_order"]!r},'
        yield f'{_INDENT * 2}"params": {chosen!r},'
        yield f"{_INDENT}}}"


def _facts(row: Row) -> Facts:
    params = json.loads(row["params"])
    given = row["problem_params"] or OPS[row["op"]].problem_params
    sizes = zip(row["size_names"], row["shape"], strict=True)
    return {
        **{("column", name): row[name] for name in ("op", "device", "dtype")},
        **{("size", name): size for name, size in sizes if size is not None},
        **{("param", name): params.get(name) for name in given},
    }


def _conditions(families: Sequence[Row]) -> list[Facts]:
    """For each family, the facts in which it differs from another of its op, and its op if there
    are several. A fact that it lacks, such as a batch's size, must not be given."""
    by_op: dict[str, list[Facts]] = {}
    for row in families:
        by_op.setdefault(row["op"], []).append(_facts(row))
    telling = {
        op: [("column", "op")] * (len(by_op) > 1)
        + [
            key
            for key in dict.fromkeys(key for facts in alike for key in facts)
            if len({repr(facts.get(key)) for facts in alike}) > 1
        ]
        for op, alike in by_op.items()
    }
    return [{key: _facts(row).get(key) for key in telling[row["op"]]} for row in families]


def _defaults(families: Sequence[Row], conditions: Sequence[Facts]) -> Mapping[Any, Any]:
    """A keyword may be left out if it is a param with its usual value, or a family lacks it."""
    keys, defaults = {key for condition in conditions for key in condition}, dict[Any, Any]()
    for row, condition in zip(families, conditions, strict=True):
        unusual = {text.partition("=")[0] for text in unusual_params(row, of_problem=True)}
        for key in keys:
            if condition.get(key) is None:
                defaults.setdefault(key, None)
            elif key[0] == "param" and key[1] not in unusual:
                defaults[key] = condition[key]
    return defaults


def _identifier(name: str, taken: Sequence[str]) -> str:
    """A user's op may give its params any name."""
    name = re.sub(r"\W|^(?=\d)|^$", "_", name, flags=re.ASCII)
    while keyword.iskeyword(name) or name in (*taken, "ValueError", "__debug__"):
        name += "_"
    return name
