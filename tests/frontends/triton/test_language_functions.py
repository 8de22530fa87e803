"""libdevice against torch and NumPy in float64, and random numbers against upstream Triton."""

import math
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
import triton.language as tl
from triton import CompilationError
from triton.language.extra import libdevice

SPECIAL = torch.special
WIDE, POSITIVE, UNIT = (-20, 20), (1e-3, 30), (-0.999, 0.999)
UNARY = {
    **{
        name: (getattr(torch, name), WIDE)
        for name in (
            *("abs", "floor", "ceil", "trunc", "exp", "exp2", "expm1", "sin", "cos", "tan", "atan"),
            *("sinh", "cosh", "tanh", "asinh", "erf", "sigmoid", "relu", "reciprocal"),
        )
    },
    **{
        name: (getattr(torch, name), POSITIVE)
        for name in ("sqrt", "rsqrt", "log", "log2", "log10", "log1p", "lgamma")
    },
    **{name: (getattr(torch, name), UNIT) for name in ("asin", "acos", "atanh", "erfinv")},
    "acosh": (torch.acosh, (1, 30)),
    "erfc": (torch.erfc, (-5, 9)),
    "rint": (torch.round, WIDE),
    "round": (lambda x: (x.abs() + 0.5).floor().copysign(x), WIDE),
    "exp10": (lambda x: 10**x, WIDE),
    "cbrt": (np.cbrt, WIDE),
    "rcbrt": (lambda x: 1 / np.cbrt(x), WIDE),
    "sinpi": (lambda x: torch.sin(torch.pi * x), WIDE),
    "cospi": (lambda x: torch.cos(torch.pi * x), WIDE),
    "saturatef": (lambda x: x.clamp(0, 1), (-2, 2)),
    "logb": (lambda x: x.abs().log2().floor(), WIDE),
    "erfcinv": (lambda x: torch.erfinv(1 - x), (1e-6, 1.999)),
    "erfcx": (SPECIAL.erfcx, (-3, 40)),
    "normcdf": (SPECIAL.ndtr, (-4, 4)),
    "normcdfinv": (SPECIAL.ndtri, (1e-9, 0.999)),
    "tgamma": (lambda x: x.clone().apply_(math.gamma), (-5.9, 12)),
    "cyl_bessel_i0": (SPECIAL.i0, WIDE),
    "cyl_bessel_i1": (SPECIAL.i1, WIDE),
}
BINARY = {
    "atan2": torch.atan2,
    "hypot": torch.hypot,
    "rhypot": lambda x, y: 1 / torch.hypot(x, y),
    "copysign": torch.copysign,
    "fmod": torch.fmod,
    "remainder": lambda x, y: x - y * torch.round(x / y),
    "fdim": lambda x, y: (x - y).relu(),
    "fdiv": torch.div,
    "div_rn": torch.div,
}


def functions(names):
    return lambda *tiles: [getattr(libdevice, name)(*tiles) for name in names]


@pytest.mark.filterwarnings("ignore:__array_wrap__")
@pytest.mark.parametrize("name", UNARY)
def test_functions_of_one_number(agrees, name):
    reference, (low, high) = UNARY[name]
    x = torch.linspace(low, high, 200)
    agrees(getattr(libdevice, name), [x], reference(x.double()).float(), rtol=4e-6, atol=1e-7)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_functions_keep_the_dtype_of_their_operands(agrees, dtype):
    x, y = (5 * torch.randn(2, 100)).to(dtype)
    agrees(
        functions(BINARY), (x, y), [f(x.double(), y.double()).to(dtype) for f in BINARY.values()]
    )
    agrees(
        lambda x, y: (libdevice.pow(x, 3), tl.fma(x, y, x), x.sigmoid(), tl.math.tanh(x)),
        (x, y),
        (x**3, torch.addcmul(x, x, y), x.sigmoid(), x.tanh()),
    )


def test_infinities_zeros_and_nan(agrees):
    x = torch.tensor([0.0, -0.0, 1, -1, 1e-40, torch.inf, -torch.inf, torch.nan])
    agrees(
        functions(["isnan", "isinf", "isfinited", "signbit", "erfinv", "logb"]),
        [x],
        (x.isnan(), x.isinf(), x.isfinite(), x.signbit(), x.erfinv(), x.abs().log2().floor()),
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_nextafter_takes_one_step_of_its_own_dtype(agrees, dtype):
    x = torch.tensor([0, 1, -1, 0.3, torch.inf, -torch.inf, torch.nan], dtype=dtype)
    agrees(libdevice.nextafter, (x[:, None], x), x[:, None].nextafter(x), rtol=0, atol=0)


def test_exponents_and_conversions(agrees):
    x, n = torch.tensor([2.5, -3.5, 1e-30, 0.75]), torch.tensor([3, -2, 200, 0], dtype=torch.int32)
    agrees(
        lambda x, n: (
            libdevice.ldexp(x, n),
            *functions(["ilogb", "llrint", "llround", "float2int_rd", "float_as_int"])(x),
        ),
        (x, n),
        (
            (x.double() * 2 ** n.double()).float(),
            torch.tensor([1, 1, -100, -1], dtype=torch.int32),
            torch.tensor([2, -4, 0, 1]),
            torch.tensor([3, -4, 0, 1]),
            x.floor().int(),
            x.view(torch.int32),
        ),
    )


@pytest.mark.parametrize("name", ["add", "sub", "mul", "div", "sqrt"])
def test_directed_rounding_gives_the_neighbour_on_the_right_side(agrees, name):
    inputs = [torch.rand(300)] if name == "sqrt" else list(torch.randn(2, 300))
    exact = getattr(torch, name)(*(x.double() for x in inputs))
    nearest, far = exact.float(), torch.tensor(torch.inf)
    down = torch.where(nearest > exact, nearest.nextafter(-far), nearest)
    up = torch.where(nearest < exact, nearest.nextafter(far), nearest)
    names = [f"{name}_{mode}" for mode in ("rd", "ru", "rz")]
    agrees(functions(names), inputs, (down, up, torch.where(exact > 0, down, up)), rtol=0, atol=0)


@pytest.mark.parametrize(("dtype", "bits"), [(torch.int32, 32), (torch.int64, 64)])
def test_functions_of_bits(agrees, dtype, bits):
    x = torch.randint(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1, (40,), dtype=dtype)
    x = torch.cat([x, x >> 20, x << 9, x * 0])
    words = [f"{n % 2**bits:0{bits}b}" for n in x.tolist()]

    def signed(numbers):
        return torch.tensor([n - (n >> bits - 1 << bits) for n in numbers], dtype=dtype)

    agrees(
        lambda x: (
            *functions(["popc", "clz", "ffs", "brev"])(x),
            tl.umulhi(x, x),
            libdevice.mulhi(x, 77),
        ),
        [x],
        (
            torch.tensor([word.count("1") for word in words]).int(),
            torch.tensor([bits - len(word.lstrip("0")) for word in words]).int(),
            torch.tensor([word[::-1].find("1") + 1 for word in words]).int(),
            signed(int(word[::-1], 2) for word in words),
            signed(int(word, 2) ** 2 >> bits for word in words),
            torch.tensor([n * 77 >> bits for n in x.tolist()], dtype=dtype),
        ),
    )


def test_functions_of_several_integers(agrees):
    x, y = torch.tensor([[0x03020100, 2**31 - 1], [0x07060504, 2]], dtype=torch.int32)
    expected = [[0x00040107, 0xFF02FF00 - 2**32], [0x05040302, 2**30], [0x05040302, 2**30 + 1]]
    agrees(
        lambda x, y: (libdevice.byte_perm(x, y, 0x0417), *functions(["hadd", "rhadd"])(x, y)),
        (x, y),
        list(torch.tensor(expected, dtype=torch.int32)),
    )


def test_philox_gives_the_known_answer_of_its_authors(agrees):
    """Random123's vector whose counter and key are the digits of pi."""
    counter = np.array([0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344], np.uint32)
    answer = np.array([0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1], np.uint32)
    agrees(
        lambda *words: tl.philox(0x299F31D0_A4093822, *words),
        list(torch.from_numpy(counter)[:, None]),
        list(torch.from_numpy(answer)[:, None]),
    )


_UPSTREAM = """
import sys, torch, triton, triton.language as tl

@triton.jit
def draw(offsets, out, seed):
    lanes = tl.arange(0, 64)
    offset = tl.load(offsets + lanes)
    tl.store(out + lanes, tl.rand(seed, offset))
    tl.store(out + 64 + lanes, tl.randn(seed, offset))
    tl.store(out + 128 + lanes, tl.randint4x(seed, offset)[3].to(tl.float32, bitcast=True))

out = torch.empty(3, 64)
draw[(1,)](torch.arange(64) * 3**19, out, 2**40 + 7)
torch.save(out, sys.argv[1])
"""


def test_random_numbers_are_upstream_tritons(agrees, tmp_path):
    (script := tmp_path / "draw.py").write_text(_UPSTREAM)
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    subprocess.run([sys.executable, script, tmp_path / "out.pt"], check=True, env=environment)
    uniform, normal, words = torch.load(tmp_path / "out.pt")
    offsets, seed = [torch.arange(64) * 3**19], 2**40 + 7
    agrees(
        lambda x: (tl.rand(seed, x), tl.randint4x(seed, x)[3]),
        offsets,
        (uniform, words.view(torch.uint32)),
        rtol=0,
        atol=0,
    )
    agrees(lambda x: tl.randn(seed, x), offsets, normal)


@pytest.mark.parametrize(
    ("function", "dtype", "message"),
    [
        (tl.floor, torch.int32, "Expected dtype"),
        (lambda x: tl.fma(x, x, x), torch.int32, "Expected dtype"),
        (lambda x: tl.umulhi(x, x), torch.int16, "Expected dtype"),
        (lambda x: -x, torch.bool, "unexpected type"),
    ],
)
def test_dtypes_that_the_vendor_refuses(agrees, function, dtype, message):
    x = torch.ones(4, dtype=dtype)
    with pytest.raises(CompilationError, match=message):
        agrees(function, [x], x)
