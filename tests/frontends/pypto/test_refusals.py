"""What PyPTO's compiler refuses. The last test puts the same kernels to PyPTO 0.2.0 itself."""

import re
import runpy
import sys
import textwrap
from typing import NamedTuple

import numpy as np
import pytest
import torch

from farm.board.compilers.asking import Judges
from farm.board.compilers.requests import request_for
from farm.device_sim import RuleViolation, load_profile
from farm.frontends import pypto
from farm.frontends.kernel import Call
from farm.frontends.pypto.operations.methods import OPERATIONS
from farm.frontends.pypto.refusals.guards import LACKING_METHODS, LATER_FUNCTIONS
from farm.kernels import tiled_of
from farm.kernels.targets import PYPTO
from farm.ops import OPS
from farm.ops.case import Configurations
from farm.ops.tile_forms import size_rows
from farm.source_kernels.pypto.kernel import pypto_kernel


class Kernel(NamedTuple):
    """Its tensors x, y and out all have this shape and dtype."""

    body: str
    tile: tuple = (8, 64)
    shape: tuple = (16, 64)
    dtype: str = "float32"
    annotation: str = "pypto.Tensor()"
    preamble: str = ""

    def text(self):
        parameters = ", ".join(f"{name}: {self.annotation}" for name in ("x", "y", "out"))
        body = textwrap.indent(f"pypto.set_vec_tile_shapes{self.tile}\n{self.body}", "    ")
        return (
            f"{self.preamble}\nimport pypto\nfrom pypto import DT_FP32, DT_INT8, loop\n"
            f"@pypto.frontend.jit\ndef kernel({parameters}):\n{body}\n"
        )


def rows(body, most, width=1024, dtype="float32", columns=1024):
    """On tiles of the most rows that fit, and of one more."""
    return [Kernel(body, (n, columns), (n, width), dtype) for n in (most, most + 1)]


def product(tile, extras="", shape=(256, 256), dtype="float16"):
    body = f"pypto.set_cube_tile_shapes{tile}\nout[:] = pypto.matmul(x, y, x.dtype{extras})"
    return Kernel(body, (1, 8, 64)[-len(shape) :], shape, dtype)


# Each pair fits and then overflows, with the bytes that the compiler says it needs.
OVERFLOWS = [
    (rows("out[:] = x + y", 24), 25 * 8192),
    (rows("out[:] = x + y", 24, dtype="bfloat16"), 25 * 8192),
    (rows("out[:] = x + y", 48, dtype="float16"), 49 * 4096),
    (rows("out[:] = x * 2.0", 48), 49 * 4096),
    (rows("out[:] = x / 2.0", 24), 25 * 8192),
    (rows("out[:] = x + y[:1]", 24), 25 * 8192),
    (rows("out[:] = pypto.sigmoid(x)", 24, dtype="float16"), 25 * 8192),
    (rows("out[:] = pypto.where(x > 0.0, x, y)", 19), 20 * 9216 + 12448),
    (rows("out[:, :1] = pypto.sum(x, 1, True)", 31), 32 * (4096 + 32 + 2048)),
    (rows("out[:, :1] = pypto.amax(x, 1, True)", 16, width=2048), 17 * 3 * 4096),
    (rows("out[:1] = x.sum(0, True)", 31), 49 * 4096),
    (
        [Kernel("out[:] = x.transpose(0, 1)", (n, 256), (256, 256)) for n in (64, 65)],
        (65 + 72 + 80) * 1024,
    ),
]
DYNAMIC = "pypto.Tensor([pypto.DYNAMIC, 64])"
SHARED = "import pypto\nSame = pypto.Tensor"
CUBE = ([64, 64], [64, 64], [64, 64])
IN_A_LOOP = "for i in loop(2):\n    "
SKIPPING = f"{IN_A_LOOP}if LEVEL > 1:\n        continue\n    out[:] = x + y"
REFUSED = [
    (Kernel("out[:] = x + y", annotation=DYNAMIC), "dynamic_shape", "axis 0 of x is DYNAMIC"),
    (Kernel("out[:] = x + y", preamble="from __future__ import annotations"), "syntax", "future"),
    (Kernel(f"{IN_A_LOOP}out[:] = x + y\n    break"), "syntax", "`break` in a pypto.loop"),
    (Kernel(SKIPPING, preamble="LEVEL = 2"), "syntax", "`continue` in a pypto.loop"),
    (Kernel(SKIPPING.replace("LEVEL", "i")), "syntax", "`continue` in a pypto.loop"),
    (Kernel("try:\n    out[:] = x + y\nfinally:\n    pass"), "syntax", "`try`"),
    (Kernel("out[:] = pypto.clone(x)", (8, 30), (16, 30)), "vector_alignment", "try 32"),
    (product(([256, 256], [64, 64], [256, 256])), "l0c_capacity", "262144 B"),
]
REFUSED_BY_0_2_0 = [
    (Kernel("out[:] = pypto.erf(x)"), "`erf`"),
    (Kernel("out[:] = x.cast(DT_FP32) + y"), "`Tensor.cast`"),
    (Kernel("out[:] = x + y", annotation="Same", preamble=f"{SHARED}()"), "share one annotation"),
    (Kernel("out[:] = x + y[:1, :1]"), "several axes"),
    (Kernel("out[:] = x - x.amax(1, True)", (8, 30), (16, 30)), "try 32"),
    (Kernel("out[:] = x + y\nreturn"), "`return` in a kernel"),
    (Kernel("out[:] = pypto.where(x > 0, x, y)"), "write 0.0"),
    (Kernel(f"{IN_A_LOOP}out[:] = x + (1.0 if i == 0 else 2.0)"), "truth of a symbolic"),
    (Kernel(f"{IN_A_LOOP}if i > 0 and i < 2:\n        out[:] = x + y"), "truth of a symbolic"),
    (Kernel(f"{IN_A_LOOP}out[0:] = x[: i + 1] + 1.0"), "size of a slice"),
    (Kernel("for a, b in [(1, 2), (3, 4), (5, 6)]:\n    out[:] = x * a + b"), "unpacking"),
    (Kernel("out[:] = [x * n for n in (1, 2)][1]"), "comprehension"),
    (Kernel("x[:8] = x[:8] + 1.0"), "same graph has read"),
    (Kernel("a = x + y\nout[:] = a\ny[:] = a * 2.0"), "after it was moved"),
    (Kernel("out[:] = (x + y) * (x - y)", (17, 1024), (17, 1024)), "another reader"),
    (product(CUBE, ", extend_params={'bias_tensor': y[:1, :1]}", (2, 64, 64)), "batched product"),
    (product(([64, 64], [32, 64, 96], [64, 64])), "96 must be a multiple of 64"),
]
REFUSED_LATER = [
    (Kernel("out[:, :1] = x.sum(1, True)", dtype="float16"), "a sum of DT_FP16"),
    (Kernel("out[:] = pypto.cast(pypto.cast(x, DT_FP32), DT_INT8)", dtype="int8"), "to DT_INT8"),
]
# Most are the corrected twins of kernels above.
ACCEPTED = [
    Kernel(SKIPPING, preamble="LEVEL = 1"),
    Kernel("if LEVEL == 1:\n    out[:] = x + y\nelse:\n    import math", preamble="LEVEL = 1"),
    *(fitting for (fitting, _), _ in OVERFLOWS),
    Kernel(
        "for i in loop(0, x.shape[0], 8):\n    out[i:] = x[i : i + 8] + 1.0", annotation=DYNAMIC
    ),
    Kernel("out[:] = x + y", annotation="Same", preamble=f"{SHARED}[...]"),
    Kernel("out[:] = x - x.amax(1, True)", (8, 32), (16, 30)),
    Kernel(f"{IN_A_LOOP}if i == 0:\n        out[:] = x + y"),
    Kernel(f"{IN_A_LOOP}out[i * 8 :] = x[i * 8 : (i + 1) * 8] + 1.0"),
    Kernel("for a, b in iter([(1, 2), (3, 4), (5, 6)]):\n    out[:] = x * a + b"),
    Kernel("out[:] = (x + y) * x", (17, 1024), (17, 1024)),
    product(([128, 128], [64, 64], [256, 256])),
]


@pytest.fixture
def notes(tmp_path, monkeypatch, chip):
    """The notes on versions that a kernel gets."""
    monkeypatch.setitem(sys.modules, "pypto", pypto)

    def notes(kernel, chip=chip, **call):
        (file := tmp_path / "mine.py").write_text(kernel.text())
        tensors = [torch.zeros(kernel.shape, dtype=getattr(torch, kernel.dtype)) for _ in range(3)]
        traced = runpy.run_path(str(file))["kernel"]
        warnings = traced.compile(Call(profile=chip, tensors=tensors, **call)).program.warnings
        return [warning for warning in warnings if "0.2.0" in warning]

    return notes


@pytest.mark.parametrize(("kernels", "need_bytes"), OVERFLOWS)
def test_an_overflow_says_what_was_needed_and_names_a_tile_that_fits(notes, kernels, need_bytes):
    with pytest.raises(RuleViolation, match=f"mine.py:7: UB needs {need_bytes} B") as caught:
        notes(kernels[1])
    advised = re.search(r"holds 196608 B: try the tile \[(\d+), (\d+)\]", str(caught.value))
    assert not notes(kernels[1]._replace(tile=tuple(map(int, advised.groups()))))


def test_a_950_has_its_own_room(notes):
    fitting, overflowing = rows("out[:] = x + y", 31)
    assert not notes(fitting, load_profile("ascend950"))
    with pytest.raises(RuleViolation, match="UB needs 262144 B"):
        notes(overflowing, load_profile("ascend950"))


@pytest.mark.parametrize(("kernel", "rule", "says"), REFUSED)
def test_what_every_version_refuses_is_refused(notes, kernel, rule, says):
    with pytest.raises(RuleViolation, match=rf"mine.py:\d+: .*{says}") as caught:
        notes(kernel)
    assert caught.value.rule == rule


@pytest.mark.parametrize(("kernel", "says"), REFUSED_BY_0_2_0 + REFUSED_LATER)
def test_what_some_versions_refuse_is_a_note_unless_all_are_needed(notes, kernel, says):
    (note,) = notes(kernel)
    who = "PyPTO's versions after 0.2.0" if (kernel, says) in REFUSED_LATER else "PyPTO 0.2.0"
    assert re.search(rf"mine.py:\d+: {who} (and later versions )?refuse.*{says}", note)
    with pytest.raises(RuleViolation, match=says):
        notes(kernel, needs_every_version=True)


@pytest.mark.parametrize("kernel", ACCEPTED)
def test_what_every_version_builds_gets_no_note(notes, kernel):
    assert not notes(kernel)


@pytest.mark.parametrize(
    ("op", "params"),
    [
        ("add", {}),
        ("gelu", {}),
        ("swiglu", {}),
        ("softmax", {"axis": 0}),
        ("rms_norm", {}),
        ("transpose", {"layout": "ji"}),
    ],
)
def test_a_search_skips_the_tiles_that_tracing_would_refuse(chip, op, params):
    kernel = pypto_kernel(OPS[op])
    tiles = [(height, width) for height in (16, 20, 32, 64) for width in (512, 1024, 2048)]
    cases = [tiled_of(OPS[op]).case([64, 2048], "bf16", t, target="pypto", **params) for t in tiles]
    each = Configurations(size_rows(kernel.tile_form, tiles), {})
    kept = PYPTO.within_limits(OPS[op], cases[0], chip, each)
    fits = np.array([kernel.preview(case, chip) is not None for case in cases])
    assert 0 < fits.sum() <= kept.sum() <= fits.sum() + 3 < len(tiles)
    assert kept[fits].all()


def answers(compiler, chip, kernels):
    launch = "import torch\nkernel(*[torch.zeros({}, dtype=torch.{}) for _ in range(3)])"
    scripts = [kernel.text() + launch.format(kernel.shape, kernel.dtype) for kernel in kernels]
    with Judges(compiler) as judges:
        return judges.answers([request_for(chip, script=script) for script in scripts])


@pytest.mark.slow
def test_the_real_compiler_agrees(real_compiler, chip):
    lacking = f"""
def lacking(owner, names):
    return sorted(name for name in names if not hasattr(owner, name))
def check_names():
    assert lacking(pypto, {list(OPERATIONS)}) == {sorted(LATER_FUNCTIONS)}
    assert lacking(pypto.Tensor, {sorted(LACKING_METHODS)}) == {sorted(LACKING_METHODS)}"""
    built = [*ACCEPTED, *(kernel for kernel, _ in REFUSED_LATER)]
    built.append(Kernel("check_names()\nout[:] = x + y", preamble=lacking))
    refused = [kernel for kernel, *_ in REFUSED + REFUSED_BY_0_2_0]
    needs = {kernels[1]: need_bytes for kernels, need_bytes in OVERFLOWS}
    kernels = [*built, *refused, *needs]
    found = dict(zip(kernels, answers(real_compiler("pypto"), chip, kernels), strict=True))
    assert [(kernel, found[kernel]) for kernel in built if not found[kernel].compiled] == []
    assert [kernel for kernel in refused if found[kernel].compiled is not False] == []
    assert [kernel for kernel in needs if f"[{needs[kernel]}]" not in found[kernel].reason] == []
