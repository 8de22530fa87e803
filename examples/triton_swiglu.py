"""SwiGLU with its backward pass in Triton, for 512 tokens of an 8B model's feed-forward layer.

farm run examples/triton_swiglu.py   check its values and gradients, and see their simulated times
"""

import torch
import triton
import triton.language as tl

BLOCK = 3584  # a quarter of a row; sizes need not be powers of two


@triton.jit
def forward_kernel(gate_ptr, up_ptr, out_ptr, size, BLOCK: tl.constexpr):
    for first in range(tl.program_id(0) * BLOCK, size, tl.num_programs(0) * BLOCK):
        offsets = first + tl.arange(0, BLOCK)
        inside = offsets < size
        gate = tl.load(gate_ptr + offsets, mask=inside).to(tl.float32)
        up = tl.load(up_ptr + offsets, mask=inside).to(tl.float32)
        tl.store(out_ptr + offsets, gate * tl.sigmoid(gate) * up, mask=inside)


@triton.jit
def backward_kernel(
    grad_ptr, gate_ptr, up_ptr, gate_grad_ptr, up_grad_ptr, size, BLOCK: tl.constexpr
):
    for first in range(tl.program_id(0) * BLOCK, size, tl.num_programs(0) * BLOCK):
        offsets = first + tl.arange(0, BLOCK)
        inside = offsets < size
        grad = tl.load(grad_ptr + offsets, mask=inside).to(tl.float32)
        gate = tl.load(gate_ptr + offsets, mask=inside).to(tl.float32)
        up = tl.load(up_ptr + offsets, mask=inside).to(tl.float32)
        # Computing the sigmoid again is cheaper than loading it.
        sigmoid = tl.sigmoid(gate)
        silu = gate * sigmoid
        tl.store(up_grad_ptr + offsets, grad * silu, mask=inside)
        tl.store(gate_grad_ptr + offsets, grad * up * (sigmoid + silu * (1 - sigmoid)), mask=inside)


def launch(kernel, *tensors):
    cores = triton.runtime.driver.active.utils.get_device_properties("npu")["num_vectorcore"]
    kernel[(cores,)](*tensors, tensors[0].numel(), BLOCK)


class SwiGlu(torch.autograd.Function):
    @staticmethod
    def forward(ctx, gate, up):
        gate, up = gate.contiguous(), up.contiguous()
        ctx.save_for_backward(gate, up)
        launch(forward_kernel, gate, up, out := torch.empty_like(gate))
        return out

    @staticmethod
    def backward(ctx, grad):
        grads = tuple(map(torch.empty_like, ctx.saved_tensors))
        launch(backward_kernel, grad.contiguous(), *ctx.saved_tensors, *grads)
        return grads


if __name__ == "__main__":
    gate, up, grad = (torch.randn(512, 14336, dtype=torch.bfloat16, device="npu") for _ in range(3))
    ours = [tensor.clone().requires_grad_() for tensor in (gate, up)]
    exact = [tensor.float().requires_grad_() for tensor in (gate, up)]
    out, exact_out = SwiGlu.apply(*ours), torch.nn.functional.silu(exact[0]) * exact[1]
    out.backward(grad)
    exact_out.backward(grad.float())
    torch.testing.assert_close(out, exact_out.bfloat16())
    for found, expected in zip(ours, exact, strict=True):
        torch.testing.assert_close(found.grad, expected.grad.bfloat16())
    print("SwiGlu and its gradients agree with torch")
