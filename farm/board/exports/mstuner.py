"""The format `mstuner`: the search space of msTuner, CATLASS's tuner."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from farm.base.text import wrapped
from farm.board.exports.catlass import CatlassSettings, swizzle_text
from farm.board.exports.format import Shortlist, is_built_in
from farm.device_sim import Profile
from farm.kernels import tiled_of
from farm.ops import OPS
from farm.ops.case import Case
from farm.ops.products.matmul_product import Product
from farm.runs.naming import Row, short_id
from farm.runs.stored_trials import built_in_case

_WIDTH = 100
_ADVISED_KERNELS = 5000
_DTYPES = {
    "float16": "fp16",
    "bfloat16": "bf16",
    "float32": "fp32",
    "int8": "int8",
    "int32": "int32",
}


class SearchSpace(CatlassSettings):
    title = "msTuner"
    pinned: Mapping[str, Any] = {"split_k": 1}

    def why_left_out(self, row: Row) -> str | None:
        if not is_built_in(row) or row["op"] != "matmul":
            return "msTuner is given only the built-in simulated matmul"
        case = built_in_case(row)
        product = Product.of(case)
        if product.batches or product.has_bias or (product.is_nz and product.b_trans):
            return "msTuner's basic matmul has no batches, no bias and no transposed NZ weights"
        if case.params["split_k"] > 1:
            return "msTuner has no SplitkMatmul"
        if unsettable := self.target.unsettable(tiled_of(OPS["matmul"]), case):
            return f"CATLASS cannot set their {unsettable[0].partition('=')[0]}"
        return None

    def text(self, shortlist: Shortlist) -> str:
        chip = shortlist.only_chip("msTuner's search space")
        return _search_space(shortlist.rows, chip, shortlist.run_id, shortlist.notes)


def _search_space(rows: Sequence[Row], chip: Profile, run_id: str, notes: Iterable[str]) -> str:
    kernel = "43_ascend950_basic_matmul" if chip.is_950 else "00_basic_matmul"
    # Unless it names another architecture, a hook is for the 910B, and a 950's build ignores it.
    hook = f'"{kernel}"' + ", [library.ArchTag.ASCEND_950]" * chip.is_950
    architecture = ["arch=library.ArchTag.ASCEND_950"] * chip.is_950
    operations: dict[tuple[str, ...], list[str]] = {}  # problems may share one, which is built once
    for row in rows:
        operations.setdefault(tuple(_keywords(built_in_case(row))), []).append(row["trial_id"])
    about = [
        f"msTuner's search space for the best trials of run {run_id}, on {chip.name}. No board "
        "has yet run a file like this. In CATLASS's checkout, save it as "
        "tools/library/scripts/search_space_config.py, and then:",
        *[f"Note: under {_ADVISED_KERNELS:,} kernels are advised."]
        * (len(operations) >= _ADVISED_KERNELS),
    ]
    commands = [
        f"bash scripts/build.sh -DCATLASS_ARCH={chip.architecture} "
        f"-DCATLASS_LIBRARY_KERNELS={kernel} mstuner_catlass",
        "export LD_LIBRARY_PATH=$PWD/output/lib64:$LD_LIBRARY_PATH",
        *(
            f"output/bin/mstuner_catlass --m={m} --n={n} --k={k} --device=0 "
            f"--output=times_{m}x{k}x{n}.csv"
            for m, k, n in dict.fromkeys(tuple(row["shape"]) for row in rows)
        ),
    ]
    after = [f"Take each CSV back to `farm validate FILE --device {chip.name}`."]
    after += [f"Note: {note}" for note in notes]
    lines = [
        *(line for text in about for line in wrapped(text, _WIDTH, "# ")),
        *(f"#   {command}" for command in commands),
        *(line for text in after for line in wrapped(text, _WIDTH, "# ")),
        *("", "import gemm_operation", "import library", "from manifest import OperationRegistry"),
        *("", "", f"@OperationRegistry.register_high_priority({hook})"),
        "def register_shortlist(manifest):",
    ]
    for keywords, trial_ids in operations.items():
        lines += wrapped(f"Trial {', '.join(map(short_id, trial_ids))}", _WIDTH, "    # ")
        lines += [
            "    manifest.append(gemm_operation.GemmOperation(",
            f'        kernel_type="{kernel}",',
        ]
        lines += [*(f"        {keyword}," for keyword in (*keywords, *architecture)), "    ))"]
    return "\n".join(lines) + "\n"


def _keywords(case: Case) -> Iterator[str]:
    """The keywords of one GemmOperation. CATLASS orders a tile M, N, K, where ours is m, k, n."""
    ((m, _), (k0, k1), (n, _)), params = case.tile, case.params
    yield f"l1_tile_shape={[m, n, k1]}"
    yield f"l0_tile_shape={[m, n, k0]}"
    layouts = {name: "ColumnMajor" if params[f"{name}_trans"] else "RowMajor" for name in "ab"}
    layouts |= {"b": "zN"} if params["b_format"] == "nz" else {}
    dtypes = {"a": case.dtype, "b": case.dtype, "c": OPS["matmul"].outputs(case)[0].dtype}
    for name, dtype in dtypes.items():
        layout = f"library.LayoutType.{layouts.get(name, 'RowMajor')}"
        element = f"library.DataType.{_DTYPES[dtype]}"
        yield f"{name}_type=library.GemmTypeDescription({element}, {layout})"
    yield f'block_swizzle="{swizzle_text(params["swizzle"], case.loop_order)}"'
