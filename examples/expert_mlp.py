"""The feed-forward experts of a mixture, in W8A8 with NZ weights.

farm run --explain examples/expert_mlp.py    check it at a 7B model's sizes, and see its time
farm submit examples/expert_mlp.yaml         tune its tiles
"""

import os

import pypto
import torch
import torch_npu

ROWS_PER_STEP = 64
NZ = pypto.TileOpFormat.TILEOP_NZ
Halves, Floats = pypto.Tensor[[...], pypto.DT_BF16], pypto.Tensor[[...], pypto.DT_FP32]


def quantised(x):
    """Int8 values, and a scale for each row. A 910B casts to int8 only from float16."""
    scale = pypto.amax(pypto.abs(x), -1, keepdim=True) / 127
    whole = pypto.cast(x / scale, pypto.DT_INT32, pypto.CastMode.CAST_RINT)
    return pypto.cast(pypto.cast(whole, pypto.DT_FP16), pypto.DT_INT8), scale


def scaled(sums, column_scales, row_scales):
    return pypto.cast(sums, pypto.DT_FP32) * column_scales * row_scales


@pypto.frontend.jit
def experts(
    x: Halves,  # tokens, width: sorted by expert
    ends: pypto.Tensor([], pypto.DT_INT32),  # one past each expert's last token
    gate_up: pypto.Tensor([], pypto.DT_INT8, format=NZ),  # experts, width, 2 × hidden
    gate_up_scales: Floats,
    down: pypto.Tensor([], pypto.DT_INT8, format=NZ),  # experts, hidden, width
    down_scales: Floats,
    out: Halves,
    widen=((64, 64), (256, 512), (128, 128)),
    activate=(4, 2048),
    narrow=((64, 64), (256, 512), (128, 128)),
):
    count, hidden, width = down.shape
    for expert in pypto.loop(count):
        # A loop's index is known only at run time, so the first expert's start is multiplied to 0.
        start, end = ends[(expert - 1).max(0)] * expert.min(1), ends[expert]
        for first in pypto.loop(start, end, ROWS_PER_STEP):  # an expert with no tokens has no turn
            valid = [(end - first).min(ROWS_PER_STEP), width]
            rows = pypto.view(x, [ROWS_PER_STEP, width], [first, 0], valid_shape=valid)
            pypto.set_vec_tile_shapes(*activate)
            narrow_rows, scales = quantised(pypto.cast(rows, pypto.DT_FP32))

            pypto.set_cube_tile_shapes(*widen)
            sums = pypto.matmul(narrow_rows, gate_up[expert], pypto.DT_INT32)
            gate = scaled(sums[:, :hidden], gate_up_scales[expert, :hidden], scales)
            up = scaled(sums[:, hidden:], gate_up_scales[expert, hidden:], scales)
            activations, scales = quantised(gate * pypto.sigmoid(gate) * up)

            pypto.set_cube_tile_shapes(*narrow)
            sums = pypto.matmul(activations, down[expert], pypto.DT_INT32)
            result = pypto.cast(scaled(sums, down_scales[expert], scales), pypto.DT_BF16)
            pypto.assemble(result, [first, 0], out)


def reference(x, ends, gate_up, gate_up_scales, down, down_scales):
    def linear(rows, weights, scales):
        narrow_rows, row_scales = torch_npu.npu_dynamic_quant(rows)
        return torch_npu.npu_quant_matmul(
            narrow_rows, weights, scales, pertoken_scale=row_scales, output_dtype=torch.float32
        )

    parts = x.tensor_split(ends[:-1].tolist())
    results = [
        linear(
            torch_npu.npu_swiglu(linear(rows, gate_up[n], gate_up_scales[n])),
            down[n],
            down_scales[n],
        )
        for n, rows in enumerate(parts)
        if len(rows)
    ]
    return torch.cat(results)


def make_inputs(tokens, count, width, hidden):
    """Each token goes to an expert at random. The scales keep every sum near 1."""
    ends = torch.randint(count, (tokens,)).bincount(minlength=count).cumsum(0).int()
    layers = []
    for depth, columns in ((width, 2 * hidden), (hidden, width)):
        layers.append(torch.randint(-127, 128, (count, depth, columns), dtype=torch.int8))
        layers.append((0.5 + torch.rand(count, columns)) / (74 * depth**0.5))
    return [torch.randn(tokens, width).bfloat16(), ends, *layers]


def check(got, expected):
    """An activation that lies near a half may be quantised either way."""
    torch.testing.assert_close(got.float(), expected.float(), rtol=1e-2, atol=1e-2)


if __name__ == "__main__":
    device = f"npu:{os.environ.get('TILE_FWK_DEVICE_ID', 0)}"
    inputs = [
        each.to(device) for each in make_inputs(tokens=256, count=16, width=2048, hidden=1408)
    ]
    for number in (2, 4):
        inputs[number] = torch_npu.npu_format_cast(inputs[number], torch_npu.Format.FRACTAL_NZ)
    result = torch.empty_like(inputs[0])
    experts(*inputs, result)
    check(result.cpu(), reference(*inputs).cpu())
    print("the expert MLP agrees with torch")
