"""Control flow against the same code run by Python, and what a kernel is refused for."""

import importlib.util
import inspect
import itertools
import textwrap

import pytest
import torch
import triton
import triton.language as tl

from farm.device_sim import KernelFault
from farm.frontends.kernel import Unsupported
from farm.frontends.triton.parsing import NumberArgument, PointerArgument, parse

SCALE = tl.constexpr(3)


@triton.jit
def branches(a, b):
    result = 0
    if a > b:
        result = a - b
        if b == 0 or a == 3:
            result += 100
    elif a == b and a > 0 and b < 3:
        result = 7
    return result + (a if b > 1 else -1)


@triton.jit
def early_returns(a, b):
    if a > 1:
        if b > 1:
            return 1
        b += 10
        doubled = a * 2
    else:
        doubled = a
    if doubled == 0:
        return b
    for limit in tl.static_range(4):
        if a + b < limit:
            return limit * 100
    return doubled + b


@triton.jit
def loops(a, b):
    total, other = 0, 1
    for i in range(a, -2, -1):
        for j in range(b, 7, a + 1):
            total, other = other, total + i * j
    while total > 5 and b > 0:
        total //= 2
        b -= 1
    return total * 1000 + other


@triton.jit
def tuples(a, b):
    pair = (a, (b, 2))
    for _ in range(b):
        pair = (pair[0] + pair[1][1], (pair[1][0] * 2, 2))
    if a > 1:
        pair = (pair[1][0], (pair[0], 5))
    squares = [item * item for item in (pair[0], *pair[1])]
    return max(squares[0], squares[1], 3) + min(squares[2], a) + len(squares)


@triton.jit
def changing_constants(a, b, step=1):
    for _ in range(a):
        b += step
        step *= 2
    return b + step


@pytest.mark.parametrize("function", [branches, early_returns, loops, tuples, changing_constants])
def test_control_flow_follows_python(function, monkeypatch):
    @triton.jit
    def kernel(pairs, out):
        row = tl.program_id(0)
        tl.store(out + row, function(tl.load(pairs + 2 * row), tl.load(pairs + 2 * row + 1)))

    pairs = list(itertools.product(range(5), repeat=2))
    out = torch.zeros(len(pairs), dtype=torch.int32).npu()
    kernel[(len(pairs),)](torch.tensor(pairs, dtype=torch.int32).npu(), out)
    monkeypatch.setattr(tl, "static_range", range)
    assert out.tolist() == [function.fn(*pair) for pair in pairs]


def test_loops_carry_tiles_and_pointers_between_memories():
    @triton.jit
    def kernel(a, b, steps):
        if tl.program_id(0) > 0:
            return
        source, target = a + tl.arange(0, 3), b + tl.arange(0, 3)
        total = tl.zeros((3,), tl.float32)
        for _ in tl.range(steps, num_stages=2):
            total += tl.load(source)
            tl.store(target, total)
            source, target = target, source

    a, b = torch.tensor([1.0, 2, 3]).npu(), torch.zeros(3).npu()
    kernel[(2,)](a, b, 3)
    assert (a.tolist(), b.tolist()) == ([2, 4, 6], [4, 8, 12])


def test_constant_branches_are_never_evaluated(capsys):
    @tl.constexpr_function
    def doubled(size):
        return 2 * size

    @triton.jit
    def kernel(out, bias, MODE: tl.constexpr):
        SIZE: tl.constexpr = doubled(SCALE.value - 1)
        lanes, unused = tl.arange(0, SIZE), 0, "dropped, as Ascend drops it"
        if MODE == "cuda" or (bias is not None and bias.dtype.element_ty == tl.float64):
            tl.extra.cuda.gdc_wait(unused)
        tl.static_print(f"{MODE}: {lanes.dtype} {lanes.shape[0]:03}")
        tl.store(out + lanes, (lanes > 0 and lanes < 3) * SCALE)

    kernel[(1,)](out := torch.zeros(4).npu(), None, "npu")
    assert out.tolist() == [0, 3, 3, 0]
    assert capsys.readouterr().out == "npu: int32 004\n"


def test_a_device_assertion_is_checked_only_when_debugging():
    @triton.jit
    def kernel(x):
        assert tl.load(x + tl.arange(0, 2)) > 0, "needs positive numbers"

    x = torch.tensor([1, -1]).npu()
    kernel[(1,)](x)
    kernel[(1,)](x.abs(), debug=True)
    with pytest.raises(KernelFault, match="needs positive numbers"):
        kernel[(1,)](x, debug=True)


def parsed(kernel, is_950=False):
    arguments = {"p": PointerArgument(0, "float32"), "n": NumberArgument("int32")}
    return parse(kernel, arguments, is_950=is_950, checks_asserts=False)


def test_a_loop_carries_only_what_changes():
    @triton.jit
    def kernel(p, n):
        block = tl.make_block_ptr(p, (n, n), (n, 1), (0, 0), (4, 4), (1, 0))
        total = tl.zeros((4, 4), tl.float32)
        for _ in range(n):
            total += tl.load(block)
            block = tl.advance(block, (0, 4))
            if SCALE > 5:
                n += 1

    (loop,) = (op for op in parsed(kernel).region.ops if op.kind == "for")
    assert [(x.name, x.shape) for x in loop.results] == [("block", ()), ("total", (4, 4))]


def test_returns_in_branches_do_not_multiply_the_ops():
    def ops(count):
        @triton.jit
        def kernel(p, n):
            for i in tl.static_range(count):
                if n > i:  # noqa: SIM102
                    if tl.load(p) > 0:
                        return
                tl.store(p, i)

        return len(list(parsed(kernel).region.walk()))

    assert ops(30) - ops(20) == ops(20) - ops(10)


def test_a_native_combining_function_is_one_op_at_the_users_line():
    @triton.jit
    def larger(a, b):
        return tl.maximum(b, a)

    @triton.jit
    def kernel(p, n):
        tl.reduce(tl.arange(0, 8), 0, larger)

    (op,) = (op for op in parsed(kernel).region.walk() if op.kind in ("reduce", "for"))
    line = inspect.getsourcelines(kernel.fn)[1] + 2
    assert (op.kind, op.function, op.line) == ("reduce", "max", (__file__, line))


def test_a_parse_is_stale_once_a_global_changes(monkeypatch):
    @triton.jit
    def kernel(p, n):
        tl.store(p, SCALE)

    result = parsed(kernel)
    monkeypatch.setitem(globals(), "SCALE", tl.constexpr(3))
    assert result.is_current()
    monkeypatch.setitem(globals(), "SCALE", tl.constexpr(4))
    assert not result.is_current()


def test_a_template_is_filled_by_assigning_its_source():
    @triton.jit
    def kernel(out):
        tl.store(out, 111)

    kernel[(1,)](out := torch.zeros(1).npu())
    kernel.src = kernel.src.replace("111", "6 * 7")
    kernel[(1,)](out)
    assert out.item() == 42


MISTAKE = triton.CompilationError
# The last line of each is the one that is refused.
REFUSALS = [
    ("for i in range(n):\n    break", MISTAKE, "no `break`"),
    ("while n > 0:\n    if n > 2:\n        continue", MISTAKE, "no `continue`"),
    ("for i in range(n):\n    return", MISTAKE, "cannot `return` from inside"),
    ("tl.arange(0, n)", MISTAKE, "must be a constexpr integer, not a run-time int32"),
    ("tl.zeros((1024, 1025), tl.int8)", MISTAKE, "1,049,600 elements.*1,048,576"),
    ("tl.arange(0, 2048)[:, None] + tl.arange(0, 1024)", MISTAKE, "2,097,152 elements"),
    ("tl.load(p, other=1)", MISTAKE, "needs a `mask`"),
    ("x.to(tl.float64)", MISTAKE, "float64 does not exist on Ascend"),
    ("x.to(tl.float8e4nv)", MISTAKE, "before the Ascend 950"),
    ("tl.dot(x[:, None], x[None, :].to(tl.float16))", MISTAKE, "same dtype"),
    ("tl.dot(x, x)", MISTAKE, "rank 2"),
    ("x + tl.arange(0, 5)", MISTAKE, r"\[4\] and \[5\] do not broadcast"),
    ("tl.store(p, x)", MISTAKE, "cannot be broadcast"),
    ("x // 2", MISTAKE, "// needs integers"),
    ("tl.exp(n)", MISTAKE, "fp16, bf16 or fp32 in exp, not int32"),
    ("p + 0.5", MISTAKE, "moves by integers"),
    ("x[0]", MISTAKE, "only None and :"),
    ("x[0] = 1", MISTAKE, "assigns only to names"),
    ("tl.extract_slice(x, (4,), (3,), (1,))", MISTAKE, "place 4 along axis 0 lies outside"),
    ("if x > 0: pass", MISTAKE, "must be a scalar"),
    ("if n > 0:\n    y = 1\ny + 1", MISTAKE, "`y` is set in only one branch"),
    ("if n > 0:\n    x = n\nx + 1", MISTAKE, r"int32 in one branch .* fp32\[4\] in the other"),
    ("for i in range(n):\n    y = i\ny + 1", MISTAKE, "`y` is set only inside the loop"),
    ("y = 0\nfor i in range(n):\n    y += x", MISTAKE, r"`y` is int32 before .* fp32\[4\] after"),
    ("tl.static_assert(x.shape[0] > 4, 'too short')", MISTAKE, "failed: too short"),
    ("missing + 1", MISTAKE, "`missing` is not defined"),
    ("1 // 0", MISTAKE, "ZeroDivisionError"),
    ("tl.extra.cuda.gdc_wait()", Unsupported, "tl.extra.cuda is not supported"),
    ("tl.inline_asm_elementwise('', '', [x])", Unsupported, "inline_asm_elementwise"),
    ("tl.load(p, prefetch=True)", Unsupported, "keyword 'prefetch' of load"),
    ("for i in tl.static_range(10**9): x += 1", Unsupported, "50,000 statements"),
    ("kernel(p, n)", Unsupported, "more than 40 deep"),
]


@pytest.mark.parametrize(("body", "error", "message"), REFUSALS)
def test_a_refusal_names_its_line_and_its_cause(tmp_path, body, error, message):
    source = "import triton, triton.language as tl\n@triton.jit\ndef kernel(p, n):\n"
    source += textwrap.indent(f"x = tl.load(p + tl.arange(0, 4))\n{body}\n", "    ")
    (file := tmp_path / "user.py").write_text(source)
    spec = importlib.util.spec_from_file_location("user", file)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    with pytest.raises(error, match=rf"user\.py:{len(source.splitlines())}: .*{message}"):
        parsed(module.kernel)


def test_float8_is_the_farms_lack_on_a_950():
    @triton.jit
    def kernel(p, n):
        n.to(tl.float8e5)

    with pytest.raises(Unsupported, match="computing with float8e5"):
        parsed(kernel, is_950=True)
