"""Warnings of what boards have been seen to refuse or get wrong, and the farm does not model.

They were reported with a related language on a 910B, and Pro's own compiler may differ.
"""

from collections.abc import Sequence

from farm.device_sim import View, isa
from farm.device_sim.dtypes import ELEMENT_TYPES
from farm.frontends.pro.tiles import Tile
from farm.frontends.pro.trace import Core, current


def of_slice(operand: Tile) -> None:
    if lead := operand.address % isa.BLOCK_BYTES:
        current().trace.warn(
            f"this slice of {operand.storage.name} starts {lead} B into a 32 B block; "
            "a board's vector unit raises an exception for that"
        )


def of_column_major(out: Tile) -> None:
    if not (trace := current().trace).call.profile.is_950:
        trace.warn(
            f"on a 910B, an elementwise op on {out}, which is column-major, may not compile: "
            "use a row-major tile at the same address"
        )


def of_reduction(core: Core, function: str, src: Tile, tmp: Tile, dim: int) -> None:
    if function == "sum" and src.storage.dtype == "float16":
        core.trace.warn(
            "a 910B adds float16 in float16, so its sums are less exact than the farm's: "
            "cast to DT_FP32 first"
        )
    rows, columns = src.valid_shape
    folds = (
        columns * ELEMENT_TYPES[src.storage.dtype].size_bytes > core.trace.call.profile.repeat_bytes
    )
    if dim == 0 and folds and 2 * tmp.shape[0] * tmp.shape[1] < rows * columns:
        core.trace.warn(
            f"a 910B folds {src} in its scratch, and {tmp} is under half that size, "
            "so a board gives wrong values"
        )


def of_vector_order(core: Core, to: View, sources: Sequence[View | float]) -> None:
    """A 910B's vector pipe starts an instruction before the last has finished."""
    if any(isinstance(source, View) and source.tensor in core.unfenced for source in sources):
        core.trace.warn(
            "on a 910B, this may read its operand before the last vector op has written it: "
            "put pl.system.bar_v() between them"
        )
    if not (core.trace.auto_mutex and to.lock):
        core.unfenced.add(to.tensor)
