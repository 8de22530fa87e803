"""A profiler's rows as measurements: the launches of one problem become one, at their median."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from math import inf, prod
from statistics import median
from typing import NamedTuple

from farm.base.errors import InputError, unknown_word
from farm.board.measurement import Measurement, Skipped
from farm.board.profiler.attention import does_more
from farm.board.profiler.evidence import Evidence
from farm.board.profiler.launch import TENSOR_COLUMNS, Launch, cell, column, number
from farm.board.profiler.op_types import OwnKernel, case_of, op_of_type
from farm.board.times.cases import PIPE_TIME_COLUMNS, Inexpressible, pipe_times
from farm.board.times.sheet import Row, Sheet, column_key
from farm.device_sim import Profile
from farm.device_sim.scalars import ceil_div
from farm.kernels import ai_cpu_kernels_of, tiled_of
from farm.ops.base import Op
from farm.ops.case import Case

OP_SUMMARY = ("OP Type", "Task Duration(us)")  # OpBasicInfo.csv has these too
KERNEL_DETAILS = ("Name", "Type", "Duration(us)")
_COMMUNICATION = ("HCCL", "COMMUNICATION")
_COMMUNICATING_NAME = re.compile(
    "hcom_|hccl|(allreduce|allgather|reducescatter|alltoall|broadcast)v?aicpu", re.IGNORECASE
)
# These run on the compute cores, but their time includes the wait for other cards.
_COMMUNICATING_TYPE = re.compile(
    "(^|_|(?=[A-Z]))"  # the start of a word, in snake case or camel case
    "(?i:moe_?(distribute_?)?(dispatch|combine)|dispatch[a-z_]*combine|notify_?dispatch"
    "|distribute_?barrier|all_?(reduce|gather|to_?all)|reduce_?scatter)"
)
# Equal tensors can hide different work from these readers, so they look at each launch's times.
_READERS_OF_TIMES = ("attention", "grouped")
_TOTALS = ("total", "sum")  # in a spreadsheet, such a row adds up the others
_MOST_PIPE_SAMPLES = 25  # launches of a problem from which its pipes' times are taken


class _Kind(NamedTuple):
    """What equal launches share, so that they are read only once."""

    op_type: str
    own: OwnKernel | None
    core: str
    is_hf32: bool
    blocks: int  # only of a user's kernel
    tensors: tuple[str, ...]
    times: tuple[float, float, int]  # of `Evidence`, rounded so that like launches share them

    def launch(self, profile: Profile) -> Launch:
        return Launch.of(self.tensors, Evidence(profile, *self.times), bool(self.own))


def read(
    sheet: Sheet, profile: Profile, own: Sequence[OwnKernel]
) -> Iterator[Measurement | Skipped]:
    """Communication is no part of the compute time, so its rows are skipped with no time."""
    kinds: dict[_Kind, list[tuple[Row, float]]] = defaultdict(list)
    names, unused = dict[str, None](), {kernel.name for kernel in own}
    for row in sheet.rows():
        op_type, name, core = (cell(row, column) for column in ("OP Type", "Op Name", "Task Type"))
        if not op_type and any(text.strip().lower() in _TOTALS for text in row.cells):
            continue
        names[name if _is_basic_info(sheet) else op_type or name] = None
        mine = next((kernel for kernel in own if kernel.is_named(op_type, name)), None)
        unused -= {mine and mine.name}
        is_fused = not mine and _COMMUNICATING_TYPE.search(op_type or name)
        if is_fused or core.upper() in _COMMUNICATION or _COMMUNICATING_NAME.match(name):
            yield Skipped(row.place, "communication, which is not compute time")
        elif time_us := row.microseconds(column(row, "Task Duration(us)")):
            is_hf32, blocks = cell(row, "HF32 Eligible").upper() == "YES", number(row, "Block Dim")
            tensors = tuple(cell(row, column) for column in TENSOR_COLUMNS)
            times = (inf, 0.0, 0)
            op = mine.op if mine else op_of_type(op_type)
            if op and op.profiler_reader in _READERS_OF_TIMES:
                cube_us = row.microseconds(PIPE_TIME_COLUMNS["aic_mac"]) or 0
                times = (float(f"{time_us:.2g}"), float(f"{cube_us:.2g}"), blocks)
            kind = _Kind(
                op_type, mine, core.upper(), is_hf32, blocks if mine else 0, tensors, times
            )
            kinds[kind].append((row, time_us))
        else:  # profilers write 0 for a launch that failed
            yield Skipped(row.place, "no time was measured")
    if unused and any(names):
        raise InputError(f"--op: in {sheet.path}, {unknown_word('kernel', min(unused), names)}")
    if kinds and not any(kind.tensors[0] or (kind.own and kind.own.case) for kind in kinds):
        raise InputError(_without_shapes(sheet, next(iter(names))))
    for own_kernel in own:
        if (
            own_kernel.case
            and len({kind.tensors[0] for kind in kinds if kind.own is own_kernel}) > 1
        ):
            raise InputError(
                f"--op: in {sheet.path}, {own_kernel.name} has launches of several shapes, "
                f"so give only its op, as in --op {own_kernel.name}={own_kernel.op.name}"
            )
    yield from _by_problem(kinds, profile)


def _is_basic_info(sheet: Sheet) -> bool:
    """Whether the file is OpBasicInfo.csv, whose types are only `cube`, `vector` and `mix`."""
    return column_key("Rated Freq") in sheet.columns


def _without_shapes(sheet: Sheet, name: str) -> str:
    if _is_basic_info(sheet):
        return (
            f"{sheet.path}: OpBasicInfo.csv records no shapes, so give its kernel's op, shape and "
            f"dtype, as in --op {name}=matmul:512x1024x512:float16"
        )
    return (
        f"{sheet.path}: it has no shapes, as it was collected at level 0. Collect it at level 1: "
        "with `msprof --task-time=l1`, or with ProfilerLevel.Level1 in torch_npu's profiler"
    )


def _by_problem(
    kinds: dict[_Kind, list[tuple[Row, float]]], profile: Profile
) -> Iterator[Measurement | Skipped]:
    problems: dict[Hashable, tuple[Measurement, list[tuple[Row, float]]]] = {}
    for kind, launches in kinds.items():
        first = launches[0][0]
        try:
            op, case = _problem(kind, profile)
        except Inexpressible as reason:
            yield Skipped(
                first.place, str(reason), len(launches), sum(time for _, time in launches)
            )
            continue
        untimed = Measurement(
            place=first.place,
            series=op.name,
            source=first.sheet.path.name,
            profile=profile,
            op=op,
            case=case,
            time_us=0,
            name=kind.own.name if kind.own else kind.op_type,
            does_more=op.name == "attention"
            and not kind.own
            and does_more(kind.launch(profile), case),
        )
        key = (op, kind.own and kind.own.name, repr(case), untimed.does_more)
        problems.setdefault(key, (untimed, []))[1].extend(launches)
    for untimed, launches in problems.values():
        times_us = [time for _, time in launches]
        pipes = [
            pipe_times(row) for row, _ in launches[:: ceil_div(len(launches), _MOST_PIPE_SAMPLES)]
        ]
        yield replace(
            untimed,
            time_us=median(times_us),
            launches=len(launches),
            total_us=sum(times_us),
            pipe_us={
                pipe: median(times[pipe] for times in pipes if pipe in times)
                for pipe in sorted({pipe for times in pipes for pipe in times})
            },
        )


def _problem(kind: _Kind, profile: Profile) -> tuple[Op, Case]:
    if not (op := kind.own.op if kind.own else op_of_type(kind.op_type)):
        raise Inexpressible(f"no op stands for {kind.op_type or 'an empty OP Type'}")
    if kind.core == "AI_CPU" or ai_cpu_kernels_of(op):
        raise Inexpressible("ran on the AI CPU")
    case = (kind.own and kind.own.case) or case_of(op, kind.launch(profile))
    if kind.is_hf32 and case.dtype == "float32" and op.is_product:
        raise Inexpressible("HF32 arithmetic is not modelled")
    if tiled_of(op).core_kind == "vector" and kind.blocks > profile.vector_cores:
        return op, _in_blocks(op, case, kind.blocks, profile)
    return op, case


def _in_blocks(op: Op, case: Case, blocks: int, profile: Profile) -> Case:
    """More blocks than cores, as in Triton: each block is taken to be one tile of neighbours."""
    elements, tile = ceil_div(prod(case.shape), blocks), list[int]()
    for size in reversed(case.shape):
        tile.insert(0, min(size, elements))
        elements = max(1, elements // size)
    launched = replace(case, params={**case.params, "dispatch": "blocks"}, tile=tuple(tile))
    return replace(launched, tile=tiled_of(op).nearest_legal_tile(launched, profile) or ())
