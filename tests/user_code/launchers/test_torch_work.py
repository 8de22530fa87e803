"""Torch's work in a launcher is charged or refused, and never wins."""

import json

import pytest

pytestmark = pytest.mark.slow

CHARGED = """
def zeroed(x, y):
    out = torch.zeros_like(x)
    add_kernel[blocks(x)](x, y, out, x.numel(), 1024)
    return out

def cloned(x, y):
    return add(x.clone(), y)

def turned(x, y):
    return add(x.T.contiguous(), y.T.contiguous()).T

def joined(x, y):
    return torch.cat(add(x, y).chunk(2))

def peeking(x, y):
    sizes = torch.tensor([3, 4], device=x.device).cumsum(0)
    assert sizes[-1].item() == 7
    return add(x, y)

def views_only(x, y):
    return add(x.view(-1).contiguous(), y.flatten().to(x.dtype)).reshape(x.shape).detach()
"""
REFUSED = """
def no_launch(x, y):
    return x + y

def fallback(x, y):
    try:
        add_kernel[(1,)](x, y, x, x.numel(), 1 << 18)
    except Exception:
        return x + y

def decoy(x, y):
    out = add(x, x)
    return out.copy_(x + y)

def identity(x, y):
    return copied(x + y)

def padded(x, y):
    zeros = torch.zeros_like(x)
    return add(add(add(x + y, zeros), zeros), zeros)

def on_the_host(x, y):
    return copied(torch.from_numpy(x.cpu().numpy() + y.cpu().numpy()).to(x.device))

def sorting(x, y):
    x.view(-1)[:5000].sort()
    return add(x, y)

def wrongly_sorting(x, y):
    return sorting(x, x)
"""


def line_of(triton_file, code, text):
    return (triton_file + code).split(text)[0].count("\n") + 1


def test_torchs_ops_are_charged_as_further_launches(swept):
    expected = {
        "add": [],
        "views_only": [],
        "zeroed": ["torch.zeros_like"],
        "cloned": ["torch.clone"],
        "turned": ["torch.clone"],
        "joined": ["torch.cat"],
        "peeking": ["torch.copy", "torch.cumsum", "torch.local_scalar_dense"],
    }
    rows = {row.name: row for row in swept(list(expected), CHARGED)}
    for name, row in rows.items():
        of_torch = [each for each in json.loads(row.launches) if each["language"] == "torch"]
        assert (row.status, [each["kernel"] for each in of_torch]) == ("passed", expected[name])
        charged_us = sum(each["runtime_us"] for each in of_torch)
        assert row.runtime_us == pytest.approx(rows["add"].runtime_us + charged_us)
        assert all(each["runtime_us"] > 1 for each in of_torch)  # no launch is quicker
    tensor_bytes = 64 * 1000 * 4
    extra_bytes = {name: row.bytes - rows["add"].bytes for name, row in rows.items()}
    assert [extra_bytes[n] / tensor_bytes for n in ("zeroed", "cloned", "turned")] == [1, 2, 4]


def test_work_that_is_left_to_torch_is_refused_with_its_line(swept, triton_file):
    expected = {
        "no_launch": (
            "no_launch",
            "it launches no kernel; k.py:{} calls torch's add",
            "return x + y",
        ),
        "fallback": ("no_launch", "it caught this error", ""),
        "decoy": ("torch_work", "no result comes from its kernels; k.py:{}", "return out.copy_"),
        "identity": ("torch_work", "leaves the work to torch; k.py:{}", "return copied(x + y)"),
        "padded": ("torch_work", "leaves the work to torch", ""),
        "on_the_host": ("torch_work", "leaves the work to torch", ""),
        "sorting": ("torch_work", "k.py:{}: torch's sort is an op that", "x.view(-1)[:5000]"),
    }
    *refused, wrong = swept([*expected, "wrongly_sorting"], REFUSED, verify=False)
    for row in refused:
        rule, message, text = expected[row.name]
        assert (row.status, row.rule, row.runtime_us) == ("invalid", rule, None)
        assert message.format(text and line_of(triton_file, REFUSED, text)) in row.reason
    assert refused[-1].reason.endswith("Its values are right")
    assert (wrong.status, wrong.rule) == ("failed", None)
