"""Every command's help ends on examples that it would accept, and `farm devices` names families."""

import json
import shlex

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from farm.cli import app


def commands(command, path=()):
    yield path
    for name, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, (*path, name))


ROOT = get_command(app)


def parse(words):
    """Raises Click's error for a command, option or value that is not valid. Runs nothing."""
    command = ROOT
    while words and words[0] in getattr(command, "commands", {}):
        command, words = command.commands[words[0]], words[1:]
    assert command is not ROOT
    command.make_context("farm", words)


def printed(*words):
    done = CliRunner().invoke(app, words)
    assert done.exit_code == 0, done.output
    return done.output


@pytest.mark.parametrize("path", list(commands(ROOT)), ids=" ".join)
def test_the_help_has_examples_that_parse(path):
    heading, *examples = printed(*path, "--help").rpartition("\n\n")[2].splitlines()
    assert "Example" in heading and examples and max(map(len, examples)) <= 80
    for example in examples:
        program, *words = shlex.split(example.partition(" > ")[0], comments=True)
        assert program == "farm" and tuple(words[: len(path)]) == path
        if words[-1] != "--help":
            parse(words)


def test_a_wrong_example_would_be_caught():
    with pytest.raises(Exception, match="No such option"):
        parse(["summary", "--everything"])


def test_devices_gives_each_chips_family_and_memory():
    rows = {line.split()[0]: line.split()[1:4] for line in printed("devices").splitlines() if line}
    assert rows["ascend910b4"] == ["A2", "32", "GiB"]
    assert rows["ascend910_9391"] == ["A3", "64", "GiB"]
    assert rows["ascend950"] == ["950", "128", "GiB"]
    for name, listed in (("Atlas A3", "ascend910_93"), ("910b2c", "ascend910b2c"), ("cpu", "cpu")):
        found = json.loads(printed("devices", name, "--format", "json"))
        assert [row["device"] for row in found] == [n for n in rows if n.startswith(listed)]
