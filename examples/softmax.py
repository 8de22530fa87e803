"""Softmax over rows, from five tensor-level operations.

farm run examples/softmax.py        check it, and see its simulated time
farm submit examples/softmax.yaml   tune its tile
"""

import os

import pypto
import torch


@pypto.frontend.jit
def softmax(
    x: pypto.Tensor([pypto.STATIC, pypto.STATIC], pypto.DT_FP32),
    out: pypto.Tensor([pypto.STATIC, pypto.STATIC], pypto.DT_FP32),
):
    # While a tile holds whole rows, nothing between the load and the store leaves UB.
    pypto.set_vec_tile_shapes(2, 1024)
    exponentials = pypto.exp(x - pypto.amax(x, dim=-1, keepdim=True))
    out[:] = exponentials / pypto.sum(exponentials, dim=-1, keepdim=True)


if __name__ == "__main__":
    device = f"npu:{os.environ.get('TILE_FWK_DEVICE_ID', 0)}"
    torch.npu.set_device(device)
    scores = torch.randn(4096, 1024, device=device)
    result = torch.empty_like(scores)
    softmax(scores, result)
    torch.testing.assert_close(result.cpu(), scores.cpu().softmax(-1))
    print("softmax agrees with torch")
