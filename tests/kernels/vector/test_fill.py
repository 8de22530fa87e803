import numpy as np
import pytest

from farm.device_sim import load_profile
from farm.device_sim.timing import time_program
from farm.device_sim.values import run_program
from farm.kernels import tiled_of
from farm.ops import OPS

FILL, PROFILE = OPS["fill"], load_profile("ascend910b3")


@pytest.mark.parametrize("layout", ["ij", "ji"])
@pytest.mark.parametrize("order", ["ij", "ji"])
@pytest.mark.parametrize(
    ("shape", "tile"), [((3, 60_001), ()), ((60_001, 3), ()), ((1, 1), ()), ((45, 70), (16, 32))]
)
def test_every_element_is_the_sum_of_its_indices(shape, tile, order, layout):
    case = tiled_of(FILL).case(shape, tile=tile, loop_order=order, layout=layout)
    [out] = run_program(tiled_of(FILL).program(case, PROFILE), [])
    np.testing.assert_array_equal(out.T if layout == "ji" else out, np.indices(shape).sum(0))


@pytest.mark.parametrize(("layout", "across"), [("ij", "ji"), ("ji", "ij")])
def test_the_order_that_follows_the_layout_is_faster(layout, across):
    cases = (
        tiled_of(FILL).case((1024, 1024), loop_order=o, layout=layout) for o in (layout, across)
    )
    along_us, across_us = (
        time_program(tiled_of(FILL).program(c, PROFILE), PROFILE).runtime_us for c in cases
    )
    assert across_us > 3 * along_us
