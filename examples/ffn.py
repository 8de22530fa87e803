"""A gated feed-forward layer: (silu(x @ gate) * (x @ up)) @ down.

farm run examples/ffn.py        check it, and see its simulated time
farm submit examples/ffn.yaml   tune its three tiles
"""

import os

import pypto
import torch

ROWS_PER_STEP = 128


@pypto.frontend.jit
def ffn(
    x: pypto.Tensor([pypto.DYNAMIC, pypto.STATIC], pypto.DT_FP16),
    gate: pypto.Tensor([], pypto.DT_FP16),
    up: pypto.Tensor([], pypto.DT_FP16),
    down: pypto.Tensor([], pypto.DT_FP16),
    out: pypto.Tensor([pypto.DYNAMIC, pypto.STATIC], pypto.DT_FP16),
    widen=((64, 64), (64, 128), (64, 64)),
    activate=(8, 256),
    narrow=((64, 64), (64, 128), (64, 64)),
):
    tokens, width = x.shape
    for first in pypto.loop(0, tokens, ROWS_PER_STEP, name="tokens"):
        # The last view may overhang: only its valid rows are computed and written.
        rows = pypto.view(x, [ROWS_PER_STEP, width], [first, 0])

        pypto.set_cube_tile_shapes(*widen)
        gates = pypto.matmul(rows, gate, pypto.DT_FP32)
        values = pypto.matmul(rows, up, pypto.DT_FP32)

        pypto.set_vec_tile_shapes(*activate)
        hidden = pypto.cast(gates * pypto.sigmoid(gates) * values, pypto.DT_FP16)

        pypto.set_cube_tile_shapes(*narrow)
        pypto.assemble(pypto.matmul(hidden, down, pypto.DT_FP16), [first, 0], out)


def reference(x, gate, up, down):
    return (torch.nn.functional.silu(x @ gate) * (x @ up)) @ down


def make_inputs(tokens, width, hidden):
    """Weights are scaled as a model's are, so that every sum stays near 1."""
    shapes = [(width, hidden), (width, hidden), (hidden, width)]
    weights = [torch.randn(shape) / shape[0] ** 0.5 for shape in shapes]
    return [tensor.half() for tensor in (torch.randn(tokens, width), *weights)]


def check(got, expected):
    """The hidden layer is rounded to float16 on its way to the second product."""
    torch.testing.assert_close(got.float(), expected.float(), rtol=2e-3, atol=2e-3)


if __name__ == "__main__":
    device = f"npu:{os.environ.get('TILE_FWK_DEVICE_ID', 0)}"
    torch.npu.set_device(device)
    inputs = make_inputs(tokens=300, width=512, hidden=1024)
    result = torch.empty(300, 512, dtype=torch.float16, device=device)
    ffn(*(tensor.to(device) for tensor in inputs), result)
    check(result.cpu(), reference(*(tensor.float() for tensor in inputs)))
    print("ffn agrees with torch")
