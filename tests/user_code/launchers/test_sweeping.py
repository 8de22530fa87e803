"""What a sweep chooses in a launcher, and the verdicts that it gets."""

import json

import pytest

import farm

pytestmark = pytest.mark.slow

TWICE = "def twice(x, y):\n    return copied(add(x, y))\n"
TUNED = """
def even_only(configs, named, **keywords):
    return [config for config in configs if config.kwargs["BLOCK"] != 333]

CONFIGS = [triton.Config({"BLOCK": size}) for size in (128, 2048, 333, 1 << 17)]
CONFIGS += [triton.Config({"BLOCK": 128, "multibuffer": False}, num_warps=8)]
tuned_kernel = triton.autotune(CONFIGS, ["n"], {"early_config_prune": even_only})(add_kernel)
unused_kernel = triton.autotune([triton.Config({"BLOCK": n}) for n in (8, 16)], [])(add_kernel)
tuned_copy = triton.autotune([triton.Config({"BLOCK": n}) for n in (64, 4096)], [])(copy_kernel)

def tuned(x, y):
    out = torch.empty_like(x)
    tuned_kernel[blocks(x)](x, y, out, x.numel())
    return out

def both(x, y):
    out = torch.empty_like(x)
    tuned_copy[blocks(x)](tuned(x, y), out, x.numel())
    return out
"""


def settings(row, name):
    launches = json.loads(row.launches)
    return [launch["settings"].get(name) for launch in launches if launch["language"] != "torch"]


def test_a_constexpr_is_replaced_by_keyword_or_position_and_the_times_add_up(swept):
    small, large, huge, written = swept("twice", TWICE, params={"BLOCK": [256, 4096, 1 << 17]})
    assert written.as_written
    assert [settings(row, "BLOCK") for row in (small, large, written)] == [
        [256, 256],
        [4096, 4096],
        [1024, 1024],
    ]
    assert settings(small, "grid") == ["250x1x1"] * 2
    assert {row.status for row in (small, large, written)} == {"passed"}
    assert (huge.status, huge.rule) == ("invalid", "ub_capacity")
    [alone] = swept("add")
    first, second = json.loads(written.launches)
    assert first["runtime_us"] == alone.runtime_us
    assert written.runtime_us == pytest.approx(first["runtime_us"] + second["runtime_us"])
    assert written.bytes == 5 * 64 * 1000 * 4


def test_a_kernels_name_narrows_a_param_and_the_launchers_own_parameter_comes_first(swept):
    code = """
def own(x, y, BLOCK=64):
    out = torch.empty_like(x)
    add_kernel[(triton.cdiv(x.numel(), 2 * BLOCK),)](x, y, out, x.numel(), 2 * BLOCK)
    return copied(out)
"""
    [chosen, _] = swept("own", code, params={"BLOCK": 512, "copy_kernel.BLOCK": 128})
    assert (chosen.status, settings(chosen, "BLOCK")) == ("passed", [1024, 128])


def test_heuristics_and_launch_options_follow_the_choice(swept):
    code = """
@triton.heuristics({"EVEN": lambda args: args["n"] % args["BLOCK"] == 0})
@triton.jit
def looping(x_ptr, y_ptr, out_ptr, n, BLOCK: tl.constexpr, EVEN: tl.constexpr):
    for start in range(0, n, BLOCK):
        at = start + tl.arange(0, BLOCK)
        if EVEN:
            tl.store(out_ptr + at, tl.load(x_ptr + at) + tl.load(y_ptr + at))
        else:
            total = tl.load(x_ptr + at, at < n) + tl.load(y_ptr + at, at < n)
            tl.store(out_ptr + at, total, at < n)

def loop(x, y):
    out = torch.empty_like(x)
    looping[(1,)](x, y, out, x.numel(), BLOCK=1000)
    return out
"""
    double, single, _ = swept("loop", code, params={"BLOCK": 4096, "multibuffer": [True, False]})
    assert [(row.status, settings(row, "EVEN")) for row in (double, single)] == [
        ("passed", [0])
    ] * 2
    assert single.runtime_us > 1.1 * double.runtime_us


def test_a_grid_that_does_not_follow_the_constexpr_fails_or_warns_with_its_cause(swept):
    code = """
def fixed(x, y):
    out = torch.empty_like(x)
    add_kernel[(triton.cdiv(x.numel(), 1024),)](x, y, out, x.numel(), BLOCK=1024)
    return out
"""
    short, long, written = swept("fixed", code, params={"BLOCK": [512, 2048]})
    assert [row.status for row in (short, long, written)] == ["failed", "passed", "passed"]
    assert "computed from the old BLOCK" in short.reason
    assert "computed from the old BLOCK" in long.warnings[0]
    assert not written.warnings


def test_with_no_params_the_configs_of_the_autotuner_that_is_used_are_the_trials(swept):
    rows = swept("tuned", TUNED)
    assert [(row.chosen["BLOCK"], row.status, row.rule) for row in rows] == [
        (128, "passed", None),
        (2048, "passed", None),
        (333, "invalid", "pruned"),
        (1 << 17, "invalid", "ub_capacity"),
        (128, "passed", None),
    ]
    assert [settings(rows[n], "multibuffer") for n in (0, 4)] == [[None], [False]]
    assert rows[4].chosen == {"BLOCK": 128, "multibuffer": False, "num_warps": 8}


def test_with_params_an_autotuner_chooses_the_rest(swept):
    chosen, written = swept("tuned", TUNED, params={"multibuffer": False})
    assert json.loads(chosen.launches)[0]["config"] == {"BLOCK": 2048, "multibuffer": False}
    assert settings(written, "BLOCK") == [2048]


def test_two_autotuners_that_share_a_name_are_crossed(swept):
    rows = swept("both", TUNED, verify=False, where='"body.BLOCK" = 2048')
    assert [settings(row, "BLOCK") for row in rows] == [[2048, 64], [2048, 4096]]


@pytest.mark.parametrize("params", [{}, {"BLOCK": {"from": 64, "to": 8192, "step": 64}}])
def test_a_guided_search_comes_near_the_best(workspace, warm_starts, triton_file, params):
    configs = "[triton.Config({'BLOCK': n}) for n in range(64, 8193, 64)]"
    tuned = TUNED.replace("autotune(CONFIGS", f"autotune({configs}")
    (workspace / "k.py").write_text(triton_file + tuned)
    kernel = "k.py:add" if params else "k.py:tuned"
    sweep = {"op": "add", "kernel": kernel, "shapes": [[64, 1000]], "params": params, "budget": 12}
    (workspace / "job.yaml").write_text(
        json.dumps({"search": "guided", "verify": 1, "sweeps": [sweep]})
    )
    run = farm.submit("job.yaml", local=True)
    assert run.ok
    assert sum(run.counts.values()) <= 12
    [best] = farm.query("FROM best").to_pylist()
    # 64,000 elements keep 40 cores busy for one round with blocks of 1,600 or a little more.
    assert (best["status"], 1500 < json.loads(best["params"])["BLOCK"] < 5000) == ("passed", True)


FORMS = """
def with_out(x, y, out):
    add_kernel[blocks(x)](x, y, out, x.numel(), 1024)

def in_place(x, y):
    add_kernel[blocks(x)](x, y, x, x.numel(), 1024)
    return x, "statistics", y

def starred(*tensors):
    return [add(*tensors)[None]]

def for_a_gpu(x, y):
    assert x.is_cuda
    return add(x, y.cuda()).to("cuda")

class Module(torch.nn.Module):
    def forward(self, x, y):
        return add(x, y)

class Function(torch.autograd.Function):
    @staticmethod
    def forward(context, x, y):
        context.save_for_backward(x)
        return add(x, y)

instance, applied = Module(), Function.apply

def with_pypto(x, y):
    import pypto

    @pypto.jit
    def plus(a: pypto.Tensor(), b: pypto.Tensor(), out: pypto.Tensor()):
        pypto.set_vec_tile_shapes(8, 1000)
        out[:] = a + b

    out = torch.empty_like(x)
    plus(x, y, out)
    return copied(out)
"""


def test_every_form_of_launcher_passes(swept):
    names = ["with_out", "in_place", "starred", "for_a_gpu", "Module", "instance", "applied"]
    names.append("with_pypto")
    assert [(row.name, row.reason) for row in swept(names, FORMS)] == [(n, None) for n in names]


PLANTED = """
def half_written(x, y):
    out = torch.empty_like(x)
    add_kernel[(1,)](x, y, out, x.numel(), 1024)
    return out

def relies_on_zeros(x, y):
    return add(add(x, y), torch.empty_like(x))

def past_the_end(x, y):
    out = torch.empty_like(x)
    add_kernel[blocks(x)](x, y, out, x.numel() + 1, 1024)
    return out

def flat(x, y):
    return add(x, y).view(-1)

def narrow(x, y):
    return add(x, y).half()

def forgetful(x, y):
    add(x, y)

def does_not_build(x, y):
    add_kernel[(1,)](x, y, x, x.numel(), 1 << 21)

def raises(x, y):
    return {}["planted"]
"""


def test_planted_bugs_get_their_verdicts(swept):
    expected = {
        "half_written": ("failed", "out[1, 24] is nan"),
        "relies_on_zeros": ("failed", "is nan"),
        "past_the_end": ("failed", "out of bounds"),
        "flat": ("failed", "float32[64000], but must be float32[64, 1000]"),
        "narrow": ("failed", "float16[64, 1000], but must be float32"),
        "forgetful": ("failed", "returned None"),
        "does_not_build": ("invalid", "maximum numel"),
        "raises": ("error", "KeyError: 'planted'"),
    }
    for row in swept(list(expected), PLANTED):
        assert (row.status, expected[row.name][1] in row.reason) == (expected[row.name][0], True), (
            row
        )


def test_a_launcher_meets_the_hard_inputs(swept):
    code = """
@triton.jit
def rows(x_ptr, out_ptr, N: tl.constexpr, SHIFTS: tl.constexpr):
    at = tl.program_id(0) * N + tl.arange(0, N)
    x = tl.load(x_ptr + at)
    e = tl.exp(x - tl.max(x) * SHIFTS)
    tl.store(out_ptr + at, e / tl.sum(e))

def softmax(x, axis):
    assert axis == -1
    out = torch.empty_like(x)
    rows[(len(x),)](x, out, x.shape[1], 1)
    return out
"""
    naive, right = swept("softmax", code, op="softmax", params={"SHIFTS": 0})
    assert (naive.status, right.status) == ("failed", "passed")
    assert ", on a row of" in naive.reason


@pytest.mark.parametrize(
    ("kernel", "sweep", "message"),
    [
        ("add_kernel", {}, "is a Triton kernel, which needs a grid"),
        ("add", {"params": {"BLOK": 8}}, "did you mean 'BLOCK'"),
        ("add", {"tiles": [[8, 8]]}, "sweep its constexprs under `params`"),
        ("scaled", {}, "nothing gives k.py:scaled its parameter 'gain'"),
    ],
)
def test_a_wrong_sweep_is_bad_input(swept, kernel, sweep, message):
    with pytest.raises(farm.InputError, match=rf"job\.yaml:1: .*{message}"):
        swept(kernel, "def scaled(x, y, gain): pass", **sweep)


STEERED = """
def by_the_host(x, y):
    out = torch.empty_like(x)
    try:
        block = 1024 if x[0, 0].item() == 0 else 2048
    except:
        block = 512
    add_kernel[blocks(x)](x, y, out, x.numel(), block)
    return out

@triton.jit
def rows_kernel(x_ptr, y_ptr, out_ptr, N: tl.constexpr):
    at = tl.program_id(0) * N + tl.arange(0, N)
    if tl.load(x_ptr + tl.program_id(0) * N) != 0:
        tl.store(out_ptr + at, tl.load(x_ptr + at) + tl.load(y_ptr + at))
    else:
        tl.store(out_ptr + at, tl.zeros([N], tl.float32))

def by_the_kernel(x, y):
    out = torch.empty_like(x)
    rows_kernel[(len(x),)](x, y, out, x.shape[1])
    return out
"""


def test_a_large_problem_is_timed_without_values_unless_they_steer_it(swept):
    names, large = ["add", "past_the_end", "by_the_host", "by_the_kernel"], [[257, 1000]]
    timed = swept(names, PLANTED + STEERED, verify=False, shapes=large)
    checked = swept(names, PLANTED + STEERED, shapes=large)
    assert [row.status for row in timed] == ["unchecked"] * 4  # only running finds a stray store
    assert [row.status for row in checked[:3]] == ["passed", "failed", "passed"]
    for before, after in zip(timed, checked, strict=True):
        assert (before.runtime_us, before.trace_digest) == (after.runtime_us, after.trace_digest)
    assert settings(timed[2], "BLOCK") == [2048]
    assert timed[3].bytes >= 3 * 255 * 1000 * 4  # on zeros it would load nearly nothing
