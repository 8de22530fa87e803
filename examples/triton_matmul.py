"""A linear layer in Triton: 512 tokens through a 4,096 by 4,096 projection.

farm run examples/triton_matmul.py   check it, and see each config's simulated time
"""

import torch
import triton
import triton.language as tl

TILES = [(64, 64, 256), (128, 128, 256), (128, 256, 256), (128, 256, 512), (256, 256, 128)]


@triton.autotune(
    configs=[triton.Config({"BLOCK_M": m, "BLOCK_N": n, "BLOCK_K": k}) for m, n, k in TILES],
    key=["M", "N", "K"],
)
@triton.jit
def linear_kernel(
    x_ptr, weight_ptr, out_ptr, M, N, K,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    outputs = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)
    sums = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for first in range(0, K, BLOCK_K):
        depths = first + tl.arange(0, BLOCK_K)[None, :]
        x = tl.load(x_ptr + rows * K + depths, mask=(rows < M) & (depths < K))
        weight = tl.load(
            weight_ptr + outputs[:, None] * K + depths, mask=(outputs[:, None] < N) & (depths < K)
        )
        sums += tl.dot(x, tl.trans(weight))
    # A sum that is only cast and stored goes straight out, so no vector core is launched.
    columns = outputs[None, :]
    tl.store(out_ptr + rows * N + columns, sums, mask=(rows < M) & (columns < N))


def linear(x, weight):
    (m, k), n = x.shape, weight.shape[0]
    out = x.new_empty(m, n)

    def grid(config):
        return triton.cdiv(m, config["BLOCK_M"]), triton.cdiv(n, config["BLOCK_N"])

    linear_kernel[grid](x, weight, out, m, n, k)
    return out


if __name__ == "__main__":
    x = torch.randn(512, 4096, dtype=torch.bfloat16, device="npu")
    weight = torch.randn(4096, 4096, dtype=torch.bfloat16, device="npu") / 64
    exact = x.cpu().float() @ weight.cpu().float().T
    torch.testing.assert_close(linear(x, weight).cpu(), exact.bfloat16())
    print("linear agrees with torch")
