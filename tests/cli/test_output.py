"""Output files and stdout, when the disk is full or the name is no plain file."""

import errno
import os
import resource
import stat
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

import farm
from farm.base.output import write

pytestmark = pytest.mark.usefixtures("workspace")

KEPT = Path("kept.html")
JOB = "sweeps: [{op: add, shapes: [[64, 64]], tiles: [[16, 64]]}]"
NO_ROOM = "error: cannot write to stdout: No space left on device\n"


@contextmanager
def files_limited_to(size_bytes):
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, usual[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)


def farm_into(stdout, *arguments):
    command = [sys.executable, "-m", "farm", *arguments]
    return subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, text=True, timeout=600)


def test_a_failed_write_keeps_the_earlier_file_and_leaves_no_other():
    KEPT.write_text("good")
    for path in (KEPT, Path("new.html")):
        with pytest.raises(farm.FarmError, match=f"{path}: File too large"), files_limited_to(100):
            write(path, "x" * 200)
    assert os.listdir() == [KEPT.name] and KEPT.read_text() == "good"


def test_a_link_stays_and_its_file_keeps_its_mode_and_owner():
    KEPT.write_text("earlier")
    KEPT.chmod(0o640)
    if os.geteuid() == 0:
        os.chown(KEPT, 1234, 5678)
    before = KEPT.stat()
    Path("pages").mkdir()
    link = Path("pages/latest.html")
    link.symlink_to("../kept.html")
    write(link, "new")
    after = KEPT.stat()
    assert link.is_symlink() and KEPT.read_text() == "new"
    assert (after.st_mode, after.st_uid) == (before.st_mode, before.st_uid)
    assert after.st_gid == before.st_gid


def test_a_new_file_has_the_usual_mode_and_may_have_the_longest_name():
    KEPT.touch()
    write(path := Path("n" * 255), "new")
    assert path.stat().st_mode == KEPT.stat().st_mode


def test_a_file_that_cannot_be_renamed_over_is_overwritten_or_restored(monkeypatch):
    def mounted(*_):
        raise OSError(errno.EBUSY, "Device or resource busy")

    KEPT.write_text("a longer text")
    monkeypatch.setattr(Path, "replace", mounted)
    write(KEPT, "good")
    assert KEPT.read_text() == "good"
    monkeypatch.setattr(os, "mkdir", mounted)  # no draft either
    with pytest.raises(farm.FarmError, match="File too large"), files_limited_to(100):
        write(KEPT, "x" * 200)
    assert KEPT.read_text() == "good"


def test_a_named_pipe_is_written_to_and_stays():
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write(Path("pipe"), "text")
        assert reader.read() == "text" and stat.S_ISFIFO(os.stat("pipe").st_mode)


def test_a_descriptors_name_writes_where_the_shell_left_off():
    with KEPT.open("w", buffering=1) as log:
        Path("stdout").symlink_to(f"/dev/fd/{log.fileno()}")
        log.write("before\n")
        write(Path("stdout"), "text\n")
        log.write("after\n")
    assert KEPT.read_text() == "before\ntext\nafter\n"


@pytest.mark.slow
def test_reports_charts_and_traces_survive_a_failed_write(warm_starts):
    Path("job.yaml").write_text(JOB)
    farm.submit("job.yaml", local=True)
    for name, produce in [
        ("page.html", lambda: farm.write_report(output="page")),
        ("roofs.json", lambda: farm.roofline(output="roofs")),
        ("trace.json", lambda: farm.explain(op="add", shape="64x64", trace="trace.json")),
    ]:
        produce()
        good = Path(name).read_bytes()
        with pytest.raises(farm.FarmError, match=f"{name}: File too large"), files_limited_to(100):
            produce()
        assert Path(name).read_bytes() == good
    Path("stdout").symlink_to("/dev/stdout")
    assert farm_into(subprocess.PIPE, "report", "-o", "stdout").stdout.endswith("</html>\n")


@pytest.mark.slow
@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize(
    "arguments",
    [
        ["--help"],
        ["--version"],
        ["devices"],
        ["query", "FROM range(1)", "--format", "json"],  # fails only at the last flush
        ["query", "FROM range(100000)", "--format", "csv"],
        ["run", "prints.py"],
    ],
)
def test_a_full_stdout_is_a_message_and_a_closed_pipe_is_quiet(warm_starts, arguments):
    Path("prints.py").write_text("for n in range(10**6): print(n)")
    with open("/dev/full", "w") as full:
        done = farm_into(full, *arguments)
    assert (done.returncode, done.stderr) == (1, NO_ROOM)
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as closed:
        done = farm_into(closed, *arguments)
    assert (done.returncode, done.stderr) == (1, "")
