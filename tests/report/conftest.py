import pytest

from farm.device_sim import load_profile
from farm.devices.simulated import SimulatedDevice
from farm.devices.workbench import Workbench
from farm.kernels import tiled_of
from farm.ops import OPS
from farm.store.rows import result_row
from farm.store.store import Store


@pytest.fixture
def record(workspace):
    """Store rows as a run of a job with these devices. Columns left out have plain values."""

    digest = load_profile("ascend910b3").digest

    def record(rows, devices="[ascend910b3]", job="job"):
        text = f"devices: {devices}\nsweeps: [{{op: add, shapes: [[8]]}}]\n"
        with Store().start_run(job, text=text, planned=len(rows), path=workspace / "j.yaml") as run:
            for number, row in enumerate(rows):
                trial = f"trial{number:03}"
                usual = {
                    **dict.fromkeys(("trial_id", "base_trial_id", "program_hash"), trial),
                    **{"problem_id": "p", "device": "ascend910b3", "timing": "simulated"},
                    **{"op": "add", "kernel": "tiled", "shape": [64, 64], "dtype": "float32"},
                    **{"tile": "[8,8]", "loop_order": "ij", "params": "{}", "status": "passed"},
                    **{"runtime_us": 10.0, "flops": 1000, "min_bytes": 4000},
                    "profile_digest": digest,
                }
                run.append(usual | row)
            run.finish()

    return record


@pytest.fixture
def simulate():
    """The row of a trial that the simulator timed."""

    def simulate(name, shape, dtype, tile, profile, **params):
        op = OPS[name]
        case, device = tiled_of(op).case(shape, dtype, tile, **params), SimulatedDevice(profile)
        outcome = Workbench().run(tiled_of(op), case, device, verify=False)
        problem = f"{name}{shape}{dtype}{params}"
        return result_row(outcome, device, case, op=name, problem_id=problem)

    return simulate
