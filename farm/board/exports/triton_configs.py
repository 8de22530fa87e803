"""What a launcher's trials set in each of its Triton kernels, from their rows alone."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from farm.board.exports.format import Launch, params_in, triton_launches
from farm.runs.naming import Row
from farm.runs.stored_rows import choices

MULTIBUFFER = "multibuffer"
_MOST_CONSTANTS = 8  # in the remark on a kernel as written


@dataclass(frozen=True)
class Entry:
    rank: int  # of its trial
    values: Mapping[str, Any] | None  # constants and launch options; None if no Config has them
    remarks: Sequence[str] = ()
    are_single: Sequence[bool] = ()  # for each of its launches: it fits only single-buffered

    @property
    def why_single(self) -> str:
        if not any(self.are_single):
            return ""
        text = "It fits only single-buffered, so it needs multibuffer=False"
        others = " on some launches or shapes. The others were timed without that"
        return f"{text}{others * (not all(self.are_single))}."


@dataclass(frozen=True)
class ConfigList:
    kernel: str
    about: str  # where the list goes, and what must change there
    entries: Sequence[Entry]


@dataclass
class Passing:
    """Finds the constants that a launcher takes or computes from its swept parameters."""

    # By launcher, kernel and constant: the params that have equalled it in every trial.
    _equal: dict[tuple[str, str, str], set[str]] = field(default_factory=dict)
    _values: dict[tuple[str, str], set[str]] = field(default_factory=lambda: defaultdict(set))
    # By the same key, then by problem and config: the constant's values in one trial.
    _first: dict[Hashable, list[Any]] = field(default_factory=dict)
    _computed: set[tuple[str, str, str]] = field(default_factory=set)

    def note(self, row: Row) -> None:
        params = {name: repr(value) for name, value in params_in(row).items()}
        unset = {name for name, value in params_in(row).items() if value is None}
        for name in params.keys() - unset - {*(row["problem_params"] or ())}:
            self._values[row["kernel"], name].add(params[name])
        launches, values = triton_launches(row), defaultdict[Any, list[Any]](list)
        for launch in launches:
            for constant, value in launch["settings"].items():
                equal = {name for name in params if params[name] == repr(value)} | unset
                key = (row["kernel"], launch["kernel"], constant)
                self._equal[key] = self._equal.get(key, equal) & equal
                values[key].append(value)
        # What differs under equal configs follows the launcher's parameters, and not a heuristic.
        context = (row["problem_id"], repr([launch["config"] for launch in launches]))
        for key, listed in values.items():
            if self._first.setdefault((key, context), listed) != listed and key[2] != "grid":
                self._computed.add(key)

    def is_passed(self, launcher: str, kernel: str, constant: str) -> bool:
        """A param with one value may equal it by chance, and so must have its name too."""
        return (launcher, kernel, constant) in self._computed or any(
            len(self._values[launcher, name])
            > (name.lower() not in (constant.lower(), f"{kernel}.{constant}".lower()))
            for name in self._equal[launcher, kernel, constant]
        )


def assignments(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in values.items())


def launcher_lists(by_rank: Sequence[Sequence[Row]], passing: Passing) -> Iterator[ConfigList]:
    """`by_rank` has the rows of each configuration of one launcher, one for each shape."""
    launcher = by_rank[0][0]["kernel"]
    everything = _launches(row for rows in by_rank for row in rows)
    for kernel in dict.fromkeys(launch["kernel"] for launch in everything):
        launches = [launch for launch in everything if launch["kernel"] == kernel]
        # Every Config of a list sets the same names, since the launch will no longer pass them.
        names = dict.fromkeys(
            name
            for launch in launches
            for name in launch["settings"]
            if name in launch["config"]
            or passing.is_passed(launcher, kernel, name)
            or (name == MULTIBUFFER and any(each["single_buffered"] for each in launches))
        )
        entries = [entry for rows in by_rank for entry in _entries(rows, kernel, list(names))]
        yield ConfigList(kernel, _about(launcher, launches, list(names)), entries)


def _launches(rows: Iterable[Row]) -> list[Launch]:
    return [launch for row in rows for launch in triton_launches(row)]


def _about(launcher: str, launches: Sequence[Launch], names: Sequence[str]) -> str:
    text = f"For {launches[0]['kernel']}, which {launcher} launches."
    if any(launch["autotuned"] for launch in launches):
        text += " They take the place of its own configs, so add any pre_hook that those have."
    passed = {
        (name, launch["place"]): None
        for launch in launches
        for name in names
        if name in launch["settings"] and name not in launch["autotuned"]
    }
    if passed:
        which, places = (", ".join(dict.fromkeys(part)) for part in zip(*passed, strict=True))
        text += (
            f" Under @triton.autotune, the launch at {places} must not pass {which} itself, and a "
            "grid that depends on a config must be a `lambda meta: ...`."
        )
    return text


def _entries(rows: Sequence[Row], kernel: str, names: Sequence[str]) -> Iterator[Entry]:
    """There are several if the kernel's own autotuner chose differently from launch to launch."""
    launches = [launch for launch in _launches(rows) if launch["kernel"] == kernel]
    rank, remarks = rows[0]["rank"], _call_remarks(rows)
    computed = [
        name
        for name in names
        if len(
            {repr(each["settings"].get(name)) for each in launches if name not in each["autotuned"]}
        )
        > 1
    ]
    if computed:
        remarks.append(f"It has no one value of {', '.join(computed)}, and so no config.")
        yield Entry(rank, None, remarks, [launch["single_buffered"] for launch in launches])
        return
    alike: dict[str, list[Launch]] = defaultdict(list)
    for launch in launches:
        alike[repr([launch["settings"].get(name) for name in names])].append(launch)
    for group in alike.values():
        settings, own_remarks = group[0]["settings"], list(remarks)
        values = {name: settings[name] for name in names if name in settings}
        # A row holds a dtype or a function as text, which must not be pasted as a string.
        given = params_in(rows[0]).values()
        if unsure := {n: v for n, v in values.items() if isinstance(v, str) and v not in given}:
            values = {name: value for name, value in values.items() if name not in unsure}
            own_remarks += [f"Add {n} yourself; it was {v}." for n, v in unsure.items()]
        if not names:
            own_remarks += _as_written(group)
        are_single = [launch["single_buffered"] for launch in group]
        values |= {MULTIBUFFER: False} if any(are_single) else {}
        yield Entry(rank, values, own_remarks, are_single)


def _call_remarks(rows: Sequence[Row]) -> list[str]:
    """The trial's choices that went to the launcher, and not to one of its launches."""
    row, params = rows[0], params_in(rows[0])
    configured = {name for launch in _launches(rows) for name in launch["config"]}
    given = {n: params[n] for n in choices(row) if n.rpartition(".")[2] not in configured}
    texts = [assignments(given), f"tile={row['tile']}" * (row["tile"] != "[]")]
    called = ", ".join(filter(None, texts))
    return [f"{row['kernel'].rpartition(':')[2]} is called with {called}."] * bool(called)


def _as_written(launches: Sequence[Launch]) -> list[str]:
    first, *others = (launch["settings"] for launch in launches)
    shared = [
        f"{name}={value}"
        for name, value in first.items()
        if name != "grid" and all(other.get(name) == value for other in others)
    ]
    listed = ", ".join(shared[:_MOST_CONSTANTS] + ["..."] * (len(shared) > _MOST_CONSTANTS))
    return [f"The launch itself passes {listed}."] * bool(shared)
