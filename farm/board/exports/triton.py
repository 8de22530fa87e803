"""The format `triton`: lists of `triton.Config`s to paste into `@triton.autotune`."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

from farm.base.text import PIPE_WIDTH, wrapped
from farm.board.exports.format import Format, Shortlist, is_built_in, params_in, triton_launches
from farm.board.exports.settings import families, standing
from farm.board.exports.triton_configs import (
    MULTIBUFFER,
    ConfigList,
    Entry,
    Passing,
    assignments,
    launcher_lists,
)
from farm.device_sim import Profile
from farm.kernels.targets import TRITON
from farm.ops import OPS
from farm.runs.naming import Row, is_users
from farm.runs.stored_trials import built_in_case
from farm.source_kernels.triton.calls import call_of

# A Config overrides its dict with these keywords' defaults. Any other option goes into the dict,
# since only some releases take it as a keyword.
_KEYWORDS = ("num_warps", "num_stages", "num_ctas", "maxnreg")
_BEFORE_PASTING = (
    "Any other argument that your launcher computes from a choice must follow the config too. An "
    "autotuner launches many times, so a kernel that adds to its output needs reset_to_zero, and "
    "one that works in place needs restore_value."
)


class TritonConfigs(Format):
    title, target = "Triton", TRITON
    has_compiler = True

    def __init__(self) -> None:
        self._passing = Passing()

    def why_left_out(self, row: Row) -> str | None:
        if is_users(row) and row["op"] != "script":
            return None if triton_launches(row) else "only a launcher of Triton kernels has configs"
        if not is_built_in(row):
            return "only the simulated trials of a built-in kernel have configs"
        if row["timing"] == "board" and params_in(row).get("target") != TRITON.name:
            return "the board timed a kernel that is not Triton's"
        return self.why_no_settings(row)

    def consider(self, row: Row) -> None:
        if is_users(row):
            self._passing.note(row)

    def setting(self, row: Row) -> str:
        case = built_in_case(row)
        return f"{call_of(row['op'], case).constants} {case.params['buffers'] == 1}"

    def text(self, shortlist: Shortlist) -> str:
        notes = (line for note in shortlist.notes for line in (*_comment(f"{note}."), ""))
        lines, names = [*notes, "import triton", ""], Counter[str]()
        lines += [*_comment(_BEFORE_PASTING), ""] * any(map(is_users, shortlist.rows))
        grouped = groupby(shortlist.rows, itemgetter("family"))
        for (title, worst_cases), (_, rows) in zip(families(shortlist.rows), grouped, strict=True):
            lines += [*_comment(f"{title}:"), ""]
            by_rank = [list(group) for _, group in groupby(rows, itemgetter("rank"))]
            for found in self._lists(shortlist, by_rank):
                names[found.kernel] += 1
                number = f"_{names[found.kernel]}" * (names[found.kernel] > 1)
                stem = found.kernel if found.kernel.isidentifier() else "kernel"
                lines += [*_list_lines(f"{stem}_configs{number}", found, worst_cases), ""]
        return "\n".join(lines)

    def _lists(self, shortlist: Shortlist, by_rank: list[list[Row]]) -> Iterator[ConfigList]:
        """`by_rank` has each configuration's rows, one for each shape."""
        for kernel in dict.fromkeys(rows[0]["kernel"] for rows in by_rank):
            own = [rows for rows in by_rank if rows[0]["kernel"] == kernel]
            if is_users(own[0][0]):
                yield from launcher_lists(own, self._passing)
            else:
                yield _built_in_list(own, shortlist.chip_of(own[0][0]["device"]))


def _built_in_list(by_rank: Sequence[Sequence[Row]], chip: Profile) -> ConfigList:
    from farm.source_kernels.triton.kernel import triton_kernel  # it loads the parser

    op, entries = by_rank[0][0]["op"], []
    for rows in by_rank:
        shipped = [triton_kernel(OPS[op]).shipped(built_in_case(row), chip) for row in rows]
        values = dict(shipped[0].call.constants)
        is_doubled = all(each.multibuffer for each in shipped)
        if not is_doubled or chip.is_950:  # there it is off by default
            values[MULTIBUFFER] = is_doubled
        are_single = [each.fits_only_single_buffered for each in shipped]
        entries.append(Entry(rows[0]["rank"], values, are_single=are_single))
    call = shipped[0].call
    shared = {
        name: value
        for name, value in call.arguments.items()
        if all(each.call.arguments[name] == value for each in shipped)
    }
    keywords = [assignments(shared | {"programs": shipped[0].programs})]
    keywords += [f"{name}=..." for name in call.arguments if name not in shared]
    about = (
        f"For {call.source.file}. Its launch passes these constants itself, so give them to the "
        f"launcher: {call.launcher}(*inputs, *outputs, {', '.join(keywords)}, **config.kwargs)."
    )
    return ConfigList(op, about, entries)


def _list_lines(name: str, found: ConfigList, worst_cases: Sequence[Row]) -> Iterator[str]:
    """Trials that differ only in what their other kernels get share one Config here."""
    by_config: dict[str, list[Entry]] = {}
    for entry in found.entries:
        by_config.setdefault(_config_text(entry.values), []).append(entry)
    rows = {row["rank"]: row for row in worst_cases}
    yield from (*_comment(found.about), f"{name} = [")
    for config, entries in by_config.items():
        remarks = [
            remark for entry in entries for remark in (standing(rows[entry.rank]), *entry.remarks)
        ]
        remarks += dict.fromkeys(filter(None, (entry.why_single for entry in entries)))
        warnings = dict.fromkeys(text for each in entries for text in rows[each.rank]["warnings"])
        remarks += [text for text in warnings if "multibuffer=False" not in text]  # that is mended
        yield from (line for remark in remarks for line in _comment(remark, "    "))
        yield from [f"    {config},"] * bool(config)
    yield "]"


def _config_text(values: Mapping[str, Any] | None) -> str:
    if values is None:
        return ""
    keywords = {name: value for name, value in values.items() if name in _KEYWORDS}
    in_dict = {name: value for name, value in values.items() if name not in keywords}
    return f"triton.Config({', '.join(filter(None, (repr(in_dict), assignments(keywords))))})"


def _comment(text: str, indent: str = "") -> list[str]:
    return wrapped(text, PIPE_WIDTH, f"{indent}# ")
