"""What a training script needs of the `npu` device. The CPU is the reference."""

import copy
import io
import threading

import pytest
import torch
from torch.testing import assert_close

import farm

farm.enable()
pytestmark = pytest.mark.usefixtures("one_torch_thread")


def test_a_module_learns_as_on_the_cpu():
    torch.manual_seed(0)
    on_cpu = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.LayerNorm(8), torch.nn.GELU())
    on_npu, x, labels = copy.deepcopy(on_cpu).to("npu"), torch.randn(4, 8), torch.arange(4)
    for model, device in ((on_cpu, "cpu"), (on_npu, "npu")):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(2):
            torch.nn.functional.cross_entropy(model(x.to(device)), labels.to(device)).backward()
            optimizer.step()
    assert on_npu[0].weight.grad.is_npu
    assert_close(on_npu[0].weight.cpu(), on_cpu[0].weight)


def test_a_parameter_follows_its_new_data():
    layer = torch.nn.Linear(2, 2, bias=False).npu().half()
    assert layer(torch.ones(1, 2).half().npu()).dtype == torch.float16
    layer.weight.data = torch.full((2, 2), 3.0).npu()
    assert layer(torch.ones(1, 2).npu()).tolist() == [[6, 6]]


def test_a_moved_module_keeps_its_parameters_and_their_ties():
    model = torch.nn.Sequential(torch.nn.Embedding(5, 4), torch.nn.Linear(4, 5))
    weight = model[1].weight = model[0].weight
    weight.is_shared_by = "both"
    model(torch.tensor([1])).sum().backward()
    gradient = weight.grad.clone()
    for device in ("npu", "cpu"):
        model.to(device)
        assert model[0].weight is model[1].weight is weight
        assert (weight.device.type, weight.grad.device.type) == (device, device)
        assert torch.equal(weight.grad.cpu(), gradient) and weight.is_shared_by == "both"


def test_a_parameter_takes_data_from_the_other_device():
    layer = torch.nn.Linear(2, 2, bias=False)
    for device in ("npu", "cpu"):
        layer.weight.data = torch.full((2, 2), 3.0, device=device)
        assert layer(torch.ones(2, device=device)).tolist() == [6, 6]
        assert isinstance(layer.weight, torch.nn.Parameter) and layer.weight.requires_grad


def test_a_copied_module_has_parameters_of_its_own():
    layer = torch.nn.Linear(2, 2).npu()
    other = copy.deepcopy(layer)
    other.bias.data.add_(1)
    assert isinstance(other.bias, torch.nn.Parameter)
    assert_close(other.bias, layer.bias + 1)


@pytest.mark.parametrize("saved_on", ["npu", "cpu"])
@pytest.mark.parametrize("asked", [None, "npu", "cpu"])
def test_a_checkpoint_loads_where_it_is_asked_to(saved_on, asked):
    torch.save({"x": torch.arange(3, device=saved_on)}, file := io.BytesIO())
    loaded = torch.load(io.BytesIO(file.getvalue()), map_location=asked)["x"]
    assert (loaded.device.type, loaded.tolist()) == (asked or saved_on, [0, 1, 2])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.view_as_real(torch.view_as_complex(x) ** 2),  # torch conjugates lazily
        lambda x: torch.view_as_complex(x).conj().imag * 2,  # and negates lazily
        torch.sgn,  # its gradient is a tensor of zeros that has no data
    ],
)
def test_lazy_tensors_have_the_values_that_they_have_on_the_cpu(function):
    data, found = torch.randn(3, 2), []
    for device in ("npu", "cpu"):
        result = function(x := data.to(device, copy=True).requires_grad_())
        result.sum().backward()
        found.append((result.cpu(), (x.grad + 1).cpu()))
    assert_close(*found)


@pytest.mark.parametrize(
    "product",
    [
        lambda c, a, b: (torch.mm(a, b, out=c.T), c)[1],
        lambda c, a, b: torch.mm(a, b, out=c.new_empty(0)),
        lambda c, a, b: (c.addmm_(a, b, alpha=2, beta=3), c)[1],
        lambda c, a, b: torch.baddbmm(c * torch.nan, a[None], b[None], beta=0),
    ],
)
def test_each_form_of_a_product_matches_the_cpu(product):
    operands = torch.randint(-4, 4, (3, 8, 8)).bfloat16()
    assert torch.equal(product(*operands.npu()).cpu(), product(*operands))


def test_a_product_can_keep_its_wide_sums():
    x = torch.full((1, 257), 1.0).bfloat16().npu()
    assert torch.mm(x, x.T, out_dtype=torch.float32).item() == 257


def test_changing_a_saved_tensor_is_noticed():
    result = torch.ones(3, device="npu", requires_grad=True).exp()
    result[:1].add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


def test_a_hook_runs_on_the_calling_thread_and_may_raise():
    def hook(gradient):
        raise ValueError(threading.current_thread().name)

    result = torch.ones(3, device="npu", requires_grad=True) * 2
    result.register_hook(hook)
    with pytest.raises(ValueError, match=threading.current_thread().name):
        result.sum().backward()


def test_autocast_narrows_products_and_widens_softmax():
    x = torch.ones(4, 4).npu()
    with torch.autocast("npu", torch.bfloat16):
        dtypes = [(x @ x).dtype, (x @ x).softmax(0).dtype, (x + x).dtype]
    assert dtypes == [torch.bfloat16, torch.float32, torch.float32]


def test_autocast_follows_a_dtype_that_the_script_gives():
    x = torch.ones(4).npu()
    with torch.autocast("npu", torch.bfloat16):
        results = [x.sum(dtype=torch.float16), x.softmax(0, torch.float16), (x > 0).sum()]
    assert [result.dtype for result in results] == [torch.float16, torch.float16, torch.int64]


def test_pinned_memory_and_generators():
    plain = torch.ones(4)
    assert plain.pin_memory()[1:].is_pinned() and not plain.is_pinned()
    assert torch.tensor([1], pin_memory=True).is_pinned()
    generators = [torch.Generator(device).manual_seed(3) for device in ("npu", "cpu")]
    drawn = torch.randn(4, device="npu", generator=generators[0])
    assert torch.equal(drawn.cpu(), torch.randn(4, generator=generators[1]))
    assert isinstance(torch.default_generator, torch.Generator)


def test_factories_follow_the_default_device():
    with torch.device("npu"):
        made = [torch.zeros(2), torch.tensor([torch.ones(())]), torch.tril_indices(2, 2)]
    assert [tensor.device.type for tensor in made] == ["npu"] * 3
    assert made[1].tolist() == [1]


def test_the_norms_and_the_rotation_match_torch():
    import torch_npu

    x, residual, gamma, angles = torch.randn(4, 3, 8).unbind()
    normed, factors, total = torch_npu.npu_add_rms_norm(x.npu(), residual.npu(), gamma[0].npu())
    assert_close(normed.cpu(), torch.nn.functional.rms_norm(x + residual, [8], gamma[0], 1e-6))
    assert_close(total * factors * gamma[0].npu(), normed)
    angles = angles[:, :4]
    turned = torch.complex(x[:, :4], x[:, 4:]) * torch.polar(torch.ones(3, 4), angles)
    found = torch_npu.npu_rotary_mul(x, angles.cos().repeat(1, 2), angles.sin().repeat(1, 2))
    assert_close(found, torch.cat([turned.real, turned.imag], 1))


@pytest.mark.parametrize("layout", ["BNSD", "BSH", "SBH"])
@pytest.mark.parametrize("is_causal", [False, True])
def test_fused_attention_matches_torch(layout, is_causal):
    import torch_npu

    q, (k, v) = torch.randn(2, 4, 5, 8), torch.randn(2, 2, 2, 5, 8)
    laid_out = {
        "BNSD": lambda t: t,
        "BSH": lambda t: t.transpose(1, 2).flatten(2),
        "SBH": lambda t: t.permute(2, 0, 1, 3).flatten(2),
    }[layout]
    mask = torch.ones(2048, 2048, dtype=torch.bool).triu(1) if is_causal else None
    found, *_ = torch_npu.npu_fusion_attention(
        *map(laid_out, (q, k, v)), 4, layout, atten_mask=mask, scale=0.3, sparse_mode=2 * is_causal
    )
    expected = torch.nn.functional.scaled_dot_product_attention(
        q, k, v, is_causal=is_causal, scale=0.3, enable_gqa=True
    )
    assert_close(found, laid_out(expected))


def test_the_profiler_says_that_it_records_nothing():
    import torch_npu

    with pytest.warns(UserWarning, match="records nothing") as caught:
        torch_npu.profiler.profile(activities=[torch_npu.profiler.ProfilerActivity.NPU])
    assert caught[0].filename == __file__
