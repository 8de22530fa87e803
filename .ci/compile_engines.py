"""Fill the engines' cache. It needs neither torch nor Ray, so it can run while they install."""

import numpy as np

from farm.device_sim import load_profile
from farm.device_sim.hazards import check_hazards
from farm.device_sim.timing import time_program
from farm.device_sim.values import run_program
from farm.ops import OPS

chip, add = load_profile("ascend910b3"), OPS["add"]
program = add.build(add.case([8], tile=[8]), chip)
run_program(program, [np.zeros(8, "float32")] * 2)
time_program(program, chip)
check_hazards(program)
