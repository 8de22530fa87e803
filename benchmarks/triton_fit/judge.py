"""Asks the vendor's compiler about a corpus file, and prints one line of JSON for each case.

This runs in the environment that has `triton-ascend` and `ascendnpu-ir`, as
`python judge.py CHIP CACHE FILE`. The cache keeps each answer beside the compiler's own listing.
"""

import hashlib
import json
import os
import re
import subprocess
import sys
import tempfile
from math import prod
from pathlib import Path

import ascendnpuir
from cases import Case, cases_of
from triton._C.libtriton import ir
from triton.backends.ascend import compiler as backend
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

TOOLS = Path(ascendnpuir.__file__).parent / "bin"
SPACES = {"ub": "ub", "cbuf": "l1", "cc": "l0c"}
SWITCHES = ("auto-bind-sub-block", "hfusion-compile", "hivm-compile", "triton-kernel-compile")
BUFFER = re.compile(
    r"pointer_cast\((.*?)\).*?memref<([\dx]*)[a-z]+(\d+), #hivm.address_space<(\w+)"
)
OVERFLOW = re.compile(r"error: (\w+) overflow, requires (\d+) bits")
LONGEST_S = 90


def linalg_of(case: Case, chip: str) -> str:
    target = backend.AscendBackend(GPUTarget("npu", chip, 0))
    options, context = target.parse_options({}), ir.context()
    ir.load_dialects(context)
    source = ASTSource(case.kernel, case.types, case.constants)
    hooks = target.get_codegen_implementation(), target.get_module_map()
    notes = dict(vars(options))
    module = backend.make_ttir(source.make_ir(options, *hooks, context), notes, options)
    text = backend.ttir_to_linalg(module, notes, options, named_ops=True)
    return backend._parse_linalg_metadata(text, notes)[0]


def listing_of(linalg: str, chip: str) -> str:
    """What the compiler prints. It stops at its last step, which neither wheel holds."""
    command = [TOOLS / "bishengir-compile", "kernel.mlir", "-o", "kernel", f"--target={chip}"]
    command += [f"--enable-{switch}=true" for switch in SWITCHES]
    command += [f"--enable-auto-multi-buffer={'950' not in chip}", "--mlir-disable-threading"]
    command += ["--mlir-print-ir-after=hivm-plan-memory"]
    environment = {**os.environ, "PATH": f"{TOOLS}{os.pathsep}{os.environ['PATH']}"}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.mlir").write_text(linalg)
        return subprocess.run(
            command,
            cwd=folder,
            env=environment,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=LONGEST_S,
        ).stdout


def answer_in(listing: str) -> dict:
    """The verdict, with each space's highest address, or else the need of the one that is full."""
    if "hivmc" not in listing or "Failed to run BiShengHIR pipeline" in listing:
        needs = [(SPACES[space], int(bits) // 8) for space, bits in OVERFLOW.findall(listing)]
        return {"verdict": "overflows" if needs else "refused", "bytes": dict(needs[-1:])}
    attempts = listing.split("retrying compilation")
    tops: dict[str, int] = {}
    for addresses, sizes, bits, space in BUFFER.findall(attempts[-1]):
        size_bits = prod(map(int, sizes.split("x")[:-1])) * int(bits)
        highest = max(map(int, re.findall(r"%c(\d+)_i64", addresses)), default=0)
        if name := SPACES.get(space):
            tops[name] = max(tops.get(name, 0), highest + -(-size_bits // 256) * 32)
    is_single = re.search(r"set [\w-]*multi-buffer to false", listing)
    return {"verdict": "single" if is_single else "fits", "bytes": tops}


def judged(case: Case, chip: str, cache: Path) -> dict:
    key = repr((case.kernel.src, case.types, case.constants, chip))
    kept = cache / f"{hashlib.sha256(key.encode()).hexdigest()[:20]}.txt"
    if not kept.exists():
        try:
            linalg = linalg_of(case, chip)
            kept.write_text(f"{linalg}\n{listing_of(linalg, chip)}")
        except Exception as error:  # The compiler refuses in many ways, and none is a verdict.
            kept.write_text(f"{error!r}\n{error.__cause__}\n{getattr(error, 'stderr', '')}")
    return {"title": case.title, "listing": str(kept), **answer_in(kept.read_text())}


if __name__ == "__main__":
    chip, cache, corpus = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])
    cache.mkdir(parents=True, exist_ok=True)
    for case in cases_of(corpus):
        print(json.dumps(judged(case, chip, cache)), flush=True)
