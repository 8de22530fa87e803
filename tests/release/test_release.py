"""Programs written against a release keep working, and trials keep their ids.

`surface.json` and `trial_ids.csv` were recorded on the release, by `surface.py` and `replay.py`.
"""

import csv
import json
import runpy
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
RELEASED = json.loads((HERE / "surface.json").read_text())
surface = runpy.run_path(str(HERE / "surface.py"))
replay = runpy.run_path(str(HERE / "replay.py"))


def released(part):
    prefix = f"{part}/"
    entries = {
        n.removeprefix(prefix): entry for n, entry in RELEASED.items() if n.startswith(prefix)
    }
    assert entries
    return entries


def takes_the_same_calls(old, new):
    """Whether every call that suits the parameters `old` means the same with `new`."""
    plain = [each.partition("=")[0] for each in new]
    by_position = [each.partition("=")[0] for each in old if "POSITIONAL" in each]
    # A parameter may gain a default, but may not lose or change one.
    kept = all(each in new or each in plain for each in old)
    added = [each for each, name in zip(new, plain, strict=True) if not {each, name} & set(old)]
    optional = all("=" in each or "VAR_" in each for each in added)
    return kept and optional and plain[: len(by_position)] == by_position


@pytest.mark.parametrize(
    ("new", "compatible"),
    [
        (["a:POSITIONAL_OR_KEYWORD=0", "b:KEYWORD_ONLY=1", "c:KEYWORD_ONLY=2"], True),
        (["a:POSITIONAL_OR_KEYWORD", "b:KEYWORD_ONLY=2"], False),
        (["a:POSITIONAL_OR_KEYWORD", "b:KEYWORD_ONLY"], False),
        (["a:POSITIONAL_OR_KEYWORD"], False),
        (["a:POSITIONAL_OR_KEYWORD", "b:KEYWORD_ONLY=1", "c:KEYWORD_ONLY"], False),
        (["c:POSITIONAL_OR_KEYWORD=0", "a:POSITIONAL_OR_KEYWORD=0", "b:KEYWORD_ONLY=1"], False),
    ],
)
def test_a_changed_signature_is_noticed(new, compatible):
    assert takes_the_same_calls(["a:POSITIONAL_OR_KEYWORD", "b:KEYWORD_ONLY=1"], new) == compatible


def test_python_names_and_their_arguments_are_kept():
    now, then = surface["python_names"](), released("python")
    assert sorted(then.keys() - now.keys()) == []
    changed = {
        name: (old, now[name])
        for name, old in then.items()
        if old is not None and not takes_the_same_calls(old, now[name] or [])
    }
    assert changed == {}


@pytest.mark.parametrize("part", surface["LISTS"])
def test_every_entry_is_kept(part, warm_starts):
    now = surface["LISTS"][part]()
    lost = {name: set(old) - set(now.get(name, ())) for name, old in released(part).items()}
    assert {name: entries for name, entries in lost.items() if entries} == {}


@pytest.mark.parametrize("job", [*replay["RUN"], *replay["ONLY_NAMED"]])
def test_trials_keep_their_ids(job, warm_starts):
    with (HERE / "trial_ids.csv").open() as file:
        recorded = [row for row in csv.reader(file) if row[0] == Path(job).stem]
    assert len(recorded) > 20
    assert [row[:3] for row in replay["replayed"](job)] == recorded
