"""Models in KernelBench's form, against answers in torch: right ones, and planted bugs."""

import pickle
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.nn import functional

from farm.ops.case import Operand
from farm.ops.checks.model import ModelCheck
from farm.ops.checks.model_call import MissingWeight
from farm.ops.checks.model_runs import LoadedModel

pytestmark = pytest.mark.usefixtures("one_torch_thread")


def module_of(forward, init=lambda self: None):
    def construct(self, *arguments, **keywords):
        nn.Module.__init__(self)
        init(self, *arguments, **keywords)

    return type("Model", (nn.Module,), {"__init__": construct, "forward": forward})


def of_function(function):
    return module_of(lambda self, *inputs: function(*inputs))


def operands(names, tensors):
    return [Operand(n, t.shape, str(t.dtype)[6:]) for n, t in zip(names, tensors, strict=False)]


def judge_of(model, get_inputs, init_inputs=None):
    """A function that says what is wrong with an answer, or None."""
    loaded = LoadedModel(
        model, {"get_inputs": get_inputs, "get_init_inputs": lambda: init_inputs}, 3
    )
    outputs = operands("abc", loaded.run_on_own_inputs())
    inputs = operands(loaded.names, loaded.tensors)
    check = ModelCheck("m", (), "", {}, inputs, outputs, model=loaded)
    call, probes = pickle.loads(pickle.dumps(loaded.call(loaded))), list(check.probes())

    def fault(answer):
        for probe in probes:
            function, arguments = call.prepared(answer, [t.clone() for t in probe.inputs])
            got = function(*arguments)
            assert operands("abc", got) == outputs
            if found := check.fault(probe, got, None, None):
                return found
        return None

    return fault


def rand(*shapes, dtype=torch.float32):
    return lambda: [torch.rand(shape, device="cuda").to(dtype) for shape in shapes]


def in_turn(terms):
    """A float32 sum over the last axis that adds one term at a time."""
    return torch.from_numpy(terms.float().numpy().cumsum(-1, "float32")[..., -1].copy())


def tanh_by_exp(x):
    return ((2 * x).exp() - 1) / ((2 * x).exp() + 1)


def one_pass_norm(x):
    mean, square = (in_turn(terms)[..., None] / x.shape[-1] for terms in (x, x * x))
    return (x - mean) * (square - mean * mean + 1e-5).rsqrt()


def only_in_half(x):
    assert x.dtype == torch.float16
    return x * x + x


def with_casts(x):
    wide = x.float() @ torch.eye(64, dtype=torch.float32)
    return (wide * wide.square().mean(-1, keepdim=True).rsqrt()).half()


def stepped(y):
    return y + (y > 64)


HALF = torch.float16
# Each has the Model's function, its inputs, a right answer and a wrong one.
PAIRS = {
    "rand is positive": (torch.relu, rand((16, 256)), lambda x: x.clamp(min=0), lambda x: x),
    "rand is small": (functional.relu6, rand((16, 256)), lambda x: x.clamp(0, 6), torch.relu),
    "either form of GELU": (
        functional.gelu,
        rand((16, 1024)),
        lambda x: functional.gelu(x, approximate="tanh"),
        lambda x: x * (1.702 * x).sigmoid(),
    ),
    "small outputs": (
        lambda x: x.softmax(1),
        rand((4, 16384), dtype=HALF),
        lambda x: (x.float().exp() / in_turn(x.float().exp())[:, None]).half(),
        lambda x: x.softmax(1) * 1.02,
    ),
    "another order": (
        torch.matmul,
        rand((8, 4096), (4096, 8)),
        lambda a, b: in_turn(a[:, None] * b.T),
        lambda a, b: a[:, 1:] @ b[1:],
    ),
    "another order in float16": (
        torch.matmul,
        rand((8, 4096), (4096, 8), dtype=HALF),
        lambda a, b: in_turn(a[:, None].float() * b.T).half(),
        lambda a, b: a[:, 8:] @ b[8:],
    ),
    "a variance in one pass": (
        lambda x: functional.layer_norm(x, [1024]),
        rand((8, 1024)),
        one_pass_norm,
        lambda x: (x - x.mean(1, keepdim=True)) / x.std(1, keepdim=True),
    ),
    "an exponential stays in range": (
        lambda x: (9 * x).tanh(),
        rand((16, 256)),
        lambda x: tanh_by_exp(9 * x),
        lambda x: (9 * x).abs().tanh(),
    ),
    "a logarithm stays defined": (torch.log, rand((64,)), lambda x: -(1 / x).log(), torch.log2),
    "floats that are indices": (
        lambda x: torch.arange(9.0)[(x * 1.9).long()],
        rand((64,)),
        lambda x: (x * 1.9).floor(),
        lambda x: (x * 1.9).round(),
    ),
    "all is rounding": (
        lambda x: functional.layer_norm(x, [256]).mean(1),
        rand((8, 256)),
        lambda x: in_turn(one_pass_norm(x)) / 256,
        lambda x: x.mean(1),
    ),
    "a step": (
        lambda a, b: stepped(a @ b),
        rand((64, 256), (256, 64)),
        lambda a, b: stepped(in_turn(a[:, None] * b.T)),
        lambda a, b: a @ b,
    ),
    "a mask's fill": (
        lambda x: (3 * x).masked_fill(x > 0.7, torch.finfo(x.dtype).min),
        rand((16, 64)),
        lambda x: (x + x + x).masked_fill(x > 0.7, torch.finfo(x.dtype).min),
        lambda x: (2 * x).masked_fill(x > 0.7, torch.finfo(x.dtype).min),
    ),
    "casts": (
        with_casts,
        rand((16, 64), dtype=HALF),
        lambda x: functional.rms_norm(x, [64]),
        lambda x: functional.rms_norm(x, [64]) * 1.01,
    ),
    "no float64": (
        only_in_half,
        rand((16, 64), dtype=HALF),
        lambda x: (x.float() * (x.float() + 1)).half(),
        lambda x: x * x,
    ),
    "index, bool and scalar outputs": (
        lambda x: {"at": x.argmax(1), "rest": (x > 0.5, None, x.mean())},
        rand((64, 64)),
        lambda x: (x.max(1)[1], x > 0.5, in_turn(x.flatten()[None])[0] / 4096),
        lambda x: (x.abs().argmax(1), x > 0.5, x.mean()),
    ),
    "only an update": (
        lambda cache, new: cache.__setitem__(slice(2, 4), new),
        rand((8, 16), (2, 16)),
        lambda cache, new: cache[2:4].copy_(new),
        lambda cache, new: None,
    ),
}


@pytest.mark.parametrize("name", PAIRS)
def test_a_right_answer_passes_and_a_wrong_one_fails(name):
    function, get_inputs, right, wrong = PAIRS[name]
    fault = judge_of(of_function(function), get_inputs)
    assert (fault(function), fault(right)) == (None, None)
    assert "values are wrong" in fault(wrong)


def test_an_input_that_the_file_has_shaped_keeps_its_values():
    def get_inputs():
        edited = torch.rand(8, 8)
        edited[0] = 1
        return [torch.rand(8, 8).triu(), edited]

    fault = judge_of(of_function(lambda a, b: a.abs() + b.abs()), get_inputs)
    assert fault(lambda a, b: a + b) is None


def test_a_weight_that_is_left_empty_gets_values():
    def init(self):
        self.gain = nn.Parameter(torch.Tensor(64))

    fault = judge_of(module_of(lambda self, x: x * self.gain, init), rand((4, 64)))
    assert fault(lambda x, gain: gain * x) is None
    assert fault(lambda x, gain: gain.flip(0) * x)


def test_a_model_that_gives_only_nan_is_refused():
    with pytest.raises(ValueError, match="no finite value"):
        judge_of(of_function(lambda x: (-x).sqrt()), rand((64,)))


def test_an_answer_gets_the_arguments_as_the_file_made_them():
    def get_inputs():
        row = torch.rand(6)
        return torch.rand(6, 4).T, row.expand(4, 6), [row, row], 2.5, None, torch.tensor(3)

    def answer(a, b, rows, scale, nothing, count):
        assert (a.stride(), b.stride(), scale, nothing, count.shape) == (
            (1, 4),
            (0, 1),
            2.5,
            None,
            (),
        )
        assert rows[0] is rows[1]
        return (a + b + rows[0]) * scale * count

    assert judge_of(of_function(answer), get_inputs)(answer) is None


class Layer(nn.Module):
    def __init__(self, n, scale=2.0):
        super().__init__()
        self.linear, self.norm, self.drop = nn.Linear(n, n), nn.LayerNorm(n), nn.Dropout(0.5)
        self.unused, self.scale = nn.Linear(n, 3), scale

    def forward(self, x):
        return self.drop(self.norm(self.linear(x))) * self.scale


@pytest.fixture(scope="module")
def layer_fault():
    return judge_of(Layer, rand((8, 16)), [[], {"n": 16}])


def layer(x, w, b, gamma, beta, scale):
    return functional.layer_norm(x @ w.T + b, [16], gamma, beta) * scale


def with_norm(self, n):
    self.gamma, self.beta = nn.Parameter(torch.ones(n)), nn.Parameter(torch.zeros(n))


class InAnotherOrder(Layer):
    def __init__(self, n):
        torch.rand(5)
        super().__init__(n)


def transposing(self, n):
    linear = nn.Linear(n, n)
    self.weight, self.bias = nn.Parameter(linear.weight.T.contiguous()), linear.bias
    with_norm(self, n)


def deriving(self, n):
    self.w, self.b = nn.Parameter(torch.empty(n, n)), nn.Parameter(torch.zeros(n))
    with_norm(self, n)
    self.cached = self.w.T.contiguous(), self.gamma * 2


@pytest.mark.parametrize(
    "answer",
    [
        InAnotherOrder,
        InAnotherOrder(16),
        module_of(lambda m, x: layer(x, m.weight.T, m.bias, m.gamma, m.beta, 2), transposing),
        module_of(lambda m, x: layer(x, m.cached[0].T, m.b, m.cached[1], m.beta * 2, 1), deriving),
        layer,
        lambda x, scale, norm_bias, norm_weight, w, b: layer(
            x, w, b, norm_weight, norm_bias, scale
        ),
    ],
    ids=["by name", "an instance", "by seed", "by order", "a function", "a function's names"],
)
def test_an_answer_gets_the_weights(layer_fault, answer):
    assert layer_fault(answer) is None


def test_a_norm_that_ignores_its_weights_fails(layer_fault):
    def init(self, n):
        self.linear = nn.Linear(n, n)

    answer = module_of(lambda self, x: functional.layer_norm(self.linear(x), [16]) * 2, init)
    assert layer_fault(answer).endswith("random values in norm.weight, norm.bias")


def test_a_weight_with_no_clear_place_is_named(layer_fault):
    def init(self, n):
        self.a, self.b = nn.Parameter(torch.randn(n, n)), nn.Parameter(torch.randn(n, n))

    with pytest.raises(MissingWeight, match=r"weight linear.weight \[16, 16\].*a \[16, 16\], b"):
        layer_fault(module_of(None, init))
    with pytest.raises(MissingWeight, match="give it a parameter `linear_weight`"):
        layer_fault(lambda x: x)


def test_a_batch_norm_trains_and_dropout_is_off():
    def init(self, config):
        self.norm, self.p = nn.BatchNorm1d(config.channels), config.p

    def answer(self, x):
        assert self.training
        return one_pass_norm(x.T).T * self.norm.weight + self.norm.bias

    model = module_of(lambda m, x: functional.dropout(m.norm(x), m.p, m.training), init)
    fault = judge_of(model, rand((64, 8)), [SimpleNamespace(channels=8, p=0.5)])
    assert fault(module_of(answer, init)) is None
    assert fault(module_of(lambda self, x: self.norm.eval()(x), init))
