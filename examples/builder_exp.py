"""A kernel that is written with the builder: `python examples/builder_exp.py`."""

import numpy as np

from farm.device_sim import Builder, clipped, load_profile
from farm.device_sim.timing import time_program
from farm.device_sim.values import run_program

chip = load_profile("ascend910b3")
builder = Builder(chip)
x = builder.tensor("x", [1000, 256], "float32", "input")
y = builder.tensor("y", [1000, 256], "float32", "output")
with builder.cores("vector", 8):
    slots = builder.buffer("rows", "ub", [16, 256], "float32", slots=2)
    for task in builder.tasks(63):
        start, shape = [task * 16, 0], [clipped(task * 16, 16, 1000), 256]
        tile = slots.next(shape)
        builder.copy(tile, x.window(start, shape))
        builder.vector("exp", tile, tile)
        builder.copy(y.window(start, shape), tile)
program = builder.finish()

print(f"{time_program(program, chip).runtime_us:.2f} simulated µs")
(result,) = run_program(program, [np.zeros((1000, 256), "float32")])
assert (result == 1).all()
