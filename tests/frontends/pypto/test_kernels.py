"""The decorator, annotations, setters and what a sweep can change."""

import operator
import runpy
from functools import partial, update_wrapper
from pathlib import Path

import pytest
import torch

import farm
from farm.device_sim import KernelFault, RuleViolation
from farm.device_sim.timing import time_program
from farm.frontends import pypto
from farm.frontends.kernel import Call

FP32 = pypto.DT_FP32
SQUARE = pypto.Tensor((32, 32), FP32)


@pypto.frontend.jit
def add(a: SQUARE, b: SQUARE, out: SQUARE, tile):
    pypto.set_vec_tile_shapes(*tile)
    out[:] = pypto.add(a, b)


@pypto.jit()
def product(a: pypto.Tensor[[...], FP32], b: pypto.Tensor(), out: pypto.Tensor[...], tile):
    pypto.set_cube_tile_shapes(*tile)
    out[:] = pypto.matmul(a, b, a.dtype, b_trans=True)


def compiled(kernel, chip, shapes, *arguments, **more):
    tensors = [torch.empty(shape, device="meta") for shape in shapes]
    return kernel.compile(Call(profile=chip, tensors=tensors, arguments=arguments, **more))


def test_getters_work_outside_a_kernel():
    pypto.set_vec_tile_shapes(1, 1, 8, 8)
    pypto.set_cube_tile_shapes([16, 16], [256, 512], [128, 128])
    assert pypto.get_vec_tile_shapes() == [1, 1, 8, 8]
    assert pypto.get_cube_tile_shapes() == [[16, 16], [256, 512, 512], [128, 128]]
    with pytest.raises(RuleViolation, match="must be equal"):
        pypto.set_cube_tile_shapes([16, 16], [16, 32], [16, 16], enable_multi_data_load=False)


def test_a_shape_that_contradicts_its_annotation_warns_and_runs():
    a, out = torch.arange(6.0).reshape(1, 2, 3), torch.empty(1, 2, 3)
    with pytest.warns(UserWarning, match=r"annotated \[32, 32\] but has shape \[1, 2, 3\]"):
        add(a, a, out, (1, 2, 8))
    assert torch.equal(out, 2 * a)
    with pytest.raises(KernelFault, match="annotated DT_FP32 but is DT_FP16"):
        add(a.half(), a, out, (1, 2, 8))


def test_tiles_may_exceed_the_matrix():
    a, out = torch.tensor([[1.0, 2], [3, 4]]), torch.empty(2, 2)
    product(a, a, out, [[32, 32], [64, 64], [64, 64]])
    assert out.tolist() == [[5, 11], [11, 25]]


@pytest.mark.parametrize(
    ("kernel", "shapes", "small", "large"),
    [
        (add, [(4, 32, 64, 256)] * 3, (1, 2, 4, 128), (2, 4, 8, 256)),
        (
            product,
            [(4, 64, 512), (4, 128, 512), (4, 64, 128)],
            [[32, 32]] * 3,
            [[64, 64], [128, 128], [128, 128]],
        ),
    ],
)
def test_small_tiles_are_slower_than_tiles_that_fill_a_buffer(chip, kernel, shapes, small, large):
    slow, fast = (compiled(kernel, chip, shapes, tile).program for tile in (small, large))
    assert time_program(slow, chip).cycles > time_program(fast, chip).cycles
    assert len(slow.code) < 200  # tile loops are not unrolled


def test_a_sweep_replaces_tiles_and_limits_cores(chip):
    shapes = [(32, 32)] * 3
    (setter,) = compiled(add, chip, shapes, (8, 32)).setters
    assert (setter.kind, setter.tile) == ("vector", (8, 32))
    wanted = compiled(add, chip, shapes, (1, 32)).program
    for key in (setter.line, "vector"):
        swept = compiled(add, chip, shapes, (8, 32), tiles={key: (1, 32)})
        assert (swept.program.digest, swept.setters) == (wanted.digest, (setter,))
    limited = compiled(add, chip, shapes, (1, 32), params={"cores": 3, "buffers": 2}).program
    assert limited.vector_cores == 3
    assert limited.buffer_bytes("ub") == 2 * wanted.buffer_bytes("ub")


def test_a_launch_is_traced_again_only_if_it_differs_or_read_data():
    traces = []

    @pypto.jit
    def scale(x: pypto.Tensor([pypto.DYNAMIC], FP32), out, factors):
        traces.append(x.shape[0].min(4))
        pypto.set_vec_tile_shapes(8)
        out[:] = x[:8] * (factors[0] if factors else x[0])

    x, out, factors = torch.ones(8), torch.empty(8), [2]
    for _ in range(3):
        scale(x, out, factors)
    assert traces == [4]
    factors[0] = 3
    scale(x, out, factors)
    assert out[0] == 3
    for value in (4, 5):
        scale(x * value, out, [])
        assert out[0] == value**2


def test_a_change_anywhere_in_an_argument_is_traced_again():
    traces = []

    @pypto.jit
    def scale(x: pypto.Tensor([], FP32), out, factor_of, settings):
        traces.append(1)
        pypto.set_vec_tile_shapes(8)
        out[:] = x * factor_of(settings)

    class Settings:
        factor = 2

    class Slotted:
        __slots__ = ("factor",)

    def results(factor_of, settings):
        scale(torch.ones(8), out := torch.empty(8), factor_of, settings)
        return out[0], len(traces)

    read, slotted, add = operator.attrgetter("factor"), Slotted(), operator.add
    assert results(read, Settings()) == results(read, Settings()) == (2, 1)
    assert results(read, Settings) == (2, 2)
    Settings.factor = 3
    assert (results(read, Settings()), results(read, Settings)) == ((3, 3), (3, 4))
    for slotted.factor in (4, 5):
        assert results(read, slotted)[0] == slotted.factor
        assert (
            results(update_wrapper(partial(add, slotted.factor), add), 1)[0] == slotted.factor + 1
        )


def test_ignored_options_are_named(chip):
    runtime = {"run_mode": pypto.RunMode.SIM, "stitch_function_max_num": 8}
    runtime["device_sched_mode"] = 1

    @pypto.frontend.jit(runtime_options=runtime)
    @pypto.options(pass_options={"enable_slice": True})
    def kernel(x):
        pypto.set_pass_options(cube_l1_reuse_setting={3: 2})
        with pypto.options(host_options={"compile_stage": 1}):
            x.set_cache_policy(pypto.CachePolicy.NONE_CACHEABLE, True)

    assert compiled(kernel, chip, [(8,)]).ignored_options == (
        "runtime_options.device_sched_mode",
        "pass_options.enable_slice",
        "host_options.compile_stage",
        "set_cache_policy",
    )
    runtime["run_mode"] = 7
    with pytest.raises(KernelFault, match="run_mode"):
        compiled(kernel, chip, [(8,)])


@pytest.mark.parametrize("name", ["softmax", "ffn"])
def test_an_example_checks_itself(name, capsys):
    farm.enable()
    runpy.run_path(str(Path(__file__).parents[3] / "examples" / f"{name}.py"), run_name="__main__")
    assert "agrees with torch" in capsys.readouterr().out


@pytest.mark.parametrize("step", [1, -1])
def test_a_kernel_with_options_is_still_from_the_users_file(chip, step):
    def kernel(x):
        pass

    for decorate in (pypto.jit, pypto.options(pass_options={"enable_slice": True}))[::step]:
        kernel = decorate(kernel)
    assert kernel.function.__code__.co_filename == __file__
    assert compiled(kernel, chip, [(8,)]).ignored_options == ("pass_options.enable_slice",)
