"""Random numbers: Philox 4x32 and 4x64 (Salmon et al., 2011), with Triton's seeding and scaling."""

from math import tau
from typing import Any

from farm.frontends.triton.language.arithmetic import mapped, maximum, where
from farm.frontends.triton.language.casts import cast
from farm.frontends.triton.language.compilation import error
from farm.frontends.triton.language.dtypes import float32, get_int_dtype, uint32, uint64
from farm.frontends.triton.language.tensors import builtin, filled, to_tensor

ROUNDS = 10
# By the bits of a word: the two multipliers, and what each round adds to the two keys.
_MULTIPLIERS = {32: (0xD2511F53, 0xCD9E8D57), 64: (0xD2E7470EE14C6C93, 0xCA5A826395121157)}
_KEY_STEPS = {32: (0x9E3779B9, 0xBB67AE85), 64: (0x9E3779B97F4A7C15, 0xBB67AE8584CAA73B)}
# The largest float32 by which the largest signed word stays below 1.
_TO_UNIT = {bits: (1 - 2.0**-24) / 2.0 ** (bits - 1) for bits in (32, 64)}
_LEAST_UNIFORM = 1e-7  # keeps the logarithm finite


def _word_bits(x: Any) -> int:
    if not x.dtype.is_int() or x.dtype.int_bitwidth not in _MULTIPLIERS:
        raise error(f"random numbers are made from integers of 32 or 64 bits, not {x.dtype}")
    return int(x.dtype.int_bitwidth)


@builtin
def philox_impl(
    c0: Any, c1: Any, c2: Any, c3: Any, k0: Any, k1: Any, n_rounds: int = ROUNDS
) -> tuple[Any, ...]:
    bits, word = _word_bits(c0), c0.dtype
    (first, second), (step0, step1) = _MULTIPLIERS[bits], _KEY_STEPS[bits]
    for _ in range(n_rounds):
        high0, high2 = mapped("mulhi", word, c0, first), mapped("mulhi", word, c2, second)
        c0, c1, c2, c3 = high2 ^ c1 ^ k0, c2 * second, high0 ^ c3 ^ k1, c0 * first
        k0, k1 = k0 + step0, k1 + step1
    return c0, c1, c2, c3


@builtin
def philox(seed: Any, c0: Any, c1: Any, c2: Any, c3: Any, n_rounds: int = ROUNDS) -> Any:
    if not to_tensor(seed).dtype.is_int():
        raise error(f"a seed must be an integer, not {to_tensor(seed).dtype}")
    key: Any = cast(seed, uint64)
    word = get_int_dtype(_word_bits(to_tensor(c0)), signed=False)
    c0, c1, c2, c3 = (cast(counter, word, bitcast=True) for counter in (c0, c1, c2, c3))
    high = cast(key >> 32, word) if word == uint32 else filled(0, word)
    return philox_impl(c0, c1, c2, c3, cast(key, word), high, n_rounds)


@builtin
def randint4x(seed: Any, offset: Any, n_rounds: int = ROUNDS) -> Any:
    offset, zero = to_tensor(offset), filled(0, uint32)
    high = cast(offset >> 32, uint32) if offset.dtype.primitive_bitwidth > 32 else zero
    return philox(seed, cast(offset, uint32), high, zero, zero, n_rounds)


@builtin
def randint(seed: Any, offset: Any, n_rounds: int = ROUNDS) -> Any:
    return randint4x(seed, offset, n_rounds)[0]


@builtin
def uint_to_uniform_float(x: Any) -> Any:
    bits = _word_bits(x)
    signed: Any = cast(x, get_int_dtype(bits, signed=True), bitcast=True)
    return where(signed < 0, ~signed, signed) * _TO_UNIT[bits]


@builtin
def rand(seed: Any, offset: Any, n_rounds: int = ROUNDS) -> Any:
    return uint_to_uniform_float(randint(seed, offset, n_rounds))


@builtin
def rand4x(seed: Any, offsets: Any, n_rounds: int = ROUNDS) -> tuple[Any, ...]:
    return tuple(map(uint_to_uniform_float, randint4x(seed, offsets, n_rounds)))


@builtin
def pair_uniform_to_normal(u1: Any, u2: Any) -> tuple[Any, Any]:
    """The Box-Muller transform."""
    radius = mapped("sqrt", float32, -2.0 * mapped("log", float32, maximum(u1, _LEAST_UNIFORM)))
    angle = tau * u2
    return radius * mapped("cos", float32, angle), radius * mapped("sin", float32, angle)


@builtin
def randn(seed: Any, offset: Any, n_rounds: int = ROUNDS) -> Any:
    return randn4x(seed, offset, n_rounds)[0]


@builtin
def randn4x(seed: Any, offset: Any, n_rounds: int = ROUNDS) -> tuple[Any, ...]:
    uniform = rand4x(seed, offset, n_rounds)
    return (*pair_uniform_to_normal(*uniform[:2]), *pair_uniform_to_normal(*uniform[2:]))
