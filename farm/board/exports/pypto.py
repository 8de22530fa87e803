"""The format `pypto`: tile settings to paste into a PyPTO kernel."""

import json
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from farm.board.exports.format import Format, Shortlist, is_built_in, triton_launches
from farm.board.exports.settings import Settings, settings_text
from farm.device_sim import Profile
from farm.kernels import tiled_of
from farm.kernels.targets import PYPTO
from farm.ops import OPS
from farm.runs.naming import Row, is_users
from farm.runs.stored_rows import choices
from farm.runs.stored_trials import built_in_case
from farm.source_kernels.pypto.calls import call_of


class PyptoSettings(Format):
    title, target = "PyPTO", PYPTO
    has_compiler = True

    def why_left_out(self, row: Row) -> str | None:
        if row["timing"] == "measured" or row["op"] == "script":
            return "only a job's simulated trials can be run on a board"
        if is_users(row):
            return self.why_no_place_for_users(row)
        if not is_built_in(row):
            return f"no PyPTO kernel is on hand for {row['op']}"
        return self.why_no_settings(row)

    def why_no_place_for_users(self, row: Row) -> str | None:
        if triton_launches(row):
            return "a launcher of Triton kernels has no PyPTO settings; use the format triton"
        return None

    def setting(self, row: Row) -> str:
        return repr(call_of(row["op"], built_in_case(row)).constants)

    def text(self, shortlist: Shortlist) -> str:
        return settings_text(shortlist, self.title, "# ", partial(_settings, shortlist.chip_of))


def tile_arguments(tile: Sequence[Any]) -> str:
    return ", ".join(str(list(part) if isinstance(part, Sequence) else part) for part in tile)


def setter_text(tile: Sequence[Any], extra: str = "") -> str:
    kind = "cube" if isinstance(tile[0], Sequence) else "vec"
    return f"pypto.set_{kind}_tile_shapes({tile_arguments(tile)}{extra})"


def _settings(chip_of: Callable[[str], Profile], row: Row) -> Settings:
    tile, params, unset = json.loads(row["tile"]), json.loads(row["params"]), choices(row)
    if is_users(row):
        return _own_kernel(row, tile, params, unset)
    if params.get("target") == PYPTO.name:  # it was simulated as PyPTO splits and walks
        for name in PYPTO.searched:
            unset.pop(name, None)
    # PyPTO's scheduler hands out the tasks in the natural order, as `dispatch: pypto` does.
    is_scheduled = params.get("dispatch") == "pypto"
    natural = tiled_of(OPS[row["op"]]).loop_axes(len(row["shape"])) if is_scheduled else None
    if len(row["loop_order"]) > 1 and row["loop_order"] != natural:
        unset["loop_order"] = f"loop_order={row['loop_order']}"
    if params.get("dispatch", "pypto") != "pypto":
        unset["dispatch"] = f"dispatch={params['dispatch']}"
    return _tile_calls(row, chip_of(row["device"])), [*unset.values()]


def _tile_calls(row: Row, chip: Profile) -> list[str]:
    """Those that the op's source makes for this trial, each with its line if there are several."""
    from farm.source_kernels.pypto.kernel import pypto_kernel  # it loads the front end

    kernel, case, calls = pypto_kernel(OPS[row["op"]]), built_in_case(row), []
    setters, file = kernel.compiled(case, chip).setters, kernel.source.file
    for setter in setters:
        # PyPTO has a switch for split-K, and picks the number of parts itself.
        may_split = "enable_split_k" in kernel.source_line((file, setter.line))
        is_split = may_split and kernel.call(case, chip).constants["split_k"]
        place = f"  # {kernel.source.name}.py:{setter.line}" * (len(setters) > 1)
        calls.append(setter_text(setter.tile, ", enable_split_k=True" * is_split) + place)
    return calls


def _own_kernel(
    row: Row, tile: list[Any], params: dict[str, Any], unset: dict[str, str]
) -> Settings:
    if row["as_written"]:
        return ["# The kernel as written."], []
    code = []
    if tile:
        code.append(setter_text(tile) if params["dispatch"] == "pypto" else f"tile = {tile}")
    # The farm may have imposed these on a tensor-level kernel whose trial a board has timed.
    is_doubtful = params["dispatch"] == "pypto" and row["timing"] == "board"
    applied = ("cores", "buffers") if is_doubtful else ()
    for name in [name for name in unset if name not in applied]:
        del unset[name]
        if re.fullmatch(r"line[0-9]+", name) and isinstance(params[name], list):
            code.append(f"{setter_text(params[name])}  # line {name[4:]}")
        else:
            code.append(f"{name} = {params[name]!r}")
    if row["loop_order"] not in ("mnk", "ijkl"[: len(row["loop_order"])]):
        code.append(f"loop_order = {row['loop_order']!r}")
    return code, [*unset.values()]
