"""Autotuning in simulated time, and what a script's profile says of it."""

from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl
from torch.testing import assert_close
from triton.runtime.libentry import libentry

from farm.device_sim import RuleViolation
from farm.frontends import session
from farm.frontends.session import Tried, Tuning
from farm.report.text.tuning import tuning_lines

SIZE = 1 << 17


@triton.jit
def increment(x, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + at, tl.load(x + at, mask=at < n) + 1, mask=at < n)


def grid(meta):
    return (triton.cdiv(meta["n"], meta["BLOCK"]),)


def configs(*blocks, **options):
    return [triton.Config({"BLOCK": block}, **options) for block in blocks]


@pytest.fixture
def tunings(monkeypatch):
    monkeypatch.setattr(session, "tuning_listeners", [(seen := []).append])
    return seen


def test_the_fastest_config_is_launched_once_and_the_others_have_reasons(launches, tunings):
    pruning = {"early_config_prune": lambda configs, arguments, **_: configs[:-1]}
    tuned = triton.autotune(configs(1, 64, 4096, SIZE, 8), ["n"], pruning)(increment)
    x, start_us = torch.zeros(SIZE).npu(), session.elapsed_us
    tuned[grid](x, SIZE)
    assert x.unique().tolist() == [1] and tuned.best_config.kwargs == {"BLOCK": 4096}
    [launch], [tuning] = launches, tunings
    assert session.elapsed_us - start_us == pytest.approx(launch.outcome.runtime_us)
    verdicts = [trial.verdict for trial in tuning.trials]
    assert verdicts == ["refused", "runs", "runs", "overflows", "pruned"]
    assert launch.outcome.flops == SIZE
    increment[grid](x, SIZE, 64)
    assert [t.runtime_us for t in tuning.trials[1:3]] == [
        launch.outcome.runtime_us for launch in reversed(launches)
    ]


def test_each_key_and_dtype_is_tuned_once(tunings):
    tuned = triton.autotune(configs(8, 16), key=["n"])(increment)
    for size, dtype in [(8, torch.int32), (8, torch.int32), (16, torch.int32), (8, torch.half)]:
        tuned[grid](torch.zeros(size, dtype=dtype).npu(), n=size)
    assert [tuning.key for tuning in tunings] == ["n=8, int32", "n=16, int32", "n=8, float16"]


def test_trials_that_need_values_leave_the_tensors_as_they_were(launches):
    @triton.autotune(configs(8, 16), key=[])
    @triton.jit
    def count_up(x, turns, BLOCK: tl.constexpr):
        for _ in range(tl.load(turns)):
            tl.store(x + tl.arange(0, BLOCK), tl.load(x + tl.arange(0, BLOCK)) + 1)

    count_up[(1,)](x := torch.zeros(16).npu(), torch.tensor([3], dtype=torch.int32).npu())
    assert launches[0].compiled.program.needs_values
    assert x[0].item() == 3


def test_hooks_run_around_each_trial_and_only_the_launchs_own_hook_lasts():
    calls = []
    tuned = triton.autotune(
        configs(8, 16, pre_hook=lambda values: values["x"].mul_(2)),
        key=[],
        post_hook=lambda values, exception: calls.append((values["BLOCK"], exception)),
    )(increment)
    tuned[grid](x := torch.ones(16).npu(), 16)
    assert (x[0].item(), calls) == (3, [(8, None), (16, None)])


def test_reset_to_zero_holds_for_the_launch_that_tunes():
    tuned = triton.autotune(configs(8, 16), key=[], reset_to_zero=["x"])(increment)
    x = torch.full((16,), 5.0).npu()
    for expected in (1, 2):
        tuned[grid](x, 16)
        assert x[0].item() == expected


def test_when_no_config_runs_the_error_gives_each_reason():
    tuned = triton.autotune(configs(1, SIZE), key=["n"])(increment)
    with pytest.raises(RuleViolation, match="no config of increment runs") as caught:
        tuned[grid](torch.zeros(SIZE).npu(), SIZE)
    _, refused, overflows, *_ = str(caught.value).splitlines()
    assert "BLOCK=1: refused" in refused and "65,535" in refused
    assert f"BLOCK={SIZE}: overflows" in overflows and "196,608" in overflows


def test_decorators_stack():
    rule = triton.heuristics({"n": lambda values: values["x"].numel() - values["BLOCK"]})
    stacked = libentry()(triton.autotune(configs(8), key=[])(rule(increment)))
    _, chosen = stacked[grid](x := torch.zeros(32).npu())
    assert (x.sum().item(), chosen) == (24, {"BLOCK": 8})


def test_tilings_are_invented_for_blocks_and_steps_alone(tunings):
    import triton.backends.ascend.runtime

    @triton.autotune(configs=[], key=["n"])
    @triton.jit
    def walk(x, n, BLOCK: tl.constexpr, STEP: tl.constexpr, BY: tl.constexpr):
        first = tl.program_id(0) * BLOCK
        for start in range(0, BLOCK, STEP):
            at = first + start + tl.arange(0, STEP)
            tl.store(x + at, tl.load(x + at, mask=at < n) + BY, mask=at < n)

    x = torch.zeros(1_000_000).npu()
    with pytest.raises(ValueError, match=r"Missing required arguments: \['BY'\]"):
        walk[grid](x, len(x))
    walk[grid](x, len(x), BY=2)
    assert_close(x, torch.full_like(x, 2))
    chosen = walk.best_config.kwargs
    assert 1024 <= chosen["STEP"] <= chosen["BLOCK"] <= 1 << 17


def test_the_report_of_a_large_search_is_bounded():
    trials = [Tried(f"B={n}", "runs", "", 200.0 - n) for n in range(100)]
    trials += [Tried(f"B={n}", "overflows", "/home/me/k.py:3: needs 9 B") for n in (998, 999)]
    tunings = [Tuning(increment, None, f"n={n}", tuple(trials)) for n in range(100)]
    lines = list(tuning_lines({"k.py:f": tunings}, 100))
    assert lines[3].split() == ["B=99", "101.00", "chosen"]
    assert lines[4].split() == ["B=98", "102.00", "slower,", "1.01×"]
    assert [" ".join(line.split()) for line in lines[36:40]] == [
        "and 67 more slower",
        "B=998 - overflows",
        "B=999 - overflows",
        "k.py:3: needs 9 B",
    ]
    assert len(lines) < 200 and lines[-1] == "  and 76 more keys"


SCRIPT = """\
import torch, triton, triton.language as tl

@triton.autotune([triton.Config({"BLOCK": n}, num_warps=8) for n in (16384, 65536)], key=[])
@triton.jit
def add(a, b, out, n, BLOCK: tl.constexpr):
    for start in range(0, n, BLOCK):
        at = start + tl.arange(0, BLOCK)
        tl.store(out + at, tl.load(a + at) + tl.load(b + at))

@triton.jit
def lookup(table, indices):
    at = tl.arange(0, 64)
    tl.store(indices + at, tl.load(table + tl.load(indices + at)))

a = torch.ones(65536, device="npu", requires_grad=True)
add[(1,)](a, a * 2, out := torch.empty_like(a), 65536)
lookup[(1,)](a.int(), out.int())
(a * out).sum().backward()
print(a.grad.unique().tolist())
"""


@pytest.mark.slow
def test_a_scripts_profile_says_what_was_tried_and_what_is_slow(command, workspace):
    Path("script.py").write_text(SCRIPT)
    printed = " ".join(command("run", "--explain", "script.py").stdout.split())
    assert printed.startswith("[3.0]")
    for words in (
        "chosen; single-buffered",
        "BLOCK=65536, num_warps=8 - overflows",
        "1 of 1 launches ran single-buffered",
        "script.py:lookup script.py:13: a scalar loop runs a load",
        "ignores these tuning options: num_warps.",
    ):
        assert words in printed
    stored = command("query", "SELECT params FROM results", "--format", "csv").stdout
    assert "BLOCK" in stored
    assert "grid" in stored
    assert "farm run --explain" in command("summary").stdout


def test_a_subclass_can_replace_the_hooks_and_fill_the_cache():
    class Remembering(triton.runtime.Autotuner):
        def __init__(self, *args):
            super().__init__(*args)
            assert not (self.user_defined_pre_hook or self.early_config_prune)
            self.pre_hook = lambda values, reset_only=False: reset_only or values["out"].add_(100)
            self.cache[2, "torch.int32"] = triton.Config({"STEP": 7})

    @triton.jit
    def add(out, n, STEP: tl.constexpr):
        tl.store(out, tl.load(out) + STEP)

    kernel = Remembering(add, add.arg_names, [triton.Config({"STEP": 1})] * 2, ["n"])
    out = torch.zeros(1, dtype=torch.int32).npu()
    kernel[(1,)](out, 2)
    kernel[(1,)](out, 3)
    assert out.item() == 8
