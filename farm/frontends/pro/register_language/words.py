"""The enumerations of the register language."""

from typing import Any

from farm.frontends.pro.vocabulary import Word


def _words(name: str, *members: str) -> Any:
    return Word(name, {member: member for member in members})  # type: ignore[call-arg]


def _by_width(*names: str) -> list[str]:
    return [name + width for name in names for width in ("", "_B8", "_B16", "_B32")]


_LOWEST = (1, 2, 3, 4, 8, 16, 32, 64, 128)
MaskPattern = _words(
    "MaskPattern", "ALL", "ALLF", "H", "Q", "M3", "M4", *(f"VL{n}" for n in _LOWEST)
)
LoadDist = _words("LoadDist", *_by_width("NORM", "BRC", "DS", "US", "DINTLV"))
StoreDist = _words("StoreDist", *_by_width("NORM", "FIRST_ELEMENT"))
DataCopyMode = _words("DataCopyMode", "NORM", "DATA_BLOCK_COPY")
CastLayout = _words("CastLayout", "ZERO", "ONE", "TWO", "THREE")
MergeMode = _words("MergeMode", "ZEROING", "MERGING")
MemBarMode = _words("MemBarMode", "VST_VLD", "VLD_VST", "VST_VST", "VV_ALL")
SaturateMode = _words("SaturateMode", "OFF", "ON")

BY_NAME = {
    kind.__name__: kind
    for kind in (
        *(MaskPattern, LoadDist, StoreDist, DataCopyMode),
        *(CastLayout, MergeMode, MemBarMode, SaturateMode),
    )
}
