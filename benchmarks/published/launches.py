"""Launches the Triton kernels as the published rows describe, with no tensors allocated."""

import re
from dataclasses import dataclass
from math import prod
from typing import Any, ClassVar

from farm import blocks
from farm.device_sim import Profile, Program
from farm.device_sim.program import Tensor
from farm.device_sim.scalars import ceil_div
from farm.frontends.triton.parsing import JitFunction, NumberArgument, PointerArgument, parse
from farm.ops.case import Case
from published import triton_kernels as kernels


@dataclass(frozen=True)
class TritonLaunch:
    """Stands in for an op in a Measurement, which is given the Program that it builds."""

    problem_params: ClassVar = {}

    name: str
    kernel: JitFunction
    shapes: dict[str, tuple[int, ...]]  # of the tensors
    others: dict[str, Any]  # the rest of the arguments

    def build(self, case: Case, profile: Profile) -> Program:
        constants = self.kernel.constexpr_names
        numbers = {name: x for name, x in self.others.items() if x and name not in constants}
        forms = self.others | dict.fromkeys(numbers, NumberArgument("int32"))
        forms |= {name: PointerArgument(at, case.dtype) for at, name in enumerate(self.shapes)}
        region = parse(self.kernel, forms, is_950=profile.is_950, checks_asserts=False).region
        launch = blocks.Launch(
            grid=(case.params["blocks"], 1, 1),
            parameters=numbers | dict.fromkeys(self.shapes, 0),
            memories=[Tensor(*named, case.dtype, "input") for named in self.shapes.items()],
            addresses=(),
        )
        plan = blocks.plan(region, profile, case.params["multibuffer"])
        return blocks.lower(plan, profile, launch)


def launch_of(op: str, case: Case, note: str = "") -> TritonLaunch:
    return TritonLaunch(f"triton {op}", *_arguments(op, case, note))


def _arguments(op: str, case: Case, note: str) -> tuple[JitFunction, dict, dict]:
    shape, tile = case.shape, case.tile
    share, same = ceil_div(shape[0], case.params["blocks"]), {"x": shape, "out": shape}
    if op == "copy":
        return kernels.copy, same, {"SHARE": shape[1], "TILE": tile[0]}
    if op == "add":
        return kernels.add, same | {"y": shape}, {"n": prod(shape), "TILE": tile[0]}
    if op in ("softmax", "layer_norm", "rms_norm"):
        sizes, row = {"n": shape[1], "TILE": tile[0]}, shape[1:]
        if op == "softmax":
            return kernels.softmax, same, sizes
        if op == "rms_norm":
            return kernels.norm, same | {"weight": row}, sizes | {"bias": None}
        return kernels.norm, same | {"weight": row, "bias": row}, sizes
    if op == "reduce_min" and "axis=all" in note:
        sizes = {"N": shape[0], "SHARE": share, "TILE": tile[0]}
        return kernels.least_of_all, {"x": shape, "out": (1,)}, sizes
    (m, n), (rows, columns) = shape, tile
    sizes = {"M": m, "N": n, "ROWS": rows, "COLUMNS": columns}
    if op == "div_broadcast":
        sizes = {"M": m, "N": n, "SHARE": share, "ROWS": rows}
        return kernels.divide_by_row, same | {"y": (n,)}, sizes
    if op == "sub_broadcast":
        return kernels.subtract_column, same | {"y": (m,)}, sizes | {"SHARE": share}
    sizes["FOLD"] = re.fullmatch(r"(?:sigmoid_)?reduce_(\w+)", op)[1]
    if "axis=0" in note:
        return kernels.reduce_columns, {"x": shape, "out": (n,)}, sizes
    shapes, sizes["SHARE"] = {"x": shape, "out": (m,)}, share
    if op.startswith("sigmoid"):
        return kernels.reduce_rows, shapes | {"bias": (n,)}, sizes
    return kernels.reduce_rows, shapes, sizes | {"bias": None}
