"""An export for a toolchain holds only what that toolchain can build."""

import re
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import farm

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("warm_starts")]

GRID = """verify: none
sweeps:
  op: matmul
  shapes: [[512, 1024, 768]]
  dtypes: fp16
  tiles: {m0: [128, 256], k0: [64, 128], k1: 256, n0: 128}
  loop_orders: nmk
  params: {swizzle: 3, b_trans: true}
"""


def larger_is_faster(trial):
    return 1e6 / trial.case.tile[0][0] / trial.case.tile[1][0] + trial.case.tile[0][0]


def test_the_top_is_chosen_among_what_catlass_can_build(stored):
    stored(GRID, larger_is_faster)  # the fastest, 256 by 128, overflows two slots of L0A
    assert "[[256,256],[128,256],[128,128]]" in farm.export().trials["tile"].to_pylist()
    found = farm.export().for_format("catlass")
    assert sorted(re.findall(r"L0TileShape = GemmShape<(.*)>", found.catlass())) == [
        "128, 128, 128",
        "128, 128, 64",
        "256, 128, 64",
    ]
    assert "cannot build 1 of 4" in found.notes[0] and "`target: catlass`" in found.notes[0]
    assert "cannot build 1 of 4" in found.catlass()


def test_an_export_with_nothing_to_build_names_the_target(stored):
    stored(
        "sweeps: {op: matmul, shapes: [[64, 64, 64]], tiles: [[[8, 8], [16, 16], [16, 32]]]}",
        lambda _: 1,
    )
    with pytest.raises(farm.InputError, match=r"equal along m and n.*target: catlass"):
        farm.export().catlass()


def test_pyptos_settings_are_the_calls_that_the_source_makes(stored):
    sweeps = """
  - {op: fill, shapes: [64, 60]}
  - {op: softmax, shapes: [50, 64], tiles: [[50, 8]], params: {layout: ji}}
  - {op: rms_norm, shapes: [3, 4, 64], tiles: [[2, 4, 64]]}"""
    stored(f"verify: none\nsweeps: {sweeps}", lambda trial: 1.0)
    text = farm.export(top=1).pypto()
    assert "pypto.set_vec_tile_shapes(1, 64)  # fill.py:" in text
    assert "pypto.set_vec_tile_shapes(8, 56)\n" in text  # as stored, in whole blocks
    assert "pypto.set_vec_tile_shapes(8, 64)\n" in text  # on a matrix of rows


def test_split_k_is_a_switch_in_each_toolchain_that_has_it(stored):
    job = """devices: ascend950
verify: none
sweeps:
  {op: matmul, shapes: [[32, 8192, 64]], dtypes: fp16, params: {split_k: [1, 8, 16]},
   tiles: [[[32, 32], [64, 256], [64, 64]]]}"""
    stored(job, lambda trial: 10 / trial.case.params["split_k"])
    found = farm.export()
    assert "set_cube_tile_shapes([32, 32], [64, 256], [64, 64])\n" in found.pypto()
    assert "enable_split_k" not in found.pypto()  # it has none for a float16 result
    split, whole = re.findall(r"BlockScheduler = Gemm::Block::(.*);", catlass := found.catlass())
    assert (split, whole) == (
        "SplitkGemmIdentityBlockSwizzle<1, 0>",
        "GemmIdentityBlockSwizzle<1, 0>",
    )
    assert "SplitkMatmul" in catlass and "Shape<Int<32>, Int<64>, Int<256>>" in catlass
    assert not re.search(r"split_k|\d parts", catlass)
    assert len(found.for_format("mstuner").trials) == 1


def test_trials_that_a_toolchain_cannot_tell_apart_count_once(stored):
    job = GRID.replace("swizzle: 3", "swizzle: [1, 3], cores: [4, 8]")
    stored(job, lambda trial: larger_is_faster(trial) / trial.case.params["cores"])
    found = farm.export(top=20)
    assert [len(found.for_format(name).trials) for name in ("pypto", "catlass")] == [4, 6]
    assert "cores" not in found.pypto() + found.catlass()


def test_a_product_that_no_tile_would_help_is_not_sent_to_a_target(stored):
    job = """verify: none
sweeps:
  {op: quant_matmul, shapes: [[32, 64, 64]], params: {scheme: [w8a8, w8a16], b_format: nz},
   tiles: [[[32, 32], [64, 64], [64, 64]]]}"""
    stored(job, lambda _: 1)
    for name in ("pypto", "catlass"):
        found = farm.export().for_format(name)
        assert len(found.trials) == 1 and "`target" not in " ".join(found.notes)


def tuned_rows(path, monkeypatch, built_for):
    """Stands in for msTuner: it loads a search space, and gives the CSV rows of its kernels."""
    hooks, operations = {}, []

    def operation(
        *,
        kernel_type,
        l1_tile_shape,
        l0_tile_shape,
        a_type,
        b_type,
        c_type,
        block_swizzle,
        arch="A2",
    ):
        assert arch == built_for
        width, direction = re.fullmatch(
            r"Gemm::Block::GemmIdentityBlockSwizzle<(\d+), ([01])>", block_swizzle
        ).groups()
        types = (a_type, b_type, c_type)
        parts = ["x".join(map(str, sizes)) for sizes in (*types, l1_tile_shape, l0_tile_shape)]
        operands = ",".join(
            f"{dtype}:{layout.removesuffix('Major').lower()}" for dtype, layout in types
        )
        return f"catlass_gemm_{kernel_type}_{'_'.join(parts)}_swizzle{width}x{direction}", operands

    def names(*words):
        return SimpleNamespace(**{word: word for word in words})

    def register_high_priority(name, architectures=("A2",)):
        return lambda hook: hooks.update({(name, arch): hook for arch in architectures})

    registry = SimpleNamespace(register_high_priority=register_high_priority)
    library = SimpleNamespace(
        GemmTypeDescription=lambda dtype, layout: (dtype, layout),
        ArchTag=names("A2", "ASCEND_950"),
        DataType=names("fp16", "bf16", "fp32", "int8", "int32"),
        LayoutType=names("RowMajor", "ColumnMajor", "zN"),
    )
    monkeypatch.setitem(sys.modules, "library", library)
    monkeypatch.setitem(sys.modules, "manifest", SimpleNamespace(OperationRegistry=registry))
    monkeypatch.setitem(sys.modules, "gemm_operation", SimpleNamespace(GemmOperation=operation))
    runpy.run_path(path)
    [kernel] = re.findall(r"-DCATLASS_LIBRARY_KERNELS=(\w+)", Path(path).read_text())
    hooks[kernel, built_for](operations)
    [shape] = re.findall(r"mstuner_catlass --m=(\d+) --n=(\d+) --k=(\d+)", Path(path).read_text())
    return [
        f"{number},{100 - number},0,Gemm,{description},{','.join(shape)},{operands}"
        for number, (description, operands) in enumerate(operations)
    ]


@pytest.mark.parametrize("device", ["ascend910b3", "ascend950"])
def test_mstuner_gets_exactly_the_shortlist_and_its_times_come_back(stored, monkeypatch, device):
    stored(f"devices: {device}\n{GRID}", larger_is_faster)
    found = farm.export().for_format("mstuner")
    Path("space.py").write_text(found.mstuner())
    header = "case_id,task_duration(us),device_id,operation,description,m,n,k,A,B,C"
    tuned = tuned_rows("space.py", monkeypatch, "ASCEND_950" if "950" in device else "A2")
    Path("tuned.csv").write_text("\n".join([header, *tuned]))
    rows = farm.validate("tuned.csv").rows
    assert [
        str(row["tile"]).translate(str.maketrans("()", "[]", " ")) for row in rows
    ] == found.trials["tile"].to_pylist()
    for row in rows:
        assert (row["device"], row["shape"], row["loop_order"]) == (device, (512, 1024, 768), "nmk")
        assert {"swizzle": 3, "b_trans": True, "target": "catlass"}.items() <= row["params"].items()
    by_board = farm.export(times="tuned.csv").trials
    assert by_board["trial_id"].to_pylist() == found.trials["trial_id"].to_pylist()[::-1]
    assert by_board["runtime_us"].to_pylist() == [98, 99, 100]
    assert len(farm.export(times="tuned.csv", top=1).trials) == 1


def test_a_file_for_a_board_is_for_one_device(stored):
    stored(f"devices: [ascend910b3, ascend910b4]\n{GRID}", larger_is_faster)
    with pytest.raises(farm.InputError, match="one board; add --device ascend910b3"):
        farm.export().mstuner()
    assert "ascend910b4" in farm.export(device="ascend910b4").mstuner()
