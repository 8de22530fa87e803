"""The vendor's own compilers, on kernels as users write them."""

import json
from pathlib import Path

import pytest

import farm
from farm.board.compilers.asking import Judges
from farm.board.compilers.requests import request_for
from farm.device_sim import load_profile
from farm.frontends.triton.parsing import JitFunction, PointerArgument
from farm.frontends.triton.portable import portable_launch
from farm.frontends.triton.public import language as tl

pytestmark = pytest.mark.slow

HELPERS = """
import triton
import triton.language as tl

ONE: tl.constexpr = 1.0
KEEP = tl.constexpr(tl.PropagateNan.ALL)

@triton.jit
def same(x):
    return x

@triton.jit
def scaled(x, factor=1.0, then: tl.constexpr = same):
    x = tl.maximum(x, x, propagate_nan=KEEP) + 0.0 * tl.extra.cann.libdevice.tanh(x)
    return then(x * factor * ONE)
"""
TRITON = """
import enum, math, torch, torch_npu, triton
import triton.language as tl
import triton.language.extra.cann.extension as al
from triton.language.math import exp as natural
import helpers

WIDE = tl.constexpr(tl.float32)
PLAIN = -1e30
x = torch.zeros(1)

@triton.autotune([triton.Config({"BLOCK": 1024})], key=["n"])
@triton.jit
def kernel(a: torch.Tensor, b, out, no, n, BLOCK: tl.constexpr, HOW: tl.constexpr, K: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(a + at, mask=at < n).to(WIDE) + tl.load(b + at, mask=at < n)
    x = al.extract_slice(helpers.scaled(x), (0,), (BLOCK,), (1,)) * natural(x * 0.0)
    if HOW == "global":
        x = tl.maximum(x, PLAIN)
    tl.store(out + at, x, mask=at < n)

def add(a, b, how="well"):
    assert a.device.type == "npu"
    out = torch.empty_like(a)
    how = enum.Enum("How", ["ODD"]).ODD if how == "enum" else how
    grid = lambda meta: (math.ceil(a.numel() / meta["BLOCK"]),)
    unread = enum.IntEnum("Mode", ["ONE"]).ONE if how == "well" else a.dtype
    kernel[grid](a, b, out, None, a.numel(), HOW=how, K=unread)
    return out
"""
PYPTO = """
import pypto, torch, torch_npu

@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.NPU})
def kernel(a: pypto.Tensor(), b: pypto.Tensor(), out: pypto.Tensor(), newer=False):
    pypto.set_vec_tile_shapes(8, 512)
    if newer:
        out[:] = a + b + pypto.erf(a) * 0.0
    else:
        out[:] = a + b

def add(a, b, newer=False):
    torch.npu.set_device(0)
    assert a.device.type == "npu" and torch.npu.get_device_properties(0).cube_core_num > 8
    out = torch.empty(a.shape, device="npu:0") if newer else torch.empty(a.shape, device=a.device)
    try:
        kernel(a, b.npu(), out, newer)
    except Exception:
        pass
    pypto.runtime._device_synchronize()
    return out
"""


def compiled(text, *sweeps, device="ascend910b3"):
    Path("k.py").write_text(text)
    Path("helpers.py").write_text(HELPERS)
    common = {"op": "add", "shapes": [[64, 1024]], "dtypes": "fp32"}
    job = {"devices": [device], "sweeps": [common | sweep for sweep in sweeps]}
    Path("job.yaml").write_text(json.dumps(job))
    assert farm.submit("job.yaml", local=True).ok
    return farm.compile(workers=1)  # each worker would load the compiler


@pytest.mark.parametrize("device", ["ascend910b3", "ascend950"])
def test_triton_gets_all_that_a_kernel_refers_to(device, real_compiler, workspace, warm_starts):
    real_compiler("triton")
    sweep = {"kernel": "k.py:add", "params": {"how": ["well", "global"]}}
    found = compiled(TRITON, sweep, device=device)
    verdicts = {json.loads(row["params"])["how"]: row for row in found.trials.to_pylist()}
    assert verdicts["well"]["compiled"]
    assert verdicts["well"]["compiler"] == "triton-ascend 3.2.0, ascendnpu-ir 1.2.0"
    assert verdicts["global"]["reason"].startswith("k.py:19: ")
    assert "PLAIN" in verdicts["global"]["reason"]
    for lacking in ("extension", "libdevice"):
        assert any(f"lacks triton.language.extra.cann.{lacking}" in note for note in found.notes)


def test_triton_follows_a_variable_that_the_file_sets(real_compiler, workspace, warm_starts):
    real_compiler("triton")
    text = f"import os\nos.environ['TRITON_ALLOW_NON_CONSTEXPR_GLOBALS'] = '1'\n{TRITON}"
    assert compiled(text, {"kernel": "k.py:add", "params": {"how": "global"}}).ok


def test_a_value_that_cannot_travel_is_no_refusal(real_compiler, workspace, warm_starts):
    real_compiler("triton")
    with pytest.raises(farm.FarmError, match=r"nothing was compiled: .*`HOW` is a How"):
        compiled(TRITON, {"kernel": "k.py:add", "params": {"how": "enum"}})
    assert len(farm.query("FROM best")) == 1


def copy(source, target, size: tl.constexpr):
    at = tl.arange(0, size)
    tl.store(target + at, tl.load(source + at))


def test_triton_names_the_bits_that_overflow(real_compiler, monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")  # as one who also debugs on the host may have it
    pointers = {"source": PointerArgument(0, "float32"), "target": PointerArgument(1, "float32")}
    launches = [portable_launch(JitFunction(copy), pointers | {"size": n}, {}) for n in (64, 65536)]
    with Judges(real_compiler("triton")) as judges:
        small, large = judges.answers(
            [request_for(load_profile("ascend910b3"), **each) for each in launches]
        )
    assert small.compiled
    assert large.compiled is False
    assert f"ub overflow, requires {65536 * 32} bits" in large.reason


def test_pypto_judges_kernels_and_launchers_written_for_a_board(
    real_compiler, workspace, warm_starts
):
    real_compiler("pypto")
    params = {"newer": [False, True]}
    sweeps = [{"kernel": f"k.py:{name}", "params": params} for name in ("kernel", "add")]
    rows = compiled(PYPTO, *sweeps).trials.to_pylist()
    assert {row["compiler"] for row in rows} == {"pypto 0.2.0"}
    assert {row["kernel"] for row in rows if not row["compiled"]} == {"k.py:kernel", "k.py:add"}
    for row in rows:
        assert row["compiled"] != json.loads(row["params"])["newer"]
        assert row["compiled"] or (row["reason"].startswith("k.py:8: ") and "erf" in row["reason"])


def test_pypto_names_the_buffer_that_overflows_and_judges_no_other_chip(real_compiler):
    script = PYPTO.replace("(8, 512)", "(64, 1024)") + "kernel(*torch.zeros(3, 64, 1024))"
    requests = [request_for(load_profile(n), script=script) for n in ("ascend910b3", "ascend950")]
    with Judges(real_compiler("pypto")) as judges:
        on_910, on_950 = judges.answers(requests)
    assert on_910.compiled is False
    assert f"size [{64 * 1024 * 4}] exceeds MEM_UB size [196608]" in on_910.reason
    assert on_950.compiled is None


def test_what_the_stand_in_for_an_npu_lacks_is_no_refusal(real_compiler):
    script = PYPTO.replace("    if newer:", "    torch.npu.Event()\n    if newer:")
    request = request_for(
        load_profile("ascend910b3"), script=script + "kernel(*torch.zeros(3, 8, 8))"
    )
    with Judges(real_compiler("pypto")) as judges:
        [answer] = judges.answers([request])
    assert answer.compiled is None
    assert "Event" in answer.reason
