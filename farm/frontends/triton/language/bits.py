"""libdevice's functions of the bits of integers."""

from typing import Any

from farm.frontends.triton.language.arithmetic import computed_in, mapped, where
from farm.frontends.triton.language.casts import cast
from farm.frontends.triton.language.compilation import error
from farm.frontends.triton.language.dtypes import dtype, get_int_dtype, int32, uint32, uint64
from farm.frontends.triton.language.functions import in_libdevice
from farm.frontends.triton.language.tensors import builtin, to_tensor


def _word(x: Any, y: Any) -> dtype:
    word = computed_in(x, y)
    if not word.is_int() or word.int_bitwidth < 32:
        raise error(f"Expected dtype int32, int64 or an unsigned one of their sizes, not {word}")
    return word


def _unsigned(x: Any) -> Any:
    return cast(x, get_int_dtype(_word(x, x).int_bitwidth, signed=False))


def _runs(x: Any) -> list[tuple[int, int]]:
    """Lengths of 1, 2, 4 and so on, each with the mask of every other run of so many bits."""
    bits = x.dtype.int_bitwidth
    lengths = (1 << power for power in range(bits.bit_length() - 1))
    return [(length, ((1 << bits) - 1) // ((1 << length) + 1)) for length in lengths]


@builtin
@in_libdevice
def umulhi(x: Any, y: Any) -> Any:
    word = _word(x, y)
    return cast(mapped("mulhi", get_int_dtype(word.int_bitwidth, signed=False), x, y), word)


@in_libdevice
def mulhi(x: Any, y: Any) -> Any:
    x, y = (cast(each, _word(x, y)) for each in (x, y))
    high = umulhi(x, y)
    return high - where(x < 0, y, 0) - where(y < 0, x, 0) if x.dtype.is_int_signed() else high


@in_libdevice
def popc(x: Any) -> Any:
    for length, mask in _runs(x := _unsigned(x)):
        x = (x & mask) + (x >> length & mask)
    return cast(x, int32)


@in_libdevice
def brev(x: Any) -> Any:
    for length, mask in _runs(word := _unsigned(x)):
        word = (word & mask) << length | word >> length & mask
    return cast(word, to_tensor(x).dtype)


@in_libdevice
def clz(x: Any) -> Any:
    for length, _ in _runs(x := _unsigned(x)):
        x = x | x >> length
    return popc(~x)


@in_libdevice
def ffs(x: Any) -> Any:
    x = _unsigned(x)
    return where(x == 0, 0, popc(x ^ (x - 1)))


@in_libdevice
def byte_perm(x: Any, y: Any, selector: Any) -> Any:
    low, high = (cast(cast(half, uint32), uint64) for half in (x, y))
    both, result = high << 32 | low, to_tensor(0)
    for byte in range(4):
        result |= cast(both >> (selector >> 4 * byte & 7) * 8 & 0xFF, int32) << 8 * byte
    return result


@in_libdevice
def mul24(x: Any, y: Any) -> Any:
    x, y = to_tensor(x), to_tensor(y)
    return (x << 8 >> 8) * (y << 8 >> 8)


@in_libdevice
def sad(x: Any, y: Any, z: Any) -> Any:
    return where(x > y, x - y, y - x) + z


@in_libdevice
def hadd(x: Any, y: Any) -> Any:
    return (x & y) + ((x ^ y) >> 1)


@in_libdevice
def rhadd(x: Any, y: Any) -> Any:
    return (x | y) - ((x ^ y) >> 1)
