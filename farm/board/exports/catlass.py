"""The format `catlass`: C++ to paste into a CATLASS matmul."""

import json
from functools import partial

from farm.board.exports.format import Format, Shortlist, is_built_in, params_in
from farm.board.exports.settings import Settings, settings_text
from farm.kernels.targets import CATLASS
from farm.kernels.targets.catlass import SWIZZLE_DIRECTIONS
from farm.ops import OPS
from farm.runs.naming import Row
from farm.runs.stored_rows import choices


class CatlassSettings(Format):
    title, target = "CATLASS", CATLASS

    def why_left_out(self, row: Row) -> str | None:
        if not is_built_in(row) or not OPS[row["op"]].is_product:
            return "CATLASS settings are for the built-in simulated matmul and its variants"
        return self.why_no_settings(row)

    def setting(self, row: Row) -> str:
        return f"{super().setting(row)} {row['loop_order']} {params_in(row).get('swizzle', 1)}"

    def text(self, shortlist: Shortlist) -> str:
        return settings_text(shortlist, self.title, "// ", partial(_settings, shortlist))


def swizzle_text(width: int, loop_order: str, splits_k: bool = False) -> str:
    scheduler = "SplitkGemmIdentityBlockSwizzle" if splits_k else "GemmIdentityBlockSwizzle"
    return f"Gemm::Block::{scheduler}<{width}, {SWIZZLE_DIRECTIONS[loop_order]}>"


def _settings(shortlist: Shortlist, row: Row) -> Settings:
    (m, _), (k0, k1), (n, _) = json.loads(row["tile"])
    params, unset = json.loads(row["params"]), choices(row)
    is_950 = shortlist.chip_of(row["device"]).is_950
    shape = "Shape<Int<{}>, Int<{}>, Int<{}>>" if is_950 else "GemmShape<{}, {}, {}>"
    code = [
        f"using L1TileShape = {shape.format(m, n, k1)};",
        f"using L0TileShape = {shape.format(m, n, k0)};",
    ]
    if splits_k := bool(unset.pop("split_k", None)):
        code.insert(0, "// Use the kernel SplitkMatmul (example 09), which chooses the parts of k.")
    if row["loop_order"] in SWIZZLE_DIRECTIONS:
        unset.pop("swizzle", None)
        scheduler = swizzle_text(params["swizzle"], row["loop_order"], splits_k)
        code.append(f"using BlockScheduler = {scheduler};")
    else:
        unset["loop_order"] = f"loop_order={row['loop_order']}"
    if params["buffers"] == CATLASS.slots:
        del unset["buffers"]
    if params["dispatch"] != "static":
        unset["dispatch"] = f"dispatch={params['dispatch']}"
    return code, [*unset.values()]
