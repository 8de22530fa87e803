"""Random kernels give what NumPy gives for the same text.

Values move through the planned buffers, so a buffer that is given away too early shows here. All
numbers are small integers, which every dtype holds exactly.
"""

import random
import runpy
from types import SimpleNamespace

import numpy as np
import pytest
import torch

SIDE, BLOCKS, TILES, OUTPUTS = 16, 3, "abcd", 6
SQUARE = SIDE * SIDE

HEAD = f"""
import triton
import triton.language as tl

@triton.jit
def kernel(data, picks, out, n):
    block = tl.program_id(0)
    i, j = tl.arange(0, {SIDE})[:, None], tl.arange(0, {SIDE})[None, :]
    own = out + block * {OUTPUTS * SQUARE} + i * {SIDE} + j
    moving = data + i * {SIDE} + j
    a, b, c = tl.load(moving), tl.load(moving + 3), tl.load(moving + block)
    d = tl.zeros(({SIDE}, {SIDE}), tl.float32)
    s, t, f = block, tl.load(picks + block), 1.0
    keep = a > b
"""

EXPRESSIONS = [
    *("{x} + {y}", "{x} - {y}", "{x} * {y}", "-{x}", "{x} + f", "{x} + s", "tl.maximum({x}, {y})"),
    *("tl.trans({x})", "{x} + tl.trans({x})", "tl.flip({x}, 1)", "tl.sort({x}, 1)"),
    *("tl.where({x} > {y}, {z}, 1.0)", "tl.where(keep, {x}, {y})", "tl.where(i < j + s, {x}, {y})"),
    *("{x} - tl.max({y}, 1)[:, None]", "{x} + tl.sum({y}, 0)[None, :]", "tl.cumsum({x}, 0)"),
    "{x} + tl.argmax({y}, 1)[:, None]",
    f"tl.reshape(tl.trans(tl.reshape({{x}}, (4, {SQUARE // 4}))), ({SIDE}, {SIDE}))",
    f"tl.broadcast_to(tl.min({{x}}, 0)[None, :], ({SIDE}, {SIDE}))",
    f"tl.full(({SIDE}, {SIDE}), 2.0, tl.float32)",
    "tl.insert_slice({x}, tl.extract_slice({y}, (s & 7, 1), (4, 8), (1, 1)), "
    "(2, t & 3), (4, 8), (1, 1))",
    *("tl.load(moving)", "tl.load(moving, mask=(i < n - s) & (j >= t), other=3.0)"),
    *("tl.load(moving + t, mask=keep, other=-1.0)", f"tl.load(data + j * {SIDE} + i + s)"),
    f"tl.load(data + tl.load(picks + i) * {SIDE} + j, mask=i < n, other=0.0)",
    "tl.load(data + tl.load(picks + i + j) + s)",
    "tl.load(own + {slot})",
]
PRODUCTS = [
    "tl.dot({x}, {y})",
    "{z} + tl.dot({x}, tl.trans({y}))",
    "tl.dot(tl.load(moving), {x})",
    f"tl.dot(tl.full(({SIDE}, {SIDE}), 1.0, tl.float32), {{x}}) + 1.0",
]
STATEMENTS = [
    *("{x}, {y} = {y}, {x}", "{x} = {y}", "keep = {x} < {y}", "keep = keep ^ ({x} > 0)"),
    *("s, t = t, s", "s = (s + t + 1) % 7", "t = tl.load(picks + s)", "moving += s"),
    *("f = tl.max({x})", "t = tl.sum((tl.abs({x}) > 3).to(tl.int32)) % 5"),
    *("tl.store(own + {slot}, {x})", "tl.store(own + {slot}, {x}, mask=(i >= s) & (j < n))"),
    *("tl.store(own + {slot}, {x}, mask=keep)", "tl.atomic_add(own + {slot}, {x})"),
]


def statements(chance, depth, expressions):
    for _ in range(chance.randint(2, 6 if depth else 10)):
        x, y, z = (chance.choice(TILES) for _ in range(3))
        names = {"x": x, "y": y, "z": z, "slot": chance.randrange(OUTPUTS) * SQUARE}
        roll, counter = chance.random(), f"k{depth}"
        if roll < 0.2 and depth < 2:
            heads = [f"for {counter} in range({bounds}):" for bounds in ("3", "t % 3", "2, -1, -2")]
            head = chance.choice([*heads, "if s > 2:", "if f > 3:", f"while {counter} < s % 3:"])
            yield from (f"{counter} = 0", head)
            yield from (f"    {line}" for line in statements(chance, depth + 1, expressions))
            if head.startswith("while"):
                yield f"    {counter} += 1"
            elif head.startswith("if") and chance.random() < 0.5:
                yield "else:"
                yield from (f"    {line}" for line in statements(chance, depth + 1, expressions))
        elif roll < 0.45:
            yield chance.choice(STATEMENTS).format(**names)
        else:
            value = chance.choice(expressions).format(**names)
            can_grow = any(sign in value for sign in ("+", "*", " - ", "sum", "dot", "own"))
            yield f"{chance.choice(TILES)} = " + (f"({value}) % 9" if can_grow else value)


def kernel_text(seed):
    chance = random.Random(seed)
    body = list(statements(chance, 0, EXPRESSIONS + PRODUCTS * 4 * (seed % 2)))
    body += [f"tl.store(own + {n * SQUARE}, {x})" for n, x in enumerate(chance.sample(TILES, 2))]
    return HEAD + "".join(f"    {line}\n" for line in body)


class Tile(np.ndarray):
    """Triton's remainder and its `+=`, which makes a new tile."""

    def __mod__(self, other):
        return np.fmod(self, other)

    def __iadd__(self, other):
        return self + other

    def to(self, dtype):
        return self.astype(dtype)


def in_numpy(text, memory, addresses, n):
    """Pointers are places in the one array `memory`."""

    def tile(x):
        return np.array(x).view(Tile)

    def store(places, x, mask=True):
        memory[places] = np.where(mask, x, memory[places])

    def load(places, mask=True, other=0):
        x = np.where(mask, memory[places], other)
        return tile(x.astype(int) if np.max(places) < addresses["data"] else x)

    def window(starts, sizes):
        return tuple(slice(a, a + b) for a, b in zip(starts, sizes, strict=True))

    def insert_slice(whole, part, starts, sizes, _):
        whole = tile(whole)
        whole[window(starts, sizes)] = part
        return whole

    names = (
        "maximum flip sort where max min sum cumsum argmax reshape broadcast_to full zeros abs dot"
    )
    tl = SimpleNamespace(
        **{n: lambda *a, n=n: tile(getattr(np, n)(*a)) for n in [*names.split(), "arange"]},
        **{"load": load, "store": store, "trans": np.transpose, "insert_slice": insert_slice},
        atomic_add=lambda places, x: store(places, memory[places] + x),
        extract_slice=lambda x, starts, sizes, _: x[window(starts, sizes)],
        float32=np.float32,
        int32=np.int32,
    )
    exec(text[text.index("def kernel") :], scope := {"tl": tl})
    for block in range(BLOCKS):
        tl.program_id = lambda axis, block=block: block
        scope["kernel"](**addresses, n=n)


@pytest.mark.parametrize("seed", range(100))
def test_a_random_kernel_agrees_with_numpy(seed, tmp_path):
    text = kernel_text(seed)
    picks = torch.randint(0, 7, (2 * SIDE,), dtype=torch.int32)
    data, out = torch.randint(-8, 9, (8 * SQUARE,)).float(), torch.ones(BLOCKS * OUTPUTS * SQUARE)
    memory = torch.cat([picks, data, out]).numpy()
    addresses = {"picks": 0, "data": len(picks), "out": len(picks) + len(data)}
    in_numpy(text, memory, addresses, 13)

    (tmp_path / "kernel.py").write_text(text)
    kernel, out = runpy.run_path(tmp_path / "kernel.py")["kernel"], out.npu()
    kernel[(BLOCKS,)](data.npu(), picks.npu(), out, 13, multibuffer=seed % 3 > 0)
    assert np.array_equal(out.cpu().numpy(), memory[addresses["out"] :]), text
