"""One row of a profiler's file: its columns under either set of names, and its tensors."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import zip_longest
from math import prod
from typing import NamedTuple

from farm.base.errors import InputError
from farm.board.profiler.evidence import Evidence
from farm.board.times.cases import Inexpressible
from farm.board.times.sheet import Row, column_key
from farm.device_sim.dtypes import dtype_name
from farm.ops.case import Shape

# What op_summary calls a column, and what kernel_details.csv or a newer export does.
_OTHER_NAMES = {
    "Op Name": "Name",
    "OP Type": "Type",
    "Task Type": "Accelerator Core",
    "Task Duration(us)": "Duration(us)",
    "Block Dim": "Block Num",
    "Mix Block Dim": "Mix Block Num",
}
TENSOR_COLUMNS = tuple(
    f"{side} {part}" for side in ("Input", "Output") for part in ("Shapes", "Data Types", "Formats")
)
_IN_ROWS = ("", "ND", "NCHW", "NHWC", "NCL", "NCDHW", "NDHWC", "UNDEFINED", "NULL", "RESERVED")
_FRACTAL_ROWS = 16


def column(row: Row, name: str) -> str:
    """The name under which this file has one of op_summary's columns."""
    return name if column_key(name) in row.sheet.columns else _OTHER_NAMES.get(name, name)


def cell(row: Row, name: str) -> str:
    """The cell's text, or nothing if it is over the limit, as a long list of shapes can be."""
    return row.text(column(row, name), is_optional=True)


def number(row: Row, name: str) -> int:
    """The cell's whole number, or zero if it holds none."""
    with suppress(InputError):
        return row.whole_number(cell(row, name)) or 0
    return 0


class Tensor(NamedTuple):
    shape: Shape  # () for a scalar, or for an optional input that was left out
    dtype: str
    format: str = ""

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def is_nz(self) -> bool:
        return self.format == "FRACTAL_NZ"

    def in_rows(self) -> Shape:
        """The shape of a row-major operand. A tiled format such as NZ is refused."""
        if self.format not in _IN_ROWS:
            raise Inexpressible(f"format {self.format} is not modelled here")
        return self.shape

    def as_weights(self) -> Shape:
        """The shape of the tensor as matrices. NZ weights keep their padding to whole fractals."""
        if not self.is_nz:
            return self.in_rows()
        if len(self.shape) < 4 or self.shape[-2] != _FRACTAL_ROWS:  # it is the unpadded shape
            return self.shape
        *matrices, across, down, rows, block = self.shape
        return (*matrices, down * rows, across * block)


@dataclass(frozen=True)
class Launch:
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    evidence: Evidence
    is_users: bool

    @classmethod
    def of(cls, cells: Sequence[str], evidence: Evidence, is_users: bool) -> "Launch":
        """Reads the cells of TENSOR_COLUMNS."""
        launch = cls(_tensors(*cells[:3]), _tensors(*cells[3:]), evidence, is_users)
        if not launch.input(0).dtype or not any(tensor.shape for tensor in launch.inputs):
            raise Inexpressible("no input shapes were recorded, or its inputs are single numbers")
        if "0" in cells[0].strip('"').partition(";")[0].split(","):
            raise Inexpressible("its input is empty")
        return launch

    def input(self, place: int) -> Tensor:
        return self.inputs[place] if place < len(self.inputs) else Tensor((), "")

    @property
    def output(self) -> Tensor:
        return self.outputs[0]


def _tensors(shapes: str, dtypes: str, formats: str) -> list[Tensor]:
    # msprof puts a second pair of quotes around shapes.
    entries = (
        [cell.strip().upper() for cell in text.strip('"').split(";")]
        for text in (shapes, dtypes, formats)
    )
    return [
        Tensor(_shape(shape), _dtype(dtype), layout.removeprefix("FORMAT_").partition(":")[0])
        for shape, dtype, layout in zip_longest(*entries, fillvalue="")
    ]


def _shape(text: str) -> Shape:
    try:
        shape = tuple(map(int, text.split(","))) if text not in ("", "N/A") else ()
    except ValueError:
        raise Inexpressible("its shapes are not like 128,512;512,256") from None
    if any(size < 0 for size in shape):
        raise Inexpressible("a shape is dynamic")
    return () if 0 in shape else shape


def _dtype(text: str) -> str:
    """The farm's name for the dtype if it has one, and otherwise the file's word."""
    with suppress(InputError):
        return dtype_name(text)
    return text.lower().removeprefix("dt_")
