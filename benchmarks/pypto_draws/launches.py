"""Random launches of the kernels in `kernels.py`."""

from random import Random
from typing import Any, NamedTuple

from .tiles import FLOATS, cube_tile, product_shape, vector_shape, vector_tile

FUNCTIONS = ("exp", "log", "sqrt", "rsqrt", "reciprocal", "abs", "relu", "floor", "round", "exp2")
FUNCTIONS += ("expm1", "log1p", "sign", "cos", "tanh", "erf", "clone")


class Launch(NamedTuple):
    kernel: str
    tensors: list[tuple[list[int], str]]  # the shape and dtype of each
    keywords: dict[str, Any]


def elementwise(random: Random) -> Launch:
    shape, dtype = vector_shape(random, random.choice((1, 2, 2, 2, 3))), random.choice(FLOATS)
    x, more = (shape, dtype), {"tile": vector_tile(random, shape)}
    factor = [random.choice((1, size)) for size in shape]
    choices = [
        Launch("scale_and_shift", [x, (factor, dtype), x], more),
        Launch("mix", [x, x, x], more),
        Launch("silu", [x, x], more),
        Launch("leaky", [x, x], more),
        Launch("convert", [x, (shape, random.choice((*FLOATS, "int8", "int32")))], more),
        *(
            Launch("function_of", [x, x], more | {"name": name})
            for name in random.sample(FUNCTIONS, 2)
        ),
    ]
    return random.choice(choices)


def along_an_axis(random: Random) -> Launch:
    shape, dtype = vector_shape(random, random.choice((2, 2, 3))), random.choice(FLOATS)
    x, more = (shape, dtype), {"tile": vector_tile(random, shape)}
    axis, axes = random.randrange(len(shape)), random.sample(range(len(shape)), 2)
    reduced, swapped = [*shape[:axis], 1, *shape[axis + 1 :]], list(shape)
    swapped[axes[0]], swapped[axes[1]] = shape[axes[1]], shape[axes[0]]
    name = random.choice(("sum", "amax", "amin"))
    choices = [
        Launch("reduce", [x, (reduced, dtype)], more | {"name": name, "axis": axis}),
        Launch("masked_softmax", [x, (shape, "bool"), x], more),
        Launch("rms_norm", [x, (shape[-1:], dtype), x], more),
        Launch("transpose", [x, (swapped, dtype)], more | {"axes": axes}),
    ]
    return random.choice(choices)


def on_rows(random: Random) -> Launch:
    shape, dtype = vector_shape(random), random.choice(FLOATS)
    x, more = (shape, dtype), {"tile": vector_tile(random, shape)}
    few = [shape[0], random.choice((2, 8, 16))]
    choices = [
        Launch("standardise", [x, x], more | {"step": random.choice((32, 64, 128))}),
        Launch("rotate_half", [x, x, x], more),
        Launch("route", [(shape, "float32"), (few, "float32"), (few, "int32")], more),
        Launch("pick", [x, (few, "int32"), (few, dtype)], more),
        Launch("mark", [x, (few, "int32"), x], more),
        Launch("embed", [([500, shape[1]], dtype), (shape[:1], "int32"), x], more),
    ]
    return random.choice(choices)


def with_a_product(random: Random) -> Launch:
    (m, k, n), dtype = product_shape(random), random.choice(FLOATS)
    batch, more = random.choice(([], [], [], [2])), {"cube": cube_tile(random, [m, k, n])}
    a, b, out = ([*batch, *sizes] for sizes in ((m, k), (k, n), (m, n)))
    flags, split = [random.random() < 0.3 for _ in "ab"], random.random() < 0.2
    stored = [
        [*each[:-2], *each[:-3:-1]] if flag else each
        for each, flag in zip((a, b), flags, strict=True)
    ]
    operands, result = random.choice([(dtype, dtype), (dtype, "float32"), ("int8", "int32")])
    bias = ([*[1] * len(batch), 1, n], random.choice((dtype, "float32")))
    keys, queries = ([*batch, n, k], dtype), (a, dtype)
    choices = [
        Launch(
            "product",
            [(stored[0], operands), (stored[1], operands), (out, result)],
            more | {"flags": flags, "split": split},
        ),
        Launch("linear", [(a, dtype), (b, dtype), bias, (out, dtype)], more),
        Launch("attend", [queries, keys, keys, queries], more | {"tile": vector_tile(random, out)}),
    ]
    return random.choice(choices)


def random_launch(random: Random) -> Launch:
    return random.choice((elementwise, along_an_axis, on_rows, with_a_product))(random)
