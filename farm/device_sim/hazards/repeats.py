"""Whether cores that write to one place write the same values.

The Program is run on random inputs, with each of those writes also copied to a log. So the answer
does not depend on the data of one launch.
"""

from dataclasses import replace
from math import prod

import numpy as np

from farm.device_sim import isa, limits
from farm.device_sim.dtypes import DTYPES
from farm.device_sim.program import Program, Tensor
from farm.device_sim.scalars import encode_all, round_up
from farm.device_sim.values import empty_array, run_program
from farm.device_sim.views import dense_strides

_PERIOD = 65_521  # of the random inputs. It is prime, so that no two tiles of a tensor are alike.
# Few functions overflow on the first range of inputs. The others get past a ReLU, clamp or cast.
_RANGES = ((0.05, 1.0), (-4.0, 4.0), (-3000.0, 3000.0))


def first_unequal(program: Program, pairs: np.ndarray) -> int | None:
    """The first pair of instructions whose writes differ where they overlap, if there is one.

    Each must run only once, on views that are constants.
    """
    addresses = np.unique(pairs)
    views = program.views[program.code[addresses, isa.DESTINATION]]
    logging, starts = _with_log(program, addresses, views)
    size_bytes = sum(tensor.size_bytes for tensor in logging.tensors)
    limits.check_host_memory("comparing the writes", size_bytes, "use a smaller shape")
    inputs = [(n, tensor) for n, tensor in enumerate(program.tensors) if tensor.role == "input"]
    logs = np.array(
        [
            run_program(logging, [_random(*numbered, bounds) for numbered in inputs])[-1]
            for bounds in _RANGES
        ]
    )

    def written(number: int) -> tuple[np.ndarray, np.ndarray]:
        """The address of each element, and its bits in each run."""
        view = views[number]
        size, (offset, *rest) = view[isa.ELEMENT_BYTES], (view[isa.OFFSET :] >> 1).tolist()
        along = np.ix_(
            *(np.arange(n) * step for n, step in zip(rest, rest[isa.RANK :], strict=False))
        )
        places = view[isa.BASE] + (offset + np.ravel(sum(along))) * size
        return places, logs[:, starts[number] :][:, : len(places) * size].view(f"u{size}").T

    for number, pair in enumerate(np.searchsorted(addresses, pairs)):
        (places, bits), (other_places, other_bits) = map(written, pair)
        if not np.array_equal(places, other_places):
            _, ours, theirs = np.intersect1d(places, other_places, return_indices=True)
            bits, other_bits = bits[ours], other_bits[theirs]
        if bits.dtype != other_bits.dtype or not len(bits) or not np.array_equal(bits, other_bits):
            return number
    return None


def _with_log(
    program: Program, addresses: np.ndarray, views: np.ndarray
) -> tuple[Program, list[int]]:
    """The Program with each of these writes also stored to a log, and where each lies in it."""
    starts, logged = [0], views.copy()
    for view in logged:
        extents = (view[isa.EXTENTS : isa.STRIDES] >> 1).tolist()
        view[[isa.MEMORY, isa.TENSOR, isa.BASE]] = isa.GM, len(program.tensors), starts[-1]
        view[isa.OFFSET :] = encode_all((0, *extents, *dense_strides(extents)))
        starts.append(starts[-1] + round_up(prod(extents) * int(view[isa.ELEMENT_BYTES]), 8))
    code = program.code.copy()
    jumps = code[:, isa.OPCODE] == isa.SKIP_UNLESS
    code[jumps, isa.SKIP_JUMP] += np.searchsorted(addresses, code[jumps, isa.SKIP_JUMP])
    stores = [
        (isa.STORE, isa.MTE3, len(program.views) + number, source, isa.NO_VIEW, 0)
        for number, source in enumerate(code[addresses, isa.DESTINATION])
    ]
    before = np.insert(np.arange(len(code)), addresses + 1, addresses)
    logging = replace(
        program,
        code=np.insert(code, addresses + 1, stores, axis=0),
        views=np.concatenate([program.views, logged]),
        lines=tuple(program.lines[address] for address in before),
        tensors=(*program.tensors, Tensor("log", (starts[-1],), "uint8", "output")),
    )
    return logging, starts


def _random(seed: int, tensor: Tensor, bounds: tuple[float, float]) -> np.ndarray:
    values: np.ndarray = np.random.default_rng(seed).uniform(*bounds, _PERIOD).astype(np.float32)
    if tensor.dtype == "bfloat16":
        values = values.view(np.uint32) >> 16
    elif not DTYPES[tensor.dtype].is_float:
        values = values > 0.5 if tensor.dtype == "bool" else (20 * values).astype(np.int64)
    return np.resize(values.astype(empty_array(tensor).dtype), tensor.shape)
