"""The format `script`: a Python file that checks and times the trials on a board."""

from farm.board.exports.format import Shortlist, is_built_in, params_in
from farm.board.exports.pypto import PyptoSettings
from farm.board.exports.triton import TritonConfigs
from farm.board.script.text import duration_text, script_text
from farm.board.script.users_code import UsersCode
from farm.kernels.targets import TRITON, Target
from farm.ops import OPS
from farm.runs.naming import Row


class Script(PyptoSettings):
    """A built-in kernel is PyPTO in the script, unless its trial has `target: triton`."""

    checks_values = True

    def __init__(self) -> None:
        self._triton = TritonConfigs()

    def why_left_out(self, row: Row) -> str | None:
        if _is_in_triton(row):
            return self._triton.why_left_out(row)
        return super().why_left_out(row)

    def why_no_place_for_users(self, row: Row) -> str | None:
        if row["op"] in OPS and not OPS[row["op"]].check_name:
            return f"the script has no check for {row['op']}"
        return None

    def surely_runs(self, row: Row) -> bool:
        return _is_in_triton(row) or super().surely_runs(row)

    def target_for(self, row: Row) -> Target:
        return TRITON if _is_in_triton(row) else self.target

    def setting(self, row: Row) -> str:
        if _is_in_triton(row):
            return f"{self._triton.setting(row)} {params_in(row)['cores']}"
        return super().setting(row)

    def prepare(self, shortlist: Shortlist) -> None:
        self._code = UsersCode(shortlist.rows, shortlist.job_of, shortlist.chip_of)
        shortlist.notes.extend(self._code.notes())
        shortlist.local_notes.append(duration_text(shortlist.rows))

    def text(self, shortlist: Shortlist) -> str:
        chip = shortlist.only_chip("a script")
        return script_text(shortlist.rows, self._code, chip, shortlist.run_id, shortlist.notes)


def _is_in_triton(row: Row) -> bool:
    return is_built_in(row) and params_in(row).get("target") == TRITON.name
