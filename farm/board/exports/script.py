"""The format `script`: a Python file that checks and times the trials on a board."""

from farm.board.exports.format import Shortlist
from farm.board.exports.pypto import PyptoSettings
from farm.board.script.built_in import why_not_in_pypto
from farm.board.script.text import duration_text, script_text
from farm.board.script.users_code import UsersCode
from farm.ops import OPS
from farm.runs.naming import Row, is_users
from farm.runs.stored_trials import built_in_case


class Script(PyptoSettings):
    checks_values = True

    def why_left_out(self, row: Row) -> str | None:
        if reason := super().why_left_out(row):
            return reason
        if not is_users(row):
            return why_not_in_pypto(row["op"], built_in_case(row))
        if row["op"] in OPS and not OPS[row["op"]].check_name:
            return f"the script has no check for {row['op']}"
        return None

    def prepare(self, shortlist: Shortlist) -> None:
        self._code = UsersCode(shortlist.rows, shortlist.job_of, shortlist.chip_of)
        shortlist.notes.extend(self._code.notes())
        shortlist.local_notes.append(duration_text(shortlist.rows))

    def text(self, shortlist: Shortlist) -> str:
        chip = shortlist.only_chip("a script")
        return script_text(shortlist.rows, self._code, chip, shortlist.run_id, shortlist.notes)
