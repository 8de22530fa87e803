"""The stored columns.

A column may be added at any time: older parts read it as NULL, and older releases ignore it.
Changing the type or meaning of a column takes a new FORMAT_VERSION.
"""

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

FORMAT_VERSION = 1

STATUSES = ("passed", "failed", "unchecked", "invalid", "error", "timeout")

# Communication has no values, so its rows stay `unchecked` whatever a job's `verify` asks for.
HAS_VALUES = "(kernel IS DISTINCT FROM 'links')"

_TEXT, _INTEGER, _REAL, _FLAG = pa.string(), pa.int64(), pa.float64(), pa.bool_()
_UTC_TIME = pa.timestamp("us")
_METADATA = {"farm_format": str(FORMAT_VERSION)}

RESULT_SCHEMA = pa.schema(
    {
        "run_id": _TEXT,
        "job": _TEXT,
        "sweep": _TEXT,
        "trial_id": _TEXT,
        "device": _TEXT,
        "op": _TEXT,
        "kernel": _TEXT,
        "dtype": _TEXT,
        "shape": pa.list_(_INTEGER),
        "tile": _TEXT,
        "loop_order": _TEXT,
        "params": _TEXT,
        "status": _TEXT,
        "reason": _TEXT,
        "rule": _TEXT,
        "warnings": pa.list_(_TEXT),
        "max_abs_err": _REAL,
        "max_rel_err": _REAL,
        "runtime_us": _REAL,
        "timing": _TEXT,
        "time_error": _REAL,
        "board_error": _REAL,
        "board_low": _REAL,
        "board_high": _REAL,
        "cycles": _INTEGER,
        "flops": _INTEGER,
        "bytes": _INTEGER,
        "min_bytes": _INTEGER,
        "hbm_bytes": _INTEGER,
        "bound": _TEXT,
        "l2_hit_ratio": _REAL,
        "aic_scalar_ratio": _REAL,
        "aic_mte2_ratio": _REAL,
        "aic_mte1_ratio": _REAL,
        "aic_mac_ratio": _REAL,
        "aic_fixpipe_ratio": _REAL,
        "aic_mte3_ratio": _REAL,
        "aiv_scalar_ratio": _REAL,
        "aiv_mte2_ratio": _REAL,
        "aiv_vec_ratio": _REAL,
        "aiv_mte3_ratio": _REAL,
        "repeats": _INTEGER,
        "min_us": _REAL,
        "mean_us": _REAL,
        "max_us": _REAL,
        "noise": _REAL,
        "seed": _INTEGER,
        "rtol": _REAL,
        "atol": _REAL,
        "reused": _FLAG,
        "worker": _TEXT,
        "fingerprint": _TEXT,
        "problem_id": _TEXT,
        "base_trial_id": _TEXT,
        "program_hash": _TEXT,
        "simulator_digest": _TEXT,
        "source_digest": _TEXT,
        "profile_digest": _TEXT,
        "recorded_ns": _INTEGER,
        "as_written": _FLAG,
        "problem_params": pa.list_(_TEXT),
        "unshipped_digest": _TEXT,  # only earlier releases wrote it
        "trace_digest": _TEXT,
        "reads_data": _FLAG,
        "check_digest": _TEXT,
        "launches": _TEXT,
        "is_candidate": _FLAG,
        "built_in_us": _REAL,
        "launch_us": _REAL,
    },
    metadata=_METADATA,
)

RUN_SCHEMA = pa.schema(
    {
        "run_id": _TEXT,
        "job": _TEXT,
        "started_at": _UTC_TIME,
        "finished_at": _UTC_TIME,
        "finished": _FLAG,
        "planned": _INTEGER,
        "farm_version": _TEXT,
        "versions": _TEXT,
        "job_path": _TEXT,
        "job_text": _TEXT,
        "notes": pa.list_(_TEXT),
        "left_out": pa.list_(_TEXT),
        "has_counts": _FLAG,
        "export_of": _TEXT,
        "changed_kernels": pa.list_(_TEXT),
        "untimed": pa.list_(_TEXT),
    },
    metadata=_METADATA,
)

TOTAL_SCHEMA = pa.schema(
    {
        "run_id": _TEXT,
        "job": _TEXT,
        "sweep": _TEXT,
        "device": _TEXT,
        "op": _TEXT,
        "dtype": _TEXT,
        "shape": pa.list_(_INTEGER),
        "params": _TEXT,
        "count": _INTEGER,
        "trial_id": _TEXT,
        "runtime_us": _REAL,
        "total_us": _REAL,
        "share": _REAL,
        "timing": _TEXT,
        "status": _TEXT,
        "bound": _TEXT,
        "no_winner": _TEXT,
        "problem_id": _TEXT,
        "sweep_index": _INTEGER,
        "position": _INTEGER,
        "board_error": _REAL,
        "board_low": _REAL,
        "board_high": _REAL,
        "board_us": _REAL,
        "saving_us": _REAL,
    },
    metadata=_METADATA,
)


class Planned(NamedTuple):
    """A problem that a sweep names."""

    sweep_index: int
    sweep: str
    launches: int  # stored as `count`, which in a tuple is a method
    problem_id: str
    device: str
    timing: str
    op: str
    dtype: str
    shape: Sequence[int]
    params: str  # the problem's alone
    board_us: float | None = None


_PLANNED = ("count" if name == "launches" else name for name in Planned._fields)
PLAN_SCHEMA = pa.schema(
    map(TOTAL_SCHEMA.field, (*_PLANNED, "position", "run_id")), metadata=_METADATA
)
MEMBER_SCHEMA = pa.schema(
    map(TOTAL_SCHEMA.field, ("sweep_index", "trial_id", "run_id")), metadata=_METADATA
)

SOURCE_SCHEMA = pa.schema(
    {
        "run_id": _TEXT,
        "source_digest": _TEXT,
        "part": _TEXT,
        "position": _INTEGER,
        "file": _TEXT,
        "module": _TEXT,
        "content_digest": _TEXT,
    },
    metadata=_METADATA,
)
CONTENT_SCHEMA = pa.schema({"content_digest": _TEXT, "content": pa.binary()}, metadata=_METADATA)

# The first of these name the trial and the code that was compiled, as they do in its result.
COMPILED_CODE = ("trial_id", "source_digest", "trace_digest")
COMPILATION_SCHEMA = pa.schema(
    {
        **dict.fromkeys(COMPILED_CODE, _TEXT),
        "compiled": _FLAG,
        "compiler": _TEXT,
        "reason": _TEXT,
        "run_id": _TEXT,
        "recorded_ns": _INTEGER,
    },
    metadata=_METADATA,
)

# The ranges of the tables that `farm dispatch` has made, as the report shows them.
DISPATCH_SCHEMA = pa.schema(
    {
        **dict.fromkeys(("run_id", "command", "title", "configuration"), _TEXT),
        **dict.fromkeys(("position", "low", "high"), _INTEGER),
        **dict.fromkeys(("within", "worst_slowdown", "worst_between"), _REAL),
        **dict.fromkeys(("warnings", "notes"), pa.list_(_TEXT)),
    },
    metadata=_METADATA,
)

SQL_TYPES = {
    pa.binary(): "BLOB",
    _TEXT: "VARCHAR",
    _INTEGER: "BIGINT",
    _REAL: "DOUBLE",
    _FLAG: "BOOLEAN",
    _UTC_TIME: "TIMESTAMP",
    pa.list_(_INTEGER): "BIGINT[]",
    pa.list_(_TEXT): "VARCHAR[]",
}
