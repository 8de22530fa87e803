"""The README's commands work as it shows them, and every shipped job can be read."""

import re
import shlex
from pathlib import Path

import pytest

from farm.jobs.job import load_job

ROOT = Path(__file__).parents[2]
README = (ROOT / "README.md").read_text()
JOBS = sorted([*ROOT.glob("configs/*.yaml"), *ROOT.glob("examples/*.yaml")])

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("workspace", "warm_starts")]


def blocks(language, text=README):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def test_the_commands_run_and_print_what_is_shown(command):
    command("init")
    [what_make_runs] = re.findall(r"\$\(BIN\)/(farm submit .*)", (ROOT / "Makefile").read_text())
    lines = [line for line in "".join(blocks("sh")).splitlines() if line.startswith("farm ")]
    # Ray has tests of its own, and would only make this one slower.
    commands = [f"{what_make_runs} --local", *lines]
    printed = [command(*shlex.split(line, comments=True)[1:]).stdout for line in commands]
    assert blocks("yaml")[0] == Path("configs/first.yaml").read_text()
    assert blocks("text")[0] in printed[1]
    assert "<html" in Path("report.html").read_text()


@pytest.mark.parametrize("job", JOBS, ids=lambda job: job.stem)
def test_a_shipped_job_is_read(job):
    assert load_job(job).expected_trials > 1


def test_the_tutorial_runs_as_written(command):
    text = (ROOT / "docs/tutorial.md").read_text()
    [config] = blocks("json", text)
    # A smaller vocabulary changes no command, and spares the values of a 300 MB weight.
    Path("config.json").write_text(config.replace("151936", "2048"))
    printed = []
    for line in "".join(blocks("sh", text)).splitlines():
        line, _, file = line.partition(" > ")
        arguments = shlex.split(line)[1:]
        printed.append(command(*arguments, *["--local"] * (arguments[0] == "submit")).stdout)
        if file:
            Path(file).write_text(printed[-1])
    *_, timed, validated, pasted = printed
    assert "has times for 33 of 33 trials" in timed
    assert validated.count(" of 3") == 11 == pasted.count("_tile_shapes(")
