"""A residual addition and an RMS norm in one Triton kernel, for 4,096 tokens of an 8B model.

farm run examples/triton_add_rms_norm.py   check it, and see each config's simulated time
"""

import torch
import triton
import triton.language as tl


@triton.autotune(
    configs=[triton.Config({"ROWS": rows}) for rows in (1, 2, 4, 8)],
    key=["tokens", "HIDDEN"],
)
@triton.jit
def add_rms_norm_kernel(
    x_ptr, residual_ptr, weight_ptr, sum_ptr, out_ptr, tokens, epsilon,
    HIDDEN: tl.constexpr, ROWS: tl.constexpr,
):  # fmt: skip
    columns = tl.arange(0, HIDDEN)[None, :]
    weight = tl.load(weight_ptr + columns).to(tl.float32)
    # Each program loops over its share, since starting a program costs more than a turn of a loop.
    for first in range(tl.program_id(0) * ROWS, tokens, tl.num_programs(0) * ROWS):
        rows = first + tl.arange(0, ROWS)[:, None]
        offsets, inside = rows * HIDDEN + columns, rows < tokens
        x = tl.load(x_ptr + offsets, mask=inside).to(tl.float32)
        total = x + tl.load(residual_ptr + offsets, mask=inside).to(tl.float32)
        tl.store(sum_ptr + offsets, total, mask=inside)
        scale = tl.rsqrt(tl.sum(total * total, axis=1, keep_dims=True) / HIDDEN + epsilon)
        tl.store(out_ptr + offsets, total * scale * weight, mask=inside)


def add_rms_norm(x, residual, weight, epsilon=1e-6):
    """Returns the normed sum, and the sum itself, which is the next layer's residual."""
    total, out = torch.empty_like(x), torch.empty_like(x)
    cores = triton.runtime.driver.active.utils.get_device_properties(x.device)["num_vectorcore"]
    tokens, hidden = x.shape
    add_rms_norm_kernel[(cores,)](x, residual, weight, total, out, tokens, epsilon, hidden)
    return out, total


if __name__ == "__main__":
    x, residual = torch.randn(2, 4096, 4096, dtype=torch.bfloat16, device="npu")
    weight = torch.randn(4096, dtype=torch.bfloat16, device="npu")
    out, total = add_rms_norm(x, residual, weight)
    exact = x.float() + residual.float()
    torch.testing.assert_close(total, exact.bfloat16())
    torch.testing.assert_close(out, torch.rms_norm(exact, [4096], weight.float(), 1e-6).bfloat16())
    print("add_rms_norm agrees with torch")
