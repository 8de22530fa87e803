"""What the vendor's Triton compiler makes of some launches, and the bytes that it plans."""

import re
import sys
from math import prod

from farm.board.compilers import TRITON
from farm.board.compilers.asking import Answer, Judges
from farm.board.compilers.environments import find
from farm.board.compilers.requests import request_for
from farm.device_sim import Profile

SPACES = {"ub": "ub", "cbuf": "l1", "cc": "l0c"}
BUFFER = re.compile(
    r"pointer_cast\((.*?)\).*?memref<([\dx]*)[a-z]+(\d+), #hivm.address_space<(\w+)"
)
OVERFLOW = re.compile(r"(\w+) overflow, requires (\d+) bits")


def judged(launches: list[dict], chip: Profile) -> list[tuple[str, dict[str, int] | str]]:
    """For each `portable_launch`: `fits`, `single` or `overflows`, or else `refused` and why."""
    with Judges(find(TRITON) or sys.exit("run `farm compilers install triton`")) as judges:
        requests = [request_for(chip, **launch, lists_plan=True) for launch in launches]
        return list(map(verdict_in, judges.answers(requests)))


def verdict_in(answer: Answer) -> tuple[str, dict[str, int] | str]:
    """The bytes are each space's highest address, or else the need of the one that is full."""
    if not answer.compiled:
        if full := OVERFLOW.search(answer.reason):
            return "overflows", {SPACES[full[1]]: int(full[2]) // 8}
        return "refused", answer.reason
    listing, tops = max(answer.remarks, key=len), {}
    for addresses, sizes, bits, space in BUFFER.findall(listing.split("retrying compilation")[-1]):
        size_bits = prod(map(int, sizes.split("x")[:-1])) * int(bits)
        highest = max(map(int, re.findall(r"%c(\d+)_i64", addresses)), default=0)
        if name := SPACES.get(space):
            tops[name] = max(tops.get(name, 0), highest + -(-size_bits // 256) * 32)
    return "single" if re.search(r"set [\w-]*multi-buffer to false", listing) else "fits", tops
