"""Puts the script together: its fixed parts, the users' files, the kernels, and the problems."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple
from inspect import getsource
from itertools import groupby
from math import ceil
from pkgutil import resolve_name
from pprint import pformat
from textwrap import dedent
from typing import Any

from farm.base.errors import InputError
from farm.base.text import counted, wrapped
from farm.board.script import own_files
from farm.board.script.copied_code import copied_lines
from farm.board.script.users_code import UsersCode
from farm.device_sim import Profile
from farm.devices.trial import Trial
from farm.kernels.targets import PYPTO, TRITON, target_of
from farm.ops import OPS
from farm.ops.base import Op
from farm.ops.case import Operand
from farm.ops.qr.factorisation import QR
from farm.runs.naming import Row, configuration, is_users, problem_title
from farm.runs.stored_trials import built_in_case
from farm.source_kernels import source_kernel
from farm.source_kernels.pypto.calls import in_rows, is_nz
from farm.user_code.board_call import BoardCall
from farm.user_code.kernel import UserKernel
from farm.user_code.own_op import OwnOp
from farm.user_code.sources import Module, Source

_RUNNER_MODULE, _LAUNCHERS_MODULE = "farm.board.script.runner", "farm.board.script.launchers"
_TOOLCHAINS = {"pypto": "PyPTO", "pypto_pro": "PyPTO", "triton": "Triton-Ascend"}  # by package
_QR_CHECK = "farm.board.script.qr:QrCheck"  # its module loads torch
_WIDTH = 100
# No board has confirmed these, and the script says that it assumes the first.
_COMPILE_S = 30
_START_S = 10  # each trial's process imports torch and opens the device
_REFERENCE_FLOP_PER_S = 5e10
_SETS_OF_INPUTS = 2  # a large problem has about so many
_LAUNCHES = 13


def duration_text(rows: Sequence[Row]) -> str:
    seconds = sum(
        _START_S
        + _COMPILE_S
        + _SETS_OF_INPUTS * (row["flops"] or 0) / _REFERENCE_FLOP_PER_S
        + _LAUNCHES * row["runtime_us"] / 1e6
        for row in rows
    )
    return (
        f"{counted(len(rows), 'trial')} should take about {counted(ceil(seconds / 60), 'minute')} "
        f"on a board, if each compiles in {_COMPILE_S} s."
    )


def script_text(
    rows: Sequence[Row], code: UsersCode, chip: Profile, run_id: str, notes: Iterable[str]
) -> str:
    script = _Script(code, chip)
    for _, group in groupby(sorted(rows, key=_place(rows)), _problem_key):
        script.add_problem(list(group))
    toolchains = sorted({_TOOLCHAINS[name] for name in script.packages & _TOOLCHAINS.keys()})
    *needs, last_need = "Python 3.10", "NumPy", "torch", "torch_npu", *toolchains
    about = [
        f"Checks and times the best trials of run {run_id} on {chip.name}:",
        "    python THIS_FILE times.csv",
        "Then take times.csv back to `farm validate`. " + duration_text(rows),
        f"It needs {', '.join(needs)} and {last_need}. No board has yet run a script "
        f"like this. To try it without one: farm run --device {chip.name} THIS_FILE times.csv",
        *(f"Note: {note}" for note in notes),
    ]
    lines = [
        *(line for text in about for line in wrapped(text, _WIDTH, "# ")),
        *copied_lines([*script.modules, _RUNNER_MODULE]),
        *("", "import torch_npu", "", ""),
        *script.sources,
        *("PROBLEMS = [", *script.problems, "]", ""),
        'if __name__ == "__main__":',
        f"    main(PROBLEMS, {chip.l2_bytes}, {duration_text(rows)!r})",
    ]
    return "\n".join(lines) + "\n"


def _problem_key(row: Row) -> tuple[Any, ...]:
    """A user's kernel may take a problem's operands in other shapes than the farm's sources do."""
    return row["problem_id"], is_users(row), row["rtol"], row["atol"]


def _place(rows: Sequence[Row]) -> Any:
    places = {key: number for number, key in enumerate(dict.fromkeys(map(_problem_key, rows)))}
    return lambda row: places[_problem_key(row)]


def _call(name: str, fields: Mapping[str, Any], indent: int, code: Mapping[str, str]) -> str:
    """`fields` are data, which is written as literals. `code` is written as it is."""
    margin = " " * (indent + 4)
    texts = {
        key: pformat(value, width=_WIDTH - len(margin) - len(key), compact=True, sort_dicts=False)
        for key, value in fields.items()
    }
    texts = {key: text.replace("\n", f"\n{margin} {' ' * len(key)}") for key, text in texts.items()}
    arguments = (f"{margin}{key}={text},\n" for key, text in (texts | dict(code)).items())
    return f"{name}(\n{''.join(arguments)}{' ' * indent})"


def _file_lines(files: Mapping[str, Sequence[str]]) -> Iterator[str]:
    """One line here for each of the user's, which keeps their files readable."""
    yield "{"
    for file, lines in files.items():
        yield from (
            f"        {file!r}: [",
            *(f"            {line!r}," for line in lines),
            "        ],",
        )
    yield "    }"


def _operands(operands: Iterable[Operand]) -> str:
    return f"[{', '.join(f'Operand{astuple(operand)!r}' for operand in operands)}]"


class _Script:
    def __init__(self, code: UsersCode, chip: Profile) -> None:
        self._code, self._chip, self._source_names = code, chip, dict[str, str]()
        self.sources: list[str] = []
        self.problems: list[str] = []
        self.modules: list[str] = []  # those of the farm's that it holds
        self.packages: set[str] = set()  # of its kernels' languages

    def add_problem(self, rows: Sequence[Row]) -> None:
        first, op_text = rows[0], repr(rows[0]["op"])
        if is_users(first):
            trials = [self._code.trials[row["trial_id"]] for row in rows]
            calls = [self._code.calls[row["trial_id"]] for row in rows]
            texts = list(map(self._own_kernel, trials, calls))
            case, inputs, outputs = trials[0].case, calls[0].inputs, calls[0].outputs
            assert trials[0].user
            if isinstance(op := trials[0].user.op, OwnOp):
                op_text = self._own_op(op, calls[0])
        else:
            op, case = OPS[first["op"]], in_rows(built_in_case(first))
            inputs, outputs = op.inputs(case), op.outputs(case)
            texts = list(map(self._shipped_source, rows))
        listed = "".join(
            "".join(f"{line}\n" for line in _about(row, 12)) + f"{' ' * 12}{text},\n"
            for row, text in zip(rows, texts, strict=True)
        )
        fields = {
            "title": problem_title(first),
            "shape": case.shape,
            "dtype": case.dtype,
            "params": {name: case.params[name] for name in op.problem_params},
            "known": {name: table.tolist() for name, table in op.known_inputs(case).items()},
            "seed": trials[0].seed if is_users(first) else 0,
            "rtol": first["rtol"],
            "atol": first["atol"],
        }
        check_class = resolve_name(_QR_CHECK) if op is QR else op.check_class()
        self.modules.append(check_class.__module__)
        code = {"op": op_text, "check_class": check_class.__name__}
        if op.reference:
            function = f"partial({self._reference(op)}, {fields['params']!r})"
            code["check_class"] = f"partial({check_class.__name__}, function={function})"
        code |= {"inputs": _operands(inputs), "outputs": _operands(outputs)}
        code["trials"] = f"[\n{listed}{' ' * 8}]"
        self.problems.append(f"    {_call('Problem', fields, 4, code)},")

    def _reference(self, op: Op) -> str:
        """The name under which the script holds a copy of a built-in op's reference."""
        assert op.reference
        name = f"{op.name}_reference"
        text = f"{dedent(getsource(op.reference))}\n\n{name} = {op.reference.__name__}\n\n"
        self.sources += [text] * (text not in self.sources)
        return name

    def _own_op(self, op: OwnOp, call: BoardCall) -> str:
        fields = {"name": op.definition.name, **(call.op_arguments or {})}
        code = {"source": self._source(op.definition.source)}
        if op.only_shape:
            return _call("OwnModel", fields, 8, code | {"load": "LoadedModel"})
        return _call("OwnOp", fields, 8, code)

    def _shipped_source(self, row: Row) -> str:
        case = built_in_case(row)
        target = TRITON if target_of(case) is TRITON else PYPTO
        call = source_kernel(target, OPS[row["op"]]).call(case, self._chip)
        source = call.source
        name = f"{source.package}_{source.name}"
        module = Module(name, f"{source.name}.py", source.text.encode())
        self.packages.add(source.package)
        fields = {"trial_id": row["trial_id"], "name": call.launcher, "keywords": call.keywords}
        fields |= {"nz_inputs": [1]} if is_nz(case) else {}
        code = {"source": self._whole_source(Source("", (module,)))}
        return _call("ShippedSource", fields, 12, code)

    def _own_kernel(self, trial: Trial, call: BoardCall) -> str:
        assert isinstance(trial.user, UserKernel)
        reference = trial.user.reference
        fields: dict[str, Any] = {"trial_id": trial.trial_id, "name": reference.name}
        code = {"source": self._source(reference.source)}
        self.packages.update(call.packages)
        if trial.user.facts.launcher:
            self.modules.append(_LAUNCHERS_MODULE)
            return _call("OwnLauncher", fields | dict(call.kernel_arguments), 12, code)
        try:
            edits = own_files.edits(self._code.held(reference.source), call.setters)
        except InputError as error:
            raise InputError(f"{reference}: {error}") from None
        return _call("OwnKernel", fields | {"edits": edits, **call.kernel_arguments}, 12, code)

    def _source(self, source: Source) -> str:
        return self._whole_source(self._code.held(source))

    def _whole_source(self, source: Source) -> str:
        if source.digest not in self._source_names:
            name = self._source_names[source.digest] = f"SOURCE_{len(self._source_names) + 1}"
            fields = own_files.source_fields(source)
            code = {"files": "\n".join(_file_lines(fields.pop("files")))}
            self.sources += [f"{name} = {_call('Source', fields, 0, code)}", "", ""]
        return self._source_names[source.digest]


def _about(row: Row, indent: int) -> Iterator[str]:
    text = f"{row['rank']}. {configuration(row)}: {row['runtime_us']:,.2f} us {row['timing']}"
    for remark in (text, *(f"warning: {warning}" for warning in row["warnings"] or ())):
        yield from wrapped(remark, _WIDTH, " " * indent + "# ")
