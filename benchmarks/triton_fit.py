"""Whether Triton kernels fit, by our plan and by the vendor's compiler.

Run with `python benchmarks/triton_fit.py [FILE ...]`, after `farm compilers install triton`. The
files list their cases as those in `triton_fit/corpus/` do, which are the default. The plan was
tuned on those, and must never be tuned on `triton_fit/held_out/`. Exits 1 if a target is missed.

The bytes are those of the buffer that overflows, and otherwise the highest address of each buffer.
"""

import argparse
import re
import sys
from pathlib import Path
from statistics import median

from parts.triton_judged import judged
from simulator import report

import farm
from farm.blocks import plan
from farm.blocks.refusal import Overflow
from farm.device_sim import Profile, load_profile
from farm.frontends.triton.parsing import NumberArgument, PointerArgument, parse
from farm.frontends.triton.portable import portable_launch

FOLDER = Path(__file__).with_suffix("")
MOST_WRONG_PERCENT, MOST_ERROR_PERCENT = 3, 10
KINDS = {"fp": "float", "bf": "bfloat", "i": "int", "u": "uint"}


def argument_of(memory: int, type_name: str) -> NumberArgument | PointerArgument:
    star, kind, bits = re.fullmatch(r"(\*?)([a-z]+)(\d+)", type_name).groups()
    dtype = "bool" if bits == "1" else KINDS[kind] + bits
    return PointerArgument(memory, dtype) if star else NumberArgument(dtype)


def forms_of(case) -> dict:
    arguments = {name: argument_of(n, kind) for n, (name, kind) in enumerate(case.types.items())}
    return arguments | case.constants


def our_answer(case, profile: Profile) -> tuple[str, dict[str, int]]:
    region = parse(case.kernel, forms_of(case), is_950=profile.is_950, checks_asserts=False).region
    try:
        found = plan(region, profile, multibuffer=not profile.is_950)
    except Overflow as overflow:
        return "overflows", {overflow.memory: overflow.need_bytes}
    needs = {memory: found.need_bytes(memory) for memory in ("ub", "l1", "l0c")}
    return "single" if found.is_single_buffered else "fits", needs


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("files", nargs="*", type=Path, default=sorted(FOLDER.glob("corpus/*.py")))
    parser.add_argument("--chip", default="Ascend910B3")
    parser.add_argument("--beyond", type=float, default=25, help="list errors above this percent")
    options = parser.parse_args()
    profile = load_profile(options.chip.lower())
    farm.enable()
    sys.path.insert(0, str(FOLDER))
    from cases import cases_of

    verdicts, errors, kernels = [], [], set()
    for path in options.files:
        cases = cases_of(path)
        launches = [portable_launch(case.kernel, forms_of(case), {}) for case in cases]
        for case, (theirs, planned) in zip(cases, judged(launches, profile), strict=True):
            if theirs == "refused":
                print(f"{case.title}: left out, as the compiler fails: {planned}")
                continue
            verdict, needs = our_answer(case, profile)
            both = needs.keys() & planned.keys()
            error = max((abs(needs[m] / planned[m] - 1) for m in both), default=1) * 100
            verdicts.append((verdict, theirs))
            errors.append(error)
            kernels.add(case.kernel)
            if verdict != theirs or error > options.beyond:
                ours = {memory: need for memory, need in needs.items() if need}
                print(f"{case.title}: {verdict} {ours}, and not {theirs} {planned}")
    wrong = [ours for ours, theirs in verdicts if ours != theirs]
    print(
        f"{len(verdicts)} configurations of {len(kernels)} kernels: {len(wrong)} verdicts differ, "
        f"and {wrong.count('overflows')} of those are overflows that the compiler does not have"
    )
    met = [
        report("verdicts that differ", 100 * len(wrong) / len(verdicts), MOST_WRONG_PERCENT, "%"),
        report("median error of the bytes", median(errors), MOST_ERROR_PERCENT, "%"),
    ]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
