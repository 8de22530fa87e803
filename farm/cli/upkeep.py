"""`farm rm` and `farm compact`."""

from typing import Annotated

import typer

from farm.base.text import counted
from farm.cli.options import StoreOption


def rm(
    run: Annotated[str, typer.Argument(help="An id, a prefix, latest or latest~N.")],
    store: StoreOption = None,
) -> None:
    """Remove a run and its results for good."""
    from farm.store.store import Store

    print(f"Removed run {Store(store).remove_run(run)}.")


def compact(store: StoreOption = None) -> None:
    """Merge each run's small part files."""
    from farm.store.store import Store

    before, after = Store(store).compact()
    print(f"The store had {counted(before, 'part')}, and has {after:,}.")
