"""MLPs, norms and losses. These were written after the rules, and no rule was tuned on them."""

import pypto
import torch
from fused_kernels.common import BF16, FP16, FP32, INT8, INT32, normed, of, quantised, silu, tensors


def gelu_mlp(rows=128, width=768, hidden=3072):
    @pypto.frontend.jit
    def kernel(x: of(FP16), up: of(FP16), bias: of(FP32), down: of(FP16), out: of(FP16)):
        pypto.set_cube_tile_shapes([64, 64], [64, 256], [256, 256])
        pypto.set_vec_tile_shapes(32, 256)
        wide = pypto.matmul(x, up, FP32) + bias
        active = pypto.cast(wide * pypto.sigmoid(wide * 1.702), FP16)
        pypto.set_cube_tile_shapes([64, 64], [128, 512], [64, 64])
        out[:] = pypto.matmul(active, down, FP16) + x

    x, up, down, out = tensors(FP16, (rows, width), (width, hidden), (hidden, width), (rows, width))
    return kernel, [x, up, *tensors(FP32, (1, hidden)), down, out]


def normed_swiglu(rows=96, width=1024, hidden=1536):
    @pypto.frontend.jit(pass_options={"cube_nbuffer_setting": {0: 2}})
    def kernel(x: of(BF16), gamma: of(BF16), gate_up: of(BF16), down: of(BF16), out: of(BF16)):
        for top in pypto.loop(0, rows, 32):
            pypto.set_vec_tile_shapes(4, width)
            narrow = pypto.cast(normed(pypto.view(x, [32, width], [top, 0]), gamma), BF16)
            pypto.set_cube_tile_shapes([32, 32], [128, 256], [128, 128])
            both = pypto.matmul(narrow, gate_up, FP32)
            pypto.set_vec_tile_shapes(32, 256)
            active = pypto.cast(silu(both[:, :hidden]) * both[:, hidden:], BF16)
            pypto.assemble(pypto.matmul(active, down, BF16), [top, 0], out)

    weights = (1, width), (width, 2 * hidden), (hidden, width)
    return kernel, tensors(BF16, (rows, width), *weights, (rows, width))


def ragged_experts(width=1024, hidden=512):
    @pypto.frontend.jit
    def kernel(x: of(BF16), starts: of(INT32), up: of(BF16), down: of(BF16), out: of(BF16)):
        for expert in pypto.loop(5):
            start, end = starts[expert], starts[expert + 1]
            for turn in pypto.loop((end - start + 63) // 64):
                top = start + turn * 64
                rows = pypto.view(
                    x, [64, width], [top, 0], valid_shape=[(end - top).min(64), width]
                )
                pypto.set_cube_tile_shapes([64, 64], [128, 256], [128, 128])
                pypto.set_vec_tile_shapes(8, hidden)
                wide = pypto.matmul(
                    rows, pypto.view(up, [width, hidden], [expert * width, 0]), FP32
                )
                weights = pypto.view(down, [hidden, width], [expert * hidden, 0])
                result = pypto.matmul(pypto.cast(silu(wide), BF16), weights, BF16)
                pypto.assemble(result, [top, 0], out)

    x, *others = tensors(BF16, (256, width), (5 * width, hidden), (5 * hidden, width), (256, width))
    return kernel, [x, torch.tensor([0, 20, 20, 120, 184, 256], dtype=torch.int32), *others]


def weight_only_product(rows=16, depth=2048, columns=2048):
    @pypto.frontend.jit
    def kernel(x: of(FP16), w: of(INT8), scales: of(FP16), out: of(FP16)):
        pypto.set_vec_tile_shapes(128, 256)
        pypto.set_cube_tile_shapes([16, 16], [128, 512], [128, 128])
        out[:] = pypto.matmul(x, pypto.cast(w, FP16) * scales, FP16)

    x, scales, out = tensors(FP16, (rows, depth), (1, columns), (rows, columns))
    return kernel, [x, *tensors(INT8, (depth, columns)), scales, out]


def smoothed_linear(rows=256, width=2048, columns=1024):
    @pypto.frontend.jit(pass_options={"vec_nbuffer_setting": {0: 4}})
    def kernel(x: of(BF16), smooth: of(FP32), w: of(INT8), scales: of(FP32), out: of(BF16)):
        pypto.set_vec_tile_shapes(4, 1024)
        narrow, scale = quantised(pypto.cast(x, FP32) * smooth)
        pypto.set_cube_tile_shapes([128, 128], [128, 512], [128, 128])
        sums = pypto.matmul(narrow, w, INT32)
        pypto.set_vec_tile_shapes(32, 256)
        out[:] = pypto.cast(pypto.cast(sums, FP32) * scales * scale, BF16)

    x, out = tensors(BF16, (rows, width), (rows, columns))
    smooth, scales = tensors(FP32, (1, width), (1, columns))
    return kernel, [x, smooth, *tensors(INT8, (width, columns)), scales, out]


def split_projection(rows=32, depth=4096, columns=512):
    @pypto.frontend.jit
    def kernel(x: of(BF16), w: of(BF16), residual: of(FP32), gamma: of(BF16), out: of(BF16)):
        pypto.set_vec_tile_shapes(32, 128)
        pypto.set_cube_tile_shapes([32, 32], [128, 512], [128, 128], True)
        product = pypto.matmul(x, w, FP32)
        pypto.set_vec_tile_shapes(4, columns)
        out[:] = pypto.cast(normed(product + residual, gamma), BF16)

    x, w, gamma, out = tensors(BF16, (rows, depth), (depth, columns), (1, columns), (rows, columns))
    return kernel, [x, w, *tensors(FP32, (rows, columns)), gamma, out]


def log_softmax_head(rows=64, width=512, words=8192):
    @pypto.frontend.jit
    def kernel(x: of(BF16), w: of(BF16), out: of(FP32)):
        pypto.set_cube_tile_shapes([64, 64], [128, 256], [128, 128])
        pypto.set_vec_tile_shapes(2, 2048)
        logits = pypto.matmul(x, w, FP32, b_trans=True)
        shifted = logits - pypto.amax(logits, -1, keepdim=True)
        out[:] = shifted - pypto.log(pypto.sum(pypto.exp(shifted), -1, keepdim=True))

    return kernel, [*tensors(BF16, (rows, width), (words, width)), *tensors(FP32, (rows, words))]


def norm_backward(rows=512, width=1024):
    @pypto.frontend.jit
    def kernel(
        dy: of(FP32),
        x: of(FP32),
        inverse: of(FP32),
        gamma: of(FP32),
        dx: of(FP32),
        dgamma: of(FP32),
    ):
        pypto.set_vec_tile_shapes(8, width)
        unit, scaled = x * inverse, dy * gamma
        mean = pypto.sum(unit * scaled, -1, keepdim=True) / float(width)
        dx[:] = (scaled - unit * mean) * inverse
        pypto.set_vec_tile_shapes(128, 64)
        dgamma[:] = pypto.sum(dy * unit, 0, keepdim=True)

    whole, row = (rows, width), (1, width)
    return kernel, tensors(FP32, whole, whole, (rows, 1), row, whole, row)


def lstm_cell(rows=64, width=512):
    @pypto.frontend.jit
    def kernel(x: of(FP16), w: of(FP16), cell: of(FP32), new_cell: of(FP32), out: of(FP32)):
        pypto.set_cube_tile_shapes([64, 64], [128, 256], [128, 128])
        pypto.set_vec_tile_shapes(16, 256)
        gates = pypto.matmul(x, w, FP32)
        fresh = pypto.sigmoid(gates[:, :width]) * silu(gates[:, width : 2 * width])
        state = cell * pypto.sigmoid(gates[:, 2 * width : 3 * width]) + fresh
        out[:] = silu(state) * pypto.sigmoid(gates[:, 3 * width :])
        new_cell[:] = state

    inputs = tensors(FP16, (rows, 2 * width), (2 * width, 4 * width))
    return kernel, [*inputs, *tensors(FP32, *[(rows, width)] * 3)]


def combine_experts(tokens=128, chosen=8, width=2048):
    @pypto.frontend.jit(pass_options={"vec_nbuffer_setting": {-2: 1, -1: 2}})
    def kernel(rows: of(BF16), shares: of(FP32), shared: of(BF16), out: of(BF16)):
        for top in pypto.loop(0, tokens, 32):
            pypto.set_vec_tile_shapes(1, chosen, 1024)
            some = pypto.cast(pypto.view(rows, [32, chosen, width], [top, 0, 0]), FP32)
            mixed = pypto.sum(some * pypto.view(shares, [32, chosen, 1], [top, 0, 0]), 1)
            pypto.set_vec_tile_shapes(4, width)
            total = mixed + pypto.cast(pypto.view(shared, [32, width], [top, 0]), FP32)
            pypto.assemble(pypto.cast(total, BF16), [top, 0], out)

    rows, shared, out = tensors(BF16, (tokens, chosen, width), *[(tokens, width)] * 2)
    return kernel, [rows, *tensors(FP32, (tokens, chosen, 1)), shared, out]


CASES = (
    *(gelu_mlp, normed_swiglu, ragged_experts, weight_only_product, smoothed_linear),
    *(split_projection, log_softmax_head, norm_backward, lstm_cell, combine_experts),
)
