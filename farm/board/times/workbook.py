"""An Excel workbook's sheets, as the rows of text that a CSV file would have."""

import io
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import numpy as np
from python_calamine import CalamineError, SheetTypeEnum, SheetVisibleEnum, load_workbook

from farm.base.errors import InputError

Table = list[list[str]]


def visible_sheets(
    path: Path, content: bytes, max_bytes: int, max_rows: int, max_columns: int
) -> dict[str, Table]:
    """The sheets by name. Each starts at its first row, so a message can give a row's number."""
    tables = {}
    try:
        if sum(part.file_size for part in ZipFile(io.BytesIO(content)).infolist()) > max_bytes:
            raise InputError(
                f"{path}: larger than the limit of {max_bytes >> 20} MiB once unpacked; "
                "save it as CSV, or split it"
            )
        workbook = load_workbook(io.BytesIO(content))
        for about in workbook.sheets_metadata:
            if about.typ == SheetTypeEnum.WorkSheet and about.visible == SheetVisibleEnum.Visible:
                sheet = workbook.get_sheet_by_name(about.name, load_merged_cells=False)
                last_row, last_column = sheet.end or (0, 0)
                if last_row >= max_rows or last_column >= max_columns:
                    raise InputError(
                        f"{path}: sheet {about.name!r} reaches row {last_row + 1:,} and column "
                        f"{last_column + 1:,}; the limits are {max_rows:,} and {max_columns}"
                    )
                rows = sheet.to_python(skip_empty_area=False)
                tables[about.name] = [list(map(_text, row)) for row in rows]
    except (BadZipFile, CalamineError) as error:
        raise InputError(
            f"{path}: cannot read it as an Excel workbook ({error}); "
            "save it again with no password, or as CSV"
        ) from None
    return tables


def _text(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    # With three decimals, the point could be taken to separate thousands.
    return (
        str(int(value)) if value.is_integer() else np.format_float_positional(value, min_digits=4)
    )
