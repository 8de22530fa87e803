"""Each example checks itself against torch, and the vendor's compiler builds it."""

import runpy
from pathlib import Path

import pytest

from farm.board.compilers.asking import Judges
from farm.board.compilers.requests import request_for
from farm.frontends.triton.portable import portable_launch

EXAMPLES = sorted(Path(__file__).parents[3].glob("examples/triton_*.py"))


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_runs_cleanly_and_builds(example, launches, capsys, real_compiler):
    runpy.run_path(str(example), run_name="__main__")
    assert "with torch" in capsys.readouterr().out
    assert launches
    assert not any(launch.compiled.notes for launch in launches)
    requests = [
        request_for(each.call.profile, **portable_launch(each.kernel, each.call.given.forms, {}))
        for each in launches
    ]
    with Judges(real_compiler("triton")) as judges:
        assert [answer for answer in judges.answers(requests) if not answer.compiled] == []
