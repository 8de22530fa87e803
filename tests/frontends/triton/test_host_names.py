"""Who gets which of the two packages that are named `triton`."""

import subprocess
import sys

import pytest

from farm.frontends.kernel import Unsupported

pytestmark = pytest.mark.usefixtures("workspace")

IMPORTS = """
import os
os.environ["TRITON_INTERPRET"] = "1"
import farm, torch
{before}
farm.enable()
import triton, triton.language as tl
{after}
from farm.devices.cuda import launches, triton_kernels
from farm.kernels import tiled_of
from farm.ops import OPS

assert torch._dynamo.utils.triton is triton_kernels.triton is not triton
x, out = torch.ones(4, 8), torch.zeros(4, 8)
launches.triton_call("add", tiled_of(OPS["add"]).case([4, 8], "float32", [4, 8]), [x, x, out])()
assert out.sum() == 64
import triton.runtime.jit as again
assert again.JITFunction is triton.JITFunction and triton.__name__.startswith("farm.")
"""


@pytest.mark.slow
@pytest.mark.parametrize("place", ["before", "after"])
def test_torch_and_the_cuda_device_keep_upstreams(place):
    code = IMPORTS.format(**{"before": "", "after": "", place: "import torch._dynamo"})
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    "statement",
    [
        "from triton import compile",
        "import triton.tools.disasm",
        "from triton.runtime import cache",
    ],
)
def test_what_is_lacking_is_unsupported(statement):
    with pytest.raises(Unsupported, match=r"^script.py:1: triton\.[a-z.]+ is not supported"):
        exec(compile(statement, "script.py", "exec"), {})


def test_what_inductors_kernels_import_is_refused_only_when_called():
    from triton.compiler.compiler import AttrsDescriptor

    with pytest.raises(Unsupported, match="AttrsDescriptor is not supported"):
        AttrsDescriptor(divisible_by_16=(0,))


def test_a_library_can_ask_which_options_a_launch_takes():
    from triton.backends.ascend.compiler import NPUOptions

    assert "multibuffer" in NPUOptions.__dataclass_fields__
    assert "multibufer" not in NPUOptions.__dataclass_fields__
