import re
import runpy
from pathlib import Path

from farm.device_sim import load_profile

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "simulator.md").read_text(encoding="utf-8")


def test_the_builder_example_runs(capsys):
    runpy.run_path(str(ROOT / "examples" / "builder_exp.py"))
    assert capsys.readouterr().out.endswith("simulated µs\n")


def test_the_profile_example_loads(tmp_path):
    (tmp_path / "mine.yaml").write_text(re.search("```yaml\n(.*?)```", PAGE, re.DOTALL)[1])
    assert load_profile(tmp_path / "mine.yaml").clock_mhz == 1650
