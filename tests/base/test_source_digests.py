"""A kernel's digest covers the source that its trials run, and no other op's."""

import json
import subprocess
import sys

import pytest

from farm.base import source
from farm.devices import real_device
from farm.kernels import kernels_of, tiled_of
from farm.kernels.simulation import SIMULATOR_MODULES
from farm.ops import OPS

pytestmark = pytest.mark.slow

KERNELS = {
    "matmul": tiled_of(OPS["matmul"]),
    "softmax": tiled_of(OPS["softmax"]),
    "qr": tiled_of(OPS["qr"]),
    "cpu matmul": real_device("cpu").kernels(OPS["matmul"])["parallel"],
}
SIMULATED = {"matmul", "softmax", "qr"}


@pytest.mark.parametrize(
    ("edited", "stale"),
    [
        ("kernels/qr/panel.py", {"qr"}),
        ("kernels/vector/softmax.py", {"softmax"}),
        ("ops/vector/softmax.py", {"softmax"}),
        ("ops/judging.py", set(KERNELS)),
        ("ops/checks/softmax.py", {"softmax"}),
        ("devices/simulated.py", SIMULATED),
        ("devices/cpu/matmul.py", {"cpu matmul"}),
        ("frontends/pro/kernel.py", set()),
        ("store/rows.py", set()),
    ],
)
def test_an_edit_changes_the_digests_of_the_kernels_that_use_the_file(edited, stale, monkeypatch):
    before = {name: kernel.digest for name, kernel in KERNELS.items()}
    monkeypatch.setitem(source.loaded_file_digests(), edited, "edited")
    source.source_digest.cache_clear()
    after = {name: kernel.digest for name, kernel in KERNELS.items()}
    source.source_digest.cache_clear()
    assert {name for name in KERNELS if before[name] != after[name]} == stale


CALLED_FILES = """
import json, sys
from farm.devices.simulated import built_in_device
from farm.devices.workbench import Workbench
from farm.kernels import kernels_of
from farm.ops import OPS
from farm.source_kernels import kernel_for

device, called = built_in_device("ascend910b3"), {}
device.warm_up(verify=True)
for op in OPS.values():
    for name, kernel in kernels_of(op).items():
        shape = [32] * max(op.ranks[0], 2)
        if kernel_for(kernel, kernel.case(shape)) is not kernel:  # a source has another digest
            continue
        files = called.setdefault(f"{op.name} {name}", set())
        sys.setprofile(lambda frame, *_: files.add(frame.f_code.co_filename))
        tile = kernel.auto_tiles(kernel.case(shape), device.chip)[0]
        outcome = Workbench().run(kernel, kernel.case(shape, tile=tile), device)
        assert outcome.status == ("unchecked" if op.is_communication else "passed"), outcome
        sys.setprofile(None)
print(json.dumps(called, default=list))
"""


def test_every_file_that_a_trial_calls_is_covered():
    done = subprocess.run([sys.executable, "-c", CALLED_FILES], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    root = source.__file__.removesuffix("base/source.py")
    for name, files in json.loads(done.stdout).items():
        called = {file.removeprefix(root) for file in files if file.startswith(root)}
        op, kernel = name.split()
        modules = (kernels_of(OPS[op])[kernel].module, *OPS[op].modules)
        covered = source.files_used_by(*SIMULATOR_MODULES, *modules)
        assert called - covered == set(), name
        assert "device_sim/builder.py" in called or kernel in ("aicpu", "links")


def test_imports_are_found_in_any_form_but_not_in_text(monkeypatch):
    user = b'''"""
from farm.quoted import name
"""
import farm.plain
from farm import (  # a remark (with brackets)
    first,
    second as other,
)
if True: from farm.nested import name
'''
    imported = {"plain.py", "first.py", "second.py", "nested.py"}
    files = dict.fromkeys([*imported, "quoted.py"], b"") | {"user.py": user}
    monkeypatch.setattr(source, "_loaded_files", lambda: files)
    assert source.files_used_by("farm.user") == {"user.py", *imported}
