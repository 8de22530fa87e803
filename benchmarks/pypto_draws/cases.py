"""Random cases of the built-in ops under `target: pypto`."""

from random import Random
from typing import Any

from farm.base.errors import InputError
from farm.kernels import tiled_of
from farm.kernels.targets import PYPTO
from farm.kernels.targets.target import WIDENING_SCHEMES
from farm.ops import OPS
from farm.ops.case import Case

from .tiles import cube_tile, product_shape, vector_shape, vector_tile

Problem = tuple[list[int], dict[str, Any]]  # a shape and params
WITH_SOURCE = [name for name, op in OPS.items() if not PYPTO.why_no_kernel(op, {})]
# The products and attention have the most branches, so they are drawn more often.
_WEIGHTS = {"matmul": 6, "quant_matmul": 3, "grouped_matmul": 2, "attention": 3, "transpose": 2}


def _vector_problem(random: Random, name: str) -> Problem:
    op, known = OPS[name], tiled_of(OPS[name]).params
    shape = vector_shape(
        random, random.choice([r for r in (1, 2, 2, 2, 2, 3, 3, 4) if r in op.ranks])
    )
    params: dict[str, Any] = {}
    if "layout" in known and len(shape) == 2 and random.random() < 0.15:
        params["layout"] = "ji"
    if "axis" in known and random.random() < 0.4:
        params["axis"] = random.randrange(len(shape))
    if "b_shape" in known and random.random() < 0.5:
        params["b_shape"] = "x".join(str(random.choice((1, size))) for size in shape)
    if "b_dtype" in known and random.random() < 0.2:
        params["b_dtype"] = "float32"
    if "out_dtype" in known:
        params["out_dtype"] = random.choice(op.dtypes)
    return shape, params


def _product_problem(random: Random, name: str, dtype: str) -> Problem:
    known = tiled_of(OPS[name]).params
    params: dict[str, Any] = {
        flag: random.random() < 0.25 for flag in ("a_trans", "b_trans", "bias") if flag in known
    }
    if "out_dtype" in known and random.random() < 0.3:
        params["out_dtype"] = "float32"
    if "scheme" in known:
        params["scheme"] = random.choice(("none", "w8a8", "w8a8", "w8a16", "w4a16"))
    batches = [random.randint(2, 4)] if name == "grouped_matmul" else random.choice(([], [], [2]))
    m, k, n = product_shape(random)
    # With no NPU the compiler takes every tensor for ND, so it cannot judge which may be NZ.
    if dtype != "float32" and not (k % 32 or n % 32) and random.random() < 0.3:
        params["b_format"] = "nz" if params.get("scheme") not in WIDENING_SCHEMES else "nd"
    return [*batches, m, k, n], params


def _attention_problem(random: Random) -> Problem:
    queries, keys = random.choice(((1, 512), (1, 1000), (64, 256), (256, 256), (200, 333)))
    params: dict[str, Any] = {"causal": random.random() < 0.4, "kv_heads": random.choice((1, 2, 4))}
    if random.random() < 0.3:
        params["page_size"] = random.choice((32, 128))
    return [random.randint(1, 2), 4, queries, keys, random.choice((64, 80, 128, 256))], params


def random_problem(random: Random, name: str) -> Case:
    """A case that has no tile yet."""
    op = OPS[name]
    while True:
        dtype = "float32" if name == "qr" else random.choice(op.dtypes)
        if name == "attention":
            shape, params = _attention_problem(random)
        elif name == "qr":
            shape, params = [random.choice((16, 40, 64)), random.choice((16, 24, 32))], {}
        elif op.is_product:
            shape, params = _product_problem(random, name, dtype)
        else:
            shape, params = _vector_problem(random, name)
        try:
            return tiled_of(op).case(shape, dtype, target="pypto", **params)
        except InputError:  # the op does not have these params together
            continue


def random_case(random: Random) -> tuple[str, Case]:
    (name,) = random.choices(WITH_SOURCE, [_WEIGHTS.get(name, 1) for name in WITH_SOURCE])
    problem = random_problem(random, name)
    shape, params = list(problem.shape), dict(problem.params)
    if name == "attention":
        tile: Any = [random.choice((16, 48, 64, 128, 256)), random.choice((64, 96, 128, 512, 1024))]
        params["kv_splits"] = random.choice((1, 1, 2))
    elif name == "qr":
        tile = [random.choice((8, 16, 32)), random.choice((16, 32, 64)), random.choice((16, 32))]
    elif OPS[name].is_product:
        tile, params["split_k"] = cube_tile(random, shape[-3:]), random.choice((1, 1, 1, 2))
    elif params.get("layout") == "ji":
        tile = vector_tile(random, shape[::-1])[::-1]
    else:
        tile = vector_tile(random, shape)
    return name, tiled_of(OPS[name]).case(shape, problem.dtype, tile, **params)
