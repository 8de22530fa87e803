from farm.report.text import progress
from farm.runs.progress import Progress


def test_a_wait_for_the_first_result_is_named(monkeypatch, capsys):
    monkeypatch.setattr(progress, "LOG_INTERVAL_S", 0)
    with progress.ProgressBar() as bar:
        bar.show(Progress(stage="running", total=5, compiling=True))
        bar.show(Progress(stage="running", total=5))
    assert capsys.readouterr().err.splitlines() == [
        "running 0/5  compiling the simulator",
        "running 0/5  starting workers",
    ]
