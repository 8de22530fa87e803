"""Whether the farm refuses what PyPTO's compiler refuses, on random configurations and on winners.

Run with `python benchmarks/pypto_fit.py`, after `farm compilers install pypto`. Half of the
configurations are of the built-in ops, and half of the kernels in `pypto_fit/kernels.py`, where a
note that names PyPTO 0.2.0 counts as a refusal. The rules were tuned on the seeds below 10,000, and
must never be tuned on others. Exits 1 if a target is missed.
"""

import argparse
import json
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from functools import cache
from itertools import product
from pathlib import Path
from random import Random
from typing import NamedTuple

import torch
from pypto_draws.cases import WITH_SOURCE, random_case, random_problem
from pypto_draws.launches import random_launch
from simulator import report

import farm
from farm.board.compilers import PYPTO
from farm.board.compilers.asking import Judges
from farm.board.compilers.environments import find
from farm.board.compilers.requests import request_for
from farm.device_sim import RuleViolation, load_profile
from farm.frontends.kernel import Call
from farm.kernels import tiled_of
from farm.ops import OPS
from farm.ops.case import Case
from farm.source_kernels.pypto.calls import in_rows
from farm.source_kernels.pypto.kernel import pypto_kernel

CHIP = load_profile("ascend910b1")
KERNELS = Path(__file__).with_name("pypto_draws") / "kernels.py"
MOST_WRONG_PERCENT = 2


class Configuration(NamedTuple):
    title: str
    script: str  # it launches the kernel once
    refusal: str | None  # the farm's


def script_of(source: str, function: str, tensors: Sequence, keywords: dict) -> str:
    made = "".join(f"torch.empty({list(shape)}, dtype=torch.{dtype}), " for shape, dtype in tensors)
    return f"{source}\nimport torch\n{function}({made}**{keywords!r})\n"


def built_in(name: str, case: Case) -> Configuration:
    op, kernel = OPS[name], pypto_kernel(OPS[name])
    call, refusal = kernel.call(case, CHIP), None
    try:
        kernel.build_alone(case, CHIP)
    except RuleViolation as violation:
        refusal = str(violation)
    tensors = [(x.stored_shape, x.dtype) for x in (*op.inputs(in_rows(case)), *op.outputs(case))]
    script = script_of(call.source.text, call.launcher, tensors, call.keywords)
    return Configuration(f"{name} {list(case.shape)} {case.dtype} {call.keywords}", script, refusal)


@cache
def users_kernels() -> dict:
    farm.enable()
    names: dict = {}
    exec(compile(KERNELS.read_text(), KERNELS, "exec"), names)
    return names


def users(random: Random) -> Configuration:
    launch = random_launch(random)
    tensors = [torch.zeros(shape, dtype=getattr(torch, dtype)) for shape, dtype in launch.tensors]
    try:
        call = Call(profile=CHIP, tensors=tensors, keywords=launch.keywords)
        warnings = users_kernels()[launch.kernel].compile(call).program.warnings
        refusal = next((text for text in warnings if "PyPTO 0.2.0" in text), None)
    except RuleViolation as violation:
        refusal = str(violation)
    return Configuration(
        " ".join(map(str, launch)), script_of(KERNELS.read_text(), *launch), refusal
    )


def drawn(seed: int) -> Configuration:
    return users(Random(seed)) if seed % 2 else built_in(*random_case(Random(seed)))


def refused_winners(seeds: range, workers: int | None) -> int:
    """Of a guided search of each op, on one random problem for each seed."""
    sweeps = []
    for name, seed in product(WITH_SOURCE, seeds):
        case = random_problem(Random(f"{name} {seed}"), name)
        kernel = tiled_of(OPS[name])
        defaults = kernel.case(case.shape, case.dtype).params
        params = {key: value for key, value in case.params.items() if value != defaults[key]}
        sweeps.append(
            {
                "op": name,
                "kernel": kernel.name,
                "shapes": [list(case.shape)],
                "dtypes": case.dtype,
                "params": params,
            }
        )
    with tempfile.TemporaryDirectory() as store:
        job = {"devices": [CHIP.name], "verify": "none", "search": "guided", "sweeps": sweeps}
        (file := Path(store, "winners.yaml")).write_text(json.dumps(job))
        farm.submit(file, store=store, local=True)
        trials = farm.compile(top=1, store=store, local=True, workers=workers).trials.to_pylist()
    refused = [row for row in trials if not row["compiled"]]
    for row in refused:
        print(f"a winner that does not build: {row}")
    print(f"{len(trials) - len(refused)} winners of {len(sweeps)} problems build")
    return len(refused)


def judged(configurations: Sequence[Configuration], judges: Judges) -> Counter[str]:
    answers = judges.answers([request_for(CHIP, script=each.script) for each in configurations])
    counts: Counter[str] = Counter()
    for each, answer in zip(configurations, answers, strict=True):
        if answer.compiled is None:
            kind = "without a verdict"
        elif answer.compiled == (each.refusal is None):
            kind = "built by both" if answer.compiled else "refused by both"
        else:
            kind = "falsely refused" if answer.compiled else "falsely accepted"
        counts[kind] += 1
        if not kind.endswith("both"):
            print(f"{kind}: {each.title}\n    {answer.reason or each.refusal}")
    print(", ".join(f"{count} {kind}" for kind, count in counts.most_common()))
    return counts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--first-seed", type=int, default=10_000)
    parser.add_argument("--count", type=int, default=500)
    parser.add_argument("--problems", type=int, default=4, help="to search, for each op")
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    compiler = find(PYPTO) or sys.exit("run `farm compilers install pypto`")
    seeds = range(options.first_seed, options.first_seed + options.count)
    with Judges(compiler, workers=options.workers) as judges:
        counts = judged(list(map(drawn, seeds)), judges)
    wrong = options.count - counts["built by both"] - counts["refused by both"]
    share = 100 * wrong / max(1, options.count)
    met = [report("verdicts that differ from the compiler's", share, MOST_WRONG_PERCENT, "%")]
    if problems := range(options.first_seed, options.first_seed + options.problems):
        met.append(report("refused winners", refused_winners(problems, options.workers), 0, ""))
    return not all(met)


if __name__ == "__main__":
    sys.exit(main())
