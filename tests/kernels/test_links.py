"""Communication: its times by hand, and a job that has it, from the file to its exports."""

from pathlib import Path

import pytest

import farm
from farm.device_sim import builtin_profiles, load_profile
from farm.device_sim.profile import Links
from farm.devices.simulated import SimulatedDevice
from farm.devices.workbench import Workbench
from farm.jobs.job import any_hardware, load_job
from farm.kernels import swept_of
from farm.kernels.trust import trust_in_trial
from farm.ops import OPS

# A link carries 10,000 B in a microsecond, and the network 2,000.
MESH = load_profile("ascend910b3").replace(
    link_gb_per_s=10, link_latency_us=30, link_peer_us=2, network_gb_per_s=2, network_latency_us=100
)
SWITCHED = MESH.replace(switched_links=6)


def outcome(op, cards, size_bytes, chip=MESH):
    kernel = swept_of(OPS[op])
    case = kernel.case([1, size_bytes // 2], "float16", cards=cards)
    return Workbench().run(kernel, case, SimulatedDevice(chip))


@pytest.mark.parametrize(
    ("op", "cards", "size_bytes", "chip", "time_us", "bound"),
    [
        ("all_reduce", 2, 80_000, MESH, 32 + 8, "link_latency"),
        ("all_reduce", 8, 80_000, MESH, 44 + 8, "link_latency"),  # sent whole, in one round
        ("all_reduce", 2, 8_000_000, MESH, 32 + 800, "links"),
        ("all_reduce", 8, 8_000_000, MESH, 2 * (44 + 100), "links"),  # an eighth on each link
        ("all_reduce", 2, 6_000_000, SWITCHED, 32 + 100, "links"),
        ("all_reduce", 4, 8_000_000, SWITCHED, 2 * (36 + 100), "links"),
        ("all_reduce", 16, 8_000_000, MESH, 2 * (44 + 100) + 102 + 500, "network"),
        ("all_reduce", 32, 8_000_000, MESH, 2 * (44 + 100) + 2 * (106 + 375), "network"),
        ("all_to_all", 4, 8_000_000, MESH, 36 + 200, "links"),
        ("all_to_all", 16, 8_000_000, MESH, 102 + 2000 + 44 + 100, "network"),
        ("all_to_all", 2, 8_000, MESH.replace(server_cards=1), 102 + 2, "link_latency"),
    ],
)
def test_times_worked_out_by_hand(op, cards, size_bytes, chip, time_us, bound):
    found = outcome(op, cards, size_bytes, chip)
    assert (found.status, found.bound) == ("unchecked", bound)
    assert found.runtime_us == pytest.approx(time_us)


def test_only_an_all_reduce_within_an_a2_server_has_board_data():
    def has_data(chip, op="all_reduce", cards=8):
        case = swept_of(OPS[op]).case([8, 4096], cards=cards)
        return trust_in_trial(chip, op, "", case, None).board_error is not None

    for chip in map(load_profile, builtin_profiles()):
        is_a2 = chip.name.startswith("ascend910b")
        assert has_data(chip) == is_a2, chip.name
        assert is_a2 or {chip.basis[name] for name in Links.model_fields} == {"assumed"}
        assert chip.server_cards == (16 if chip.name.startswith("ascend910_") else 8)
    a2 = load_profile("ascend910b3")
    assert not (has_data(a2, cards=9) or has_data(a2, "all_to_all") or has_data(MESH))


def test_links_are_in_no_fingerprint_but_communications(workspace):
    def fingerprints(profile):
        Path("mine.yaml").write_text(f"extends: ascend910b3\n{profile}")
        Path("job.yaml").write_text(
            "devices: [mine.yaml]\nsweeps: [{op: all_reduce, shapes: [[8, 64]]},"
            " {op: add, shapes: [[8, 64]], tiles: [[8, 64]]}]"
        )
        return [trial.fingerprint for trial in load_job("job.yaml").trials()]

    usual, faster = fingerprints(""), fingerprints("link_gb_per_s: 50")
    assert (usual[0] == faster[0], usual[1] == faster[1]) == (False, True)


def test_a_copy_of_a_built_in_chip_gets_its_links_unless_it_sets_others(workspace):
    copy = Path("ascend910_9372.yaml")
    copy.write_text("extends: ascend910b3\n")
    assert load_profile(copy).server_cards == 16
    copy.write_text("extends: ascend910b3\nassumed: {server_cards: 4}")
    with pytest.raises(farm.InputError, match="the name of a built-in device"):
        load_profile(copy)


@pytest.mark.parametrize(
    ("device", "more", "message"),
    [
        ("cuda", "", "the real device cuda has none"),
        ("cpu", "", "the real device cpu has none"),
        ("ascend910b3", "tiles: [[8, 8]]", "communication has nothing to tune"),
        ("ascend910b3", "kernel: k.py:f", "your own kernels run on one card"),
        ("ascend910b3", "params: {cards: 1}", "1 is not a whole number from 2"),
        ("ascend910b3", "dtypes: int8", "all_reduce does not take 'int8'"),
    ],
)
def test_wrong_sweeps_are_refused(workspace, device, more, message):
    Path("job.yaml").write_text(
        f"devices: [{device}]\nsweeps: {{op: all_reduce, shapes: [[8, 8]], {more}}}"
    )
    with pytest.raises(farm.InputError, match=message):
        load_job("job.yaml", any_hardware)


JOB = """
verify: {verify}
untimed: [3 layers with no op]
sweeps:
  - {{name: act, op: relu, count: 2, shapes: [[8, 64]], tiles: [[8, 64]]}}
  - {{name: sum, op: all_reduce, count: 4, shapes: {{rows: [8, 16], width: 64}}, where: rows < 9,
      board_us: 900}}
  - {{name: deal, op: all_to_all, count: 3, shapes: [[8, 64]], dtypes: int8, search: guided,
      params: {{cards: 16}}}}
"""


@pytest.mark.slow
def test_a_step_with_communication_is_run_reused_explained_and_exported(workspace):
    Path("job.yaml").write_text(JOB.format(verify=1))
    run = farm.submit("job.yaml", local=True)
    assert run.ok and (run.counts["passed"], run.counts["unchecked"]) == (1, 2)
    [step] = farm.summary().steps
    act, summed, dealt = step.rows.to_pylist()
    assert step.communication_us == pytest.approx(4 * summed["runtime_us"] + dealt["total_us"])
    assert step.total_us == pytest.approx(step.communication_us + 2 * act["runtime_us"])
    assert summed["saving_us"] == 0  # however long it takes on a board
    assert farm.explain(dealt["trial_id"]).runtime_us == dealt["runtime_us"]

    Path("job.yaml").write_text(JOB.format(verify="all"))
    assert farm.dry_run("job.yaml", local=True).reusable == 3

    exported = farm.export(top=1)
    assert exported.trials["op"].to_pylist() == ["relu"]
    assert not any("unchecked" in note for note in exported.notes)
    Path("top.yaml").write_text(exported.job())
    top = load_job("top.yaml")
    assert [(row.sweep, row.launches) for row in top.plan.rows()] == [
        *(("act", 2), ("sum", 4), ("deal", 3))
    ]
    assert top.untimed == ("3 layers with no op",)
