import pytest

from farm import InputError
from farm.device_sim import builtin_profiles, load_profile
from farm.device_sim.families import chip_named, family_of
from farm.jobs.job import load_job

NAMES = {
    "ascend910b3": ["A2", "Atlas A2", "atlas-a2", "910B", "Ascend 910B", "910b3", "Ascend910B3"],
    "ascend910_9382": ["a3", "Atlas A3", "910C", "ascend910c", "Ascend910_93"],
    "ascend950": ["950", "Ascend 950", "950PR", "A5"],
    "ascend950dt_9571": ["950DT"],
    "ascend910b4-1": ["910B4-1"],
    "ascend910_9362": ["910_9362"],
    "ascend910b3@1650": ["Atlas A2@1650"],
}


@pytest.mark.parametrize("chip", NAMES)
def test_a_name_as_people_type_it_selects_its_chip(chip):
    assert {load_profile(name).name for name in NAMES[chip]} == {chip}


def test_each_chip_is_of_the_family_that_its_profile_describes():
    for name in builtin_profiles():
        assert family_of(name).name in load_profile(name).description


def test_a_servers_name_gets_the_chips_of_its_family():
    with pytest.raises(InputError, match=r"The A3 chips are ascend910_9362, .*9392;"):
        load_profile("Atlas 800I A3")


def test_among_a_runs_devices_a_family_means_its_only_member():
    assert chip_named("A2", ["ascend910b1", "ascend950"]) == "ascend910b1"
    assert chip_named("A2", ["ascend910b1", "ascend910b4"]) is None


def test_trials_have_the_ids_of_the_chip_that_is_meant(tmp_path):
    def trials(devices):
        text = f"devices: [{devices}]\nsweeps: [{{op: add, shapes: [[8, 64]], tiles: [[8, 64]]}}]"
        (tmp_path / "job.yaml").write_text(text)
        return [trial.trial_id for trial in load_job(tmp_path / "job.yaml").trials()]

    assert trials("Atlas A2, 950, 910_9362") == trials("ascend910b3, ascend950, ascend910_9362")
