"""Each example checks itself against torch."""

import runpy
from pathlib import Path

import pytest

EXAMPLES = sorted(Path(__file__).parents[3].glob("examples/triton_*.py"))


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_runs_with_no_warning_and_no_scalar_loop(example, launches, capsys):
    runpy.run_path(str(example), run_name="__main__")
    assert "with torch" in capsys.readouterr().out
    assert launches
    assert not any(launch.compiled.notes for launch in launches)
