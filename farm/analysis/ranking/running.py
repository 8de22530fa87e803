"""Where the trials that an export or a dispatch table lacks are run, and where they are kept."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from farm.runs.progress import Progress
from farm.store.folder import WriteError
from farm.store.store import Store

T = TypeVar("T")


@dataclass(frozen=True)
class Running:
    """How to run the missing trials. The fields are as in `farm.submit`."""

    workers: int | None
    local: bool
    progress: Callable[[Progress], None] | None

    def is_local(self, is_small: bool) -> bool:
        """Little work is not worth the start of Ray, unless workers were asked for."""
        return self.local or (is_small and self.workers is None)


def kept_if_possible(store: Store, work: Callable[[Store], T]) -> tuple[T, str | None]:
    """Call `work` with the store, or with a temporary one if that cannot be written to.

    In the second case, the text says why the trials are not kept.
    """
    try:
        return work(store), None
    except WriteError as error:
        with tempfile.TemporaryDirectory() as folder:
            return work(Store(folder)), (
                f"{str(error).splitlines()[0]}. Before you bring a board's times back, repeat "
                "this command on a copy of the store that you can write to"
            )
