"""Which of our ops each of the vendor's kernels computes, and how to read its launch."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from farm.base.errors import InputError, unknown_word
from farm.board.profiler import products, vector_ops
from farm.board.profiler.attention import attention
from farm.board.profiler.launch import Launch
from farm.board.times.cases import Inexpressible, vendor_case
from farm.device_sim.dtypes import dtype_name
from farm.jobs.values import whole_number
from farm.ops import OPS
from farm.ops.base import Op
from farm.ops.case import Case

Reader = Callable[[Op, Launch], Case]

# Each op names one of these as its `profiler_reader`.
READERS: dict[str, Reader] = {
    "binary": vector_ops.binary,
    "flat": vector_ops.flat,
    "rows": vector_ops.along_rows,
    "norm": vector_ops.norm,
    "reduction": vector_ops.reduction,
    "transpose": vector_ops.transpose,
    "rope": vector_ops.rope,
    "matmul": products.matmul,
    "quantised": products.quantised,
    "grouped": products.grouped,
    "attention": attention,
}
_OP_OF_TYPE = {name.lower(): op for op in OPS.values() for name in op.vendor_types}

# What toolchains add to a kernel's name: its kinds of core, a tiling's number, or a hash.
_ADDED_SUFFIXES = r"(_(kernel|mix|aic|aiv|high_performance|high_precision|\d{1,15}|[0-9a-f]{16,}))*"


def op_of_type(op_type: str) -> Op | None:
    return _OP_OF_TYPE.get(re.sub(r"v\d+$", "", op_type.lower()))


def case_of(op: Op, launch: Launch) -> Case:
    if not op.profiler_reader:
        raise Inexpressible(
            f"the shape of a {op.name} cannot be read from a profiler file; give it in --op"
        )
    return READERS[op.profiler_reader](op, launch)


@dataclass(frozen=True, eq=False)
class OwnKernel:
    """What `--op` says of a user's kernel."""

    name: str
    op: Op
    case: Case | None  # for a file that records no shapes

    def is_named(self, *names: str) -> bool:
        pattern = re.escape(self.name) + _ADDED_SUFFIXES
        return any(re.fullmatch(pattern, name, re.IGNORECASE) for name in names)


def own_kernels(given: str | Iterable[str] | Mapping[str, str] | None) -> list[OwnKernel]:
    """Reads texts such as `my_gemm=matmul` or `my_gemm=matmul:512x1024x512:float16`."""
    if isinstance(given, Mapping):
        given = [f"{name}={op}" for name, op in given.items()]
    kernels = []
    for text in [given] if isinstance(given, str) else given or ():
        try:
            kernels.append(_own_kernel(text))
        except (InputError, Inexpressible) as error:
            raise InputError(f"--op {text}: {error}") from None
    return sorted(kernels, key=lambda kernel: -len(kernel.name))  # the closest match comes first


def _own_kernel(text: str) -> OwnKernel:
    name, _, meaning = (part.strip() for part in text.rpartition("="))
    op, *problem = (part.strip() for part in meaning.lower().split(":"))
    if not name or len(problem) not in (0, 2):
        raise InputError("write NAME=OP, or with a shape and a dtype NAME=OP:512x1024x512:float16")
    if op not in OPS:
        raise InputError(unknown_word("op", op, OPS))
    if OPS[op].is_communication:
        raise InputError(f"{op} is communication, and only kernels are replayed")
    if not problem:
        return OwnKernel(name, OPS[op], None)
    shape = [whole_number(size) for size in re.split("[x×,]", problem[0])]
    return OwnKernel(name, OPS[op], vendor_case(OPS[op], shape, dtype_name(problem[1])))
