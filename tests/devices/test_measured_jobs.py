"""Real devices in jobs and in the store."""

from dataclasses import replace

import pytest

import farm
from farm.base.errors import InputError
from farm.devices import real_device
from farm.jobs.job import load_job
from farm.ops.outcome import Outcome
from farm.store.rows import trial_row
from farm.store.store import Store

pytestmark = pytest.mark.slow


@pytest.fixture
def job_file(tmp_path):
    def write(devices, sweep):
        path = tmp_path / "job.yaml"
        path.write_text(f"devices: {devices}\nverify: none\nsweeps:\n  - {{{sweep}}}\n")
        return path

    return write


def test_a_mixed_job_measures_first_and_checks_what_it_measures(job_file, tmp_path):
    sweep = "op: fill, shapes: [40, 24], loop_orders: [ij, ji], params: {repeats: 3}"
    store = Store(tmp_path / "store")
    farm.submit(job_file("[ascend910b3, cpu]", sweep), store=store.path, local=True)
    columns = "device, timing, status, repeats, min_us <= runtime_us AND runtime_us <= max_us"
    rows = store.query(f"SELECT {columns} FROM speedups ORDER BY recorded_ns").to_pylist()
    assert [tuple(row.values()) for row in rows] == [
        *[("cpu", "measured", "passed", 3, True)] * 2,
        *[("ascend910b3", "simulated", "unchecked", None, None)] * 2,
    ]
    [trial_id] = store.query("SELECT trial_id FROM best WHERE device = 'cpu'")[0].to_pylist()
    with pytest.raises(InputError, match=r"measured on the real cpu: passed, median .* of 3 calls"):
        farm.explain(trial_id, store=store.path)


def test_measured_rows_are_reused_only_to_finish_their_own_job(job_file, tmp_path):
    job = load_job(job_file("cpu", "op: fill, shapes: [8, 8]"))
    [trial], store = job.trials(), Store(tmp_path / "store")

    def reuses(name, finish):
        with store.start_run(name, text="", planned=1) as writer:
            reused = writer.reuse_rows({trial.fingerprint: "fill"}, verify=True)
            if not reused:
                writer.append(
                    trial_row(trial, job.devices[trial.device], Outcome(status="passed"), "local")
                )
            if finish:
                writer.finish()
        return bool(reused)

    runs = [("a", True), ("a", False), ("b", True), ("a", False), ("a", True), ("a", True)]
    assert [reuses(*run) for run in runs] == [False, False, False, True, True, False]


def test_other_hardware_changes_the_fingerprint_but_not_the_id(job_file, monkeypatch):
    path, cpu = job_file("cpu", "op: fill, shapes: [8, 8]"), real_device("cpu")
    [here], other = load_job(path).trials(), replace(cpu.hardware(), description="another chip")
    monkeypatch.setattr(cpu, "hardware", lambda: other)
    [there] = load_job(path).trials()
    assert here.trial_id == there.trial_id
    assert here.fingerprint != there.fingerprint


def test_each_kernel_sweeps_only_the_axes_that_it_has(job_file):
    sweep = """op: matmul, shapes: [64, 64, 64], kernel: [tiled, parallel, blocked, blas],
        tiles: {m0: [16, 32, 64], k0: 16, n0: 16}, where: m0 > 16, loop_orders: [mnk, kmn],
        params: {buffers: [1, 2], repeats: 2}"""
    trials = list(load_job(job_file("[cpu, ascend910b3]", sweep)).trials())
    kernels = [trial.kernel for trial in trials]
    counts = {kernel: kernels.count(kernel) for kernel in kernels}
    assert counts == {"tiled": 8, "parallel": 2, "blocked": 2, "blas": 1}
    assert all((trial.device == "cpu") == ("repeats" in trial.case.params) for trial in trials)


@pytest.mark.parametrize(
    ("devices", "sweep", "message"),
    [
        ("cpu", "op: gelu", "cpu has no kernel for gelu. Its ops: add, softmax"),
        ("cpu", "op: add, dtypes: fp16", "on cpu takes float32, not float16"),
        ("cpu", "op: matmul, kernel: smid", "simd"),
        ("cpu", "op: matmul, kernel: k.py:mine", "simulated devices and cuda only"),
        ("[cpu, ascend910b3]", "op: matmul, kernel: tiled", "cpu has none of these kernels"),
        ("[cpu, ascend910b3]", "op: matmul, kernel: blas", "ascend910b3 has none"),
        ("[cpu, ascend910b3]", "op: matmul, params: {bias: true}", "only with the default bias"),
        ("cpu", "op: add, params: {buffers: 2}", "takes buffers"),
        ("cpu", "op: matmul, kernel: blas, loop_orders: kmn", "takes loop_orders"),
        ("cpu", "op: add, params: {repeats: 0}", "not a whole number from 1"),
        ("cuda:1", "op: add", "CUDA_VISIBLE_DEVICES"),
    ],
)
def test_what_a_device_lacks_is_said_before_the_run(job_file, devices, sweep, message):
    with pytest.raises(InputError, match=r"job\.yaml.*") as error:
        load_job(job_file(devices, f"{sweep}, shapes: [8, 8, 8]"))
    assert message in str(error.value)
