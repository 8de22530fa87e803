import re
from pathlib import Path

from farm.device_sim import load_profile

PAGE = (Path(__file__).parents[2] / "docs" / "simulator.md").read_text(encoding="utf-8")


def block(language):
    return re.search(f"```{language}\n(.*?)```", PAGE, re.DOTALL)[1]


def test_the_builder_example_runs(capsys):
    exec(block("python"), {})
    assert capsys.readouterr().out.endswith("simulated µs\n")


def test_the_profile_example_loads(tmp_path):
    (tmp_path / "mine.yaml").write_text(block("yaml"))
    assert load_profile(tmp_path / "mine.yaml").clock_mhz == 1650
