import pytest

from farm.base.errors import InputError
from farm.device_sim import builtin_profiles, load_profile
from farm.devices import REAL_DEVICES


@pytest.mark.parametrize(
    ("name", "cores", "clock_mhz", "l2_mib"),
    [("b1", 24, 1850, 192), ("b2", 24, 1800, 192), ("b3", 20, 1800, 192), ("b4", 20, 1500, 96)],
)
def test_builtin_profiles_mark_every_constant(name, cores, clock_mhz, l2_mib):
    chip = load_profile(f"ascend910{name}")
    assert chip.name in builtin_profiles()
    assert (chip.cube_cores, chip.vector_cores) == (cores, 2 * cores)
    assert (chip.clock_mhz, chip.l2_bytes) == (clock_mhz, l2_mib << 20)
    assert set(chip.basis) == set(chip.constants())


def test_a_file_extends_a_builtin_or_its_neighbour(tmp_path):
    (tmp_path / "base.yaml").write_text("extends: ascend910b3\nfitted: {hbm_gb_per_s: 1000}\n")
    (tmp_path / "mine.yaml").write_text("extends: base.yaml\nclock_mhz: 1650\n")
    chip = load_profile(tmp_path / "mine.yaml")
    assert (chip.name, chip.clock_mhz, chip.hbm_gb_per_s, chip.cube_cores) == (
        "mine",
        1650,
        1000,
        20,
    )
    assert (chip.basis["clock_mhz"], chip.basis["hbm_gb_per_s"]) == ("assumed", "fitted")
    assert chip.digest != load_profile(tmp_path / "base.yaml").digest


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("extends: ascend910b3\nfitted:\n  clok_mhz: 5\n", r"mine.yaml:3: .*clock_mhz"),
        ("extends: ascend910b3\nclock_mhz: -5\n", r"mine.yaml:2: .*-5"),
        ("extends: ascend910b3\nline_bytes: 500\n", r"mine.yaml:2: .*power of two"),
        ("extends: ascend910b3\nclock_mhz: 1\nfitted: {clock_mhz: 2}\n", "set twice"),
        ("extends: ascend910c3\n", r"mine.yaml:1: .*ascend910b3"),
        ("extends: mine.yaml\n", "circle"),
        ("clock_mhz: 1650\n", "no value for cube_cores"),
    ],
)
def test_a_wrong_profile_is_explained(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_profile(tmp_path / "mine.yaml")


@pytest.mark.parametrize("name", [*builtin_profiles(), *REAL_DEVICES, "Ascend910B3"])
def test_a_file_cannot_take_a_devices_name(tmp_path, name):
    text = "extends: ascend910b3\nclock_mhz: 1000\n"
    (tmp_path / f"{name}.yaml").write_text(text)
    with pytest.raises(InputError, match=f"'{name}' is the name of a built-in .* rename the file"):
        load_profile(tmp_path / f"{name}.yaml")
    (tmp_path / "mine.yaml").write_text(f"{text}name: {name}\n")
    with pytest.raises(InputError, match=r"mine\.yaml: .* change its `name`"):
        load_profile(tmp_path / "mine.yaml")


def test_a_file_named_after_a_builtin_loads_where_no_results_can_mix(tmp_path):
    file = tmp_path / "ascend910b3.yaml"
    file.write_text("extends: ascend910b3\n")
    assert load_profile(file).digest == load_profile("ascend910b3").digest
    file.write_text("extends: ascend910b3\nclock_mhz: 1000\nname: slow\n")
    assert load_profile(file).name == "slow"
    file.write_text("extends: ascend910b3\nclock_mhz: 1000\n")
    (tmp_path / "mine.yaml").write_text("extends: ascend910b3.yaml\n")
    assert load_profile(tmp_path / "mine.yaml").clock_mhz == 1000


def test_a_file_that_extends_nothing_takes_missing_constants_from_the_910b(tmp_path):
    chip = load_profile("ascend910b3")
    given = {n: v for n, v in chip.constants().items() if n != "bank_conflict_cycles"}
    (tmp_path / "mine.yaml").write_text("".join(f"{n}: {v}\n" for n, v in given.items()))
    assert load_profile(tmp_path / "mine.yaml").digest == chip.digest
