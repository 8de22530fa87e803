"""The kernels that stand for published Triton timings compute what their rows say."""

import importlib
from pathlib import Path

import pytest
import torch

from farm.ops.case import Case

SHAPE, NORMED = (22, 80), (6, 80)
layer_norm, rms_norm = torch.nn.functional.layer_norm, torch.nn.functional.rms_norm


@pytest.mark.parametrize(
    ("op", "note", "shape", "tile", "blocks", "reference"),
    [
        ("reduce_max", "axis=1", SHAPE, (4, 32), 3, lambda x: x.amax(1)),
        ("reduce_min", "axis=1", SHAPE, (4, 32), 3, lambda x: x.amin(1)),
        ("reduce_mean", "axis=1", SHAPE, (4, 32), 3, lambda x: x.mean(1)),
        ("reduce_mean", "axis=0", SHAPE, (8, 27), 3, lambda x: x.mean(0)),
        ("reduce_prod", "axis=0", SHAPE, (8, 27), 3, lambda x: x.prod(0)),
        ("reduce_min", "axis=all", (1000,), (128,), 3, lambda x: x.min()[None]),
        ("sigmoid_reduce_sum", "", SHAPE, (4, 32), 3, lambda x, b: (2 * x + b).sigmoid().sum(1)),
        ("div_broadcast", "", (50, 16), (8, 16), 3, lambda x, y: x / y),
        ("sub_broadcast", "", SHAPE, (2, 32), 3, lambda x, y: x - y[:, None]),
        ("copy", "", (3, 256), (64,), 3, lambda x: x),
        ("add", "", (1000,), (256,), 4, lambda x, y: x + y),
        ("softmax", "", NORMED, (128,), 6, lambda x: x.softmax(1)),
        ("layer_norm", "", NORMED, (128,), 6, lambda x, w, b: layer_norm(x, (80,), w, b)),
        ("rms_norm", "", NORMED, (128,), 6, lambda x, w: rms_norm(x, (80,), w, 1e-5)),
    ],
)
def test_values_match_torch(monkeypatch, op, note, shape, tile, blocks, reference):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "benchmarks")
    case = Case(shape, "float32", {"blocks": blocks}, tile)
    launch = importlib.import_module("published.launches").launch_of(op, case, note)
    inputs = {name: torch.randn(shape) for name, shape in launch.shapes.items() if name != "out"}
    out = torch.full(launch.shapes["out"], torch.inf).npu()
    launch.kernel[(blocks,)](out=out, **{n: x.npu() for n, x in inputs.items()}, **launch.others)
    torch.testing.assert_close(out.cpu(), reference(*inputs.values()))
