import gc
import os
import shlex
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from farm.base.processes import THREAD_VARIABLES
from farm.board.compilers import TOOLCHAINS
from farm.board.compilers.environments import NONE, find, folder_of
from farm.workers.supervisor import KEEP_FREED_MEMORY

# Importing torch and compiling with Numba make millions of lasting objects, and by default the
# collector walks them all again and again.
gc.set_threshold(100_000, 20, 100)


os.environ.pop("RAY_ADDRESS", None)  # the tests must never reach a developer's own cluster

# An export compiles if a compiler is installed, so only the tests that ask for one may find it.
# The processes of xdist inherit what the first one found.
for _toolchain in TOOLCHAINS.values():
    _found = os.environ.get(_toolchain.variable) or str(folder_of(_toolchain) / "bin" / "python")
    os.environ.setdefault(f"TESTS_{_toolchain.variable}", _found)
    os.environ[_toolchain.variable] = NONE

SLOW_KERNEL = """
import os, time, pypto

def add(tile, number=0):
    time.sleep(1.0 * os.path.exists({gate!r}))

    @pypto.jit
    def kernel(a: pypto.Tensor(), b: pypto.Tensor(), out: pypto.Tensor()):
        pypto.set_vec_tile_shapes(*tile)
        out[:] = a + b
    return kernel
"""


@pytest.fixture(scope="session")
def warm_python():
    """The path of a program that stands in for `python`: see warm_python.py."""
    script = str(Path(__file__).with_name("warm_python.py"))
    with (
        tempfile.TemporaryDirectory() as folder,  # pytest's are too long for a socket's address
        socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener,
    ):
        address, stand_in = f"{folder}/socket", Path(folder, "python")
        listener.bind(address)
        listener.listen()
        relay = shlex.join([sys.executable, "-IS", script, address, sys.executable])
        stand_in.write_text(f'#!/bin/sh\nexec {relay} "$@"\n')
        stand_in.chmod(0o700)
        with subprocess.Popen(
            [sys.executable, "-P", script, "serve", str(listener.fileno()), stand_in],
            pass_fds=[listener.fileno()],
            # A fork could not take up the workers' settings, which are read as a process starts.
            env=os.environ | dict.fromkeys(THREAD_VARIABLES, "1") | KEEP_FREED_MEMORY,
            stdin=subprocess.PIPE,
        ):
            listener.close()  # so that a request fails if the server has
            yield str(stand_in)


@pytest.fixture
def warm_starts(warm_python, monkeypatch):
    """Commands, workers and inspectors are still processes, but start with their libraries loaded.

    Not for tests of imports, signals, limits or Ray.
    """
    monkeypatch.setattr(sys, "executable", warm_python)


@pytest.fixture
def real_compiler(monkeypatch):
    """Given `pypto` or `triton`, it lets this test use that compiler, and returns it."""

    def use(name):
        toolchain = TOOLCHAINS[name]
        python = os.environ[f"TESTS_{toolchain.variable}"]
        if not os.path.exists(python):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
        monkeypatch.setenv(toolchain.variable, python)
        return find(toolchain)

    return use


@pytest.fixture
def one_torch_thread():
    """On a busy machine, torch's threads mostly wait for each other."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def workspace(monkeypatch, tmp_path):
    """An empty working folder, which will hold the default store."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FARM_STORE", raising=False)
    return tmp_path


@pytest.fixture
def slow_kernel():
    """The text of a kernel `add` that takes a second a trial while the file `gate` exists.

    With it, a run lasts as long as a test needs.
    """
    return lambda gate: SLOW_KERNEL.format(gate=str(gate))


@pytest.fixture(scope="session")
def command():
    """Runs `farm` as a user would, and checks its exit status."""

    def run(*arguments, status=0, stdin="", python=()):
        done = subprocess.run(
            [sys.executable, *python, "-m", "farm", *map(str, arguments)],
            input=stdin,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert done.returncode == status, done.stderr
        if arguments[:1] == ("run",) and status == 1:  # a script's own frames are shown
            assert "/farm/frontends/" not in done.stderr
        else:
            assert "Traceback" not in done.stderr
        return done

    return run
