"""Results on disk: plain Parquet, written atomically and read through SQL views."""

from farm.store.schema import FORMAT_VERSION, RESULT_SCHEMA, RUN_SCHEMA, STATUSES
from farm.store.store import Store
from farm.store.views import VIEWS
from farm.store.writer import RunWriter

__all__ = [
    "FORMAT_VERSION",
    "RESULT_SCHEMA",
    "RUN_SCHEMA",
    "STATUSES",
    "VIEWS",
    "RunWriter",
    "Store",
]
