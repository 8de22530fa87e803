"""Where the trials that an export or a dispatch table lacks are run, and where they are kept."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from farm.base.text import printable
from farm.runs.progress import Progress
from farm.store.folder import WriteError
from farm.store.store import Store

T = TypeVar("T")

_SUBMITTED_AGAIN = """
SELECT kernel FROM stored.results
SEMI JOIN (FROM stored.runs WHERE export_of IS NULL) USING (run_id) WHERE contains(kernel, '.py:')
GROUP BY op, kernel
HAVING any_value(source_digest) FILTER (run_id = ?) <> arg_max(source_digest, recorded_ns)
ORDER BY kernel
"""


@dataclass(frozen=True)
class Running:
    """How to run the missing trials. The first fields are as in `farm.submit`."""

    workers: int | None
    local: bool
    progress: Callable[[Progress], None] | None
    compiles: bool = True  # whether the trials that a toolchain's format holds are compiled first

    def is_local(self, is_small: bool) -> bool:
        """Little work is not worth the start of Ray, unless workers were asked for."""
        return self.local or (is_small and self.workers is None)


def kept_if_possible(store: Store, run_id: str, work: Callable[[Store], T]) -> tuple[T, str | None]:
    """Call `work` with the store for the run's further trials, which may be a temporary one.

    In that case, the text says why they are not kept.
    """
    # The newest rows of a kernel say what its source is now, so an earlier source must add none.
    if edited := store.query(_SUBMITTED_AGAIN, [run_id])["kernel"].to_pylist():
        why = f"a later run has another version of {printable(edited[0])}"
    else:
        try:
            return work(store), None
        except WriteError as error:
            why = (
                f"{str(error).splitlines()[0]}. Before you bring a board's times back, repeat "
                "this command on a copy of the store that you can write to"
            )
    with tempfile.TemporaryDirectory() as folder:
        return work(Store(folder)), why
