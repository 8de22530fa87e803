import json
import sys
from pathlib import Path

import pytest

from farm.board.compilers import asking

# It runs a kernel as plain Python on the host's tensors, and treats a tile's rows as `rules` say.
MADE_UP_PYPTO = """
import json, os, signal, time
from pathlib import Path
from types import SimpleNamespace

HOME = Path(__file__).parents[1]
platform = SimpleNamespace(npuarch="DAV_2201")
RunMode, CompStage, DT_FP32 = SimpleNamespace(SIM=1), SimpleNamespace(EXECUTE_GRAPH=3), "fp32"


def Tensor(*_):
    return None


def set_vec_tile_shapes(rows, *rest):
    with (HOME / "compiles").open("a") as log:
        print(rows, os.getpid(), file=log)
    rules = json.loads((HOME / "rules").read_text())
    rule = rules.get(str(rows), rules.get("all"))
    if rule == "hang":
        time.sleep(600)
    if rule in ("SIGSEGV", "SIGKILL"):
        os.kill(os.getpid(), getattr(signal, rule))
    if rule == "refuse":
        raise RuntimeError(f"[bold]{rows}[/bold] rows do not fit")


class Kernel:
    def __init__(self, function):
        self.function = function

    def __call__(self, *args, **keywords):
        self.function(*args, **keywords)


frontend = SimpleNamespace(jit=lambda function=None, **_: Kernel(function) if function else Kernel)
"""


class MadeUpCompiler:
    def __init__(self, home):
        self.home, self.python = home, home / "python"
        (home / "pypto").mkdir(parents=True)
        (home / "pypto" / "__init__.py").write_text(MADE_UP_PYPTO)
        (home / "pypto-0.dist-info").mkdir()
        self.python.write_text(f'#!/bin/sh\nPYTHONPATH="{home}" exec "{sys.executable}" "$@"\n')
        self.python.chmod(0o700)
        self.becomes("1.0", {})

    def becomes(self, version, rules):
        Path(self.home, "pypto-0.dist-info/METADATA").write_text(f"Name: pypto\nVersion: {version}")
        (self.home / "rules").write_text(json.dumps(rules))
        (self.home / "compiles").write_text("")

    @property
    def compiles(self):
        """The rows of each tile that it has seen, with the process that saw it."""
        lines = (self.home / "compiles").read_text().splitlines()
        return [tuple(map(int, line.split())) for line in lines]


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    """The compilers' answers alone, since the engines would take a minute to compile again."""
    monkeypatch.setattr(asking, "cache_folder", lambda: tmp_path / "cache")


@pytest.fixture
def made_up(workspace, warm_starts, monkeypatch):
    compiler = MadeUpCompiler(workspace / "vendor")
    monkeypatch.setenv("FARM_PYPTO_PYTHON", str(compiler.python))
    return compiler
