"""The built-in ops and their kernels."""

import hashlib
import inspect
from functools import cache
from pathlib import Path

from farm.ops.attention import ATTENTION
from farm.ops.base import Case, Op
from farm.ops.fill import FILL
from farm.ops.matmul import MATMUL
from farm.ops.norms import NORMS
from farm.ops.pointwise import POINTWISE
from farm.ops.qr import QR
from farm.ops.reductions import REDUCTIONS
from farm.ops.softmax import SOFTMAX
from farm.ops.transpose import TRANSPOSE

__all__ = ["OPS", "Case", "Op", "source_digest"]

OPS: dict[str, Op] = {
    op.name: op
    for op in (*POINTWISE, SOFTMAX, *REDUCTIONS, *NORMS, TRANSPOSE, FILL, MATMUL, ATTENTION, QR)
}


@cache
def source_digest(op: Op, kernel: str) -> str:
    """Changes with the source of the simulator, of the ops, or of this kernel."""
    if op.own_digest:
        return op.own_digest
    package = Path(__file__).parents[1]
    files = [file for name in ("device_sim", "ops") for file in (package / name).rglob("*.py")]
    digest = hashlib.sha256()
    for file in [*sorted(files), Path(inspect.getfile(op.kernels[kernel]))]:
        digest.update(file.read_bytes())
    return digest.hexdigest()[:16]
