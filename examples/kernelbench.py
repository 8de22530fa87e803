"""An answer to kernelbench_problem.py in two Triton kernels. Its weights have names of their own.

farm run examples/kernelbench.py        time one call
farm submit examples/kernelbench.yaml   check it against the Model, and tune its blocks
"""

import torch
import triton
import triton.language as tl
from torch import nn


@triton.jit
def linear_kernel(
    x_ptr, weight_ptr, bias_ptr, out_ptr, m, n, k,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    columns = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    sums = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for first in range(0, k, BLOCK_K):
        steps = first + tl.arange(0, BLOCK_K)
        x_mask, weight_mask = (
            (rows < m) & (steps[None, :] < k),
            (columns < n) & (steps[:, None] < k),
        )
        x = tl.load(x_ptr + rows * k + steps[None, :], mask=x_mask, other=0.0)
        weight = tl.load(weight_ptr + columns * k + steps[:, None], mask=weight_mask, other=0.0)
        sums += tl.dot(x, weight)
    sums += tl.load(bias_ptr + columns, mask=columns < n)
    tl.store(out_ptr + rows * n + columns, sums, mask=(rows < m) & (columns < n))


@triton.jit
def norm_relu_kernel(x_ptr, gamma_ptr, beta_ptr, m, N: tl.constexpr, ROWS: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.arange(0, N)[None, :]
    x = tl.load(x_ptr + rows * N + columns, mask=rows < m, other=0.0)
    x -= tl.sum(x, axis=1, keep_dims=True) / N
    x *= tl.rsqrt(tl.sum(x * x, axis=1, keep_dims=True) / N + 1e-5)
    x = x * tl.load(gamma_ptr + columns) + tl.load(beta_ptr + columns)
    tl.store(x_ptr + rows * N + columns, tl.maximum(x, 0.0), mask=rows < m)


class ModelNew(nn.Module):
    def __init__(self, in_features, out_features):
        super().__init__()
        self.weight = nn.Parameter(torch.empty(out_features, in_features))
        self.bias = nn.Parameter(torch.randn(out_features))
        self.gamma = nn.Parameter(torch.ones(out_features))
        self.beta = nn.Parameter(torch.zeros(out_features))

    def forward(self, x):
        (m, k), n = x.shape, len(self.bias)
        out = torch.empty(m, n, dtype=x.dtype, device=x.device)

        def tiles(meta):
            return triton.cdiv(m, meta["BLOCK_M"]), triton.cdiv(n, meta["BLOCK_N"])

        def rows(meta):
            return (triton.cdiv(m, meta["ROWS"]),)

        linear_kernel[tiles](x, self.weight, self.bias, out, m, n, k, 32, 32, 64)
        norm_relu_kernel[rows](out, self.gamma, self.beta, m, n, ROWS=1)
        return out


if __name__ == "__main__":
    from kernelbench_problem import get_init_inputs, get_inputs

    ModelNew(*get_init_inputs()).npu()(*(x.npu() for x in get_inputs()))
