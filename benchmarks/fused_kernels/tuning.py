"""The kernels on which the rules for cutting and merging tasks were worked out."""

import pypto
from fused_kernels.boards import latent_prolog, paged_gqa
from fused_kernels.common import (
    BF16,
    FP16,
    FP32,
    INT8,
    INT32,
    counting,
    normed,
    of,
    quantised,
    rotated,
    silu,
    tensors,
)


def feed_forward(rows=256, width=1024, hidden=2048):
    @pypto.frontend.jit
    def kernel(x: of(BF16), gate: of(BF16), up: of(BF16), down: of(BF16), out: of(BF16)):
        pypto.set_cube_tile_shapes([128, 128], [64, 256], [128, 128])
        pypto.set_vec_tile_shapes(64, 128)
        active = silu(pypto.matmul(x, gate, FP32)) * pypto.matmul(x, up, FP32)
        out[:] = pypto.matmul(pypto.cast(active, BF16), down, BF16)

    weights = (width, hidden), (width, hidden), (hidden, width)
    return kernel, tensors(BF16, (rows, width), *weights, (rows, width))


def norm_quantise_product(rows=48, width=4096, columns=1536):
    @pypto.frontend.jit(pass_options={"cube_l1_reuse_setting": {-1: 2}})
    def kernel(x: of(BF16), gamma: of(BF16), w: of(INT8), scales: of(FP32), out: of(BF16)):
        for top, count in pypto.loop_unroll(0, rows, 1, unroll_list=[32, 16]):
            pypto.set_vec_tile_shapes(1, width)
            narrow, scale = quantised(normed(pypto.view(x, [count, width], [top, 0]), gamma))
            pypto.set_cube_tile_shapes([32, 32], [256, 1024], [128, 128])
            sums = pypto.matmul(narrow, w, INT32)
            pypto.set_vec_tile_shapes(8, 512)
            pypto.assemble(pypto.cast(pypto.cast(sums, FP32) * scale * scales, BF16), [top, 0], out)

    return kernel, [
        *tensors(BF16, (rows, width), (1, width)),
        *tensors(INT8, (width, columns)),
        *tensors(FP32, (1, columns)),
        *tensors(BF16, (rows, columns)),
    ]


def flash_prefill(heads=2, length=1024, size=128):
    @pypto.frontend.jit(runtime_options={"stitch_function_max_num": 128})
    def kernel(q: of(BF16), k: of(BF16), v: of(BF16), out: of(BF16)):
        for head in pypto.loop(heads):
            for top in pypto.loop(0, length, 256):
                mixed = pypto.tensor([256, size], FP32, "mixed")
                total = pypto.tensor([256, 1], FP32, "total")
                peak = pypto.tensor([256, 1], FP32, "peak")
                for left in pypto.loop(0, length, 512):
                    pypto.set_cube_tile_shapes([128, 128], [128, 128], [128, 128])
                    pypto.set_vec_tile_shapes(16, 512)
                    query = pypto.view(q, [256, size], [head * length + top, 0])
                    keys = pypto.view(k, [512, size], [head * length + left, 0])
                    values = pypto.view(v, [512, size], [head * length + left, 0])
                    scores = pypto.matmul(query, keys, FP32, b_trans=True) * 0.088
                    best = pypto.amax(scores, -1, keepdim=True)
                    shares = pypto.exp(scores - best)
                    added = pypto.sum(shares, -1, keepdim=True)
                    part = pypto.matmul(pypto.cast(shares, BF16), values, FP32)
                    pypto.set_vec_tile_shapes(64, size)
                    if pypto.is_loop_begin(left):
                        mixed[:] = part
                        total[:] = added
                        peak[:] = best
                    else:
                        new_peak = pypto.maximum(peak, best)
                        old, new = pypto.exp(peak - new_peak), pypto.exp(best - new_peak)
                        total[:] = total * old + added * new
                        mixed[:] = mixed * old + part * new
                        peak[:] = new_peak
                    if pypto.is_loop_end(left):
                        result = pypto.cast(mixed / total, BF16)
                        pypto.assemble(result, [head * length + top, 0], out)

    return kernel, tensors(BF16, *[(heads * length, size)] * 4)


def batched_attention(heads=8, length=256, size=64):
    @pypto.frontend.jit
    def kernel(q: of(BF16), k: of(BF16), v: of(BF16), out: of(BF16)):
        pypto.set_cube_tile_shapes([64, 64], [64, 64], [64, 64])
        pypto.set_vec_tile_shapes(1, 8, 16, size)
        scores = pypto.matmul(q, pypto.transpose(k, 2, 3), FP32) * 0.125
        pypto.set_vec_tile_shapes(1, 1, 32, length)
        out[:] = pypto.matmul(pypto.cast(pypto.softmax(scores, -1), BF16), v, BF16)

    return kernel, tensors(BF16, *[(1, heads, length, size)] * 4)


def rope_and_cache(tokens=32, heads=16, size=128):
    @pypto.frontend.jit
    def kernel(
        q: of(BF16), k: of(BF16), cos: of(FP32), sin: of(FP32), slots: of(INT32), cache: of(BF16),
        out: of(BF16), new_cache: of(BF16),
    ):  # fmt: skip
        pypto.set_vec_tile_shapes(2, heads, size)
        out[:] = pypto.cast(rotated(pypto.cast(q, FP32), cos, sin), BF16)
        turned = pypto.cast(rotated(pypto.cast(k, FP32), cos, sin), BF16)
        rows = pypto.reshape(turned, [tokens, 4 * size])
        pypto.set_vec_tile_shapes(4, 4 * size)
        new_cache.move(pypto.scatter_update(cache, -2, slots, rows))

    q, k, out, cache = tensors(
        BF16, (tokens, heads, size), (tokens, 4, size), (tokens, heads, size), (4096, 4 * size)
    )
    angles = tensors(FP32, *[(tokens, 1, size)] * 2)
    return kernel, [q, k, *angles, counting(tokens, 1), cache, out, cache]


def quantised_experts(experts=4, rows=32, width=2048, hidden=768):
    @pypto.frontend.jit(
        pass_options={"cube_nbuffer_setting": {-1: 2}, "vec_nbuffer_setting": {-1: 2}}
    )
    def kernel(x: of(BF16), gate_up: of(INT8), down: of(INT8), scales: of(FP32), out: of(BF16)):
        for expert in pypto.loop(experts):
            pypto.set_vec_tile_shapes(4, width)
            some = pypto.cast(pypto.view(x, [rows, width], [expert * rows, 0]), FP32)
            narrow, scale = quantised(some)
            pypto.set_cube_tile_shapes([32, 32], [256, 512], [256, 256])
            weights = pypto.view(gate_up, [width, 2 * hidden], [expert * width, 0])
            sums = pypto.cast(pypto.matmul(narrow, weights, INT32), FP32)
            both = sums * scale * pypto.view(scales, [1, 2 * hidden], [expert, 0])
            narrow, scale = quantised(silu(both[:, :hidden]) * both[:, hidden:])
            weights = pypto.view(down, [hidden, width], [expert * hidden, 0])
            sums = pypto.cast(pypto.matmul(narrow, weights, INT32), FP32)
            result = sums * scale * pypto.view(scales, [1, width], [expert, 0])
            pypto.assemble(pypto.cast(result, BF16), [expert * rows, 0], out)

    x, out = tensors(BF16, *[(experts * rows, width)] * 2)
    weights = tensors(INT8, (experts * width, 2 * hidden), (experts * hidden, width))
    return kernel, [x, *weights, *tensors(FP32, (experts, width)), out]


def residual_norm(rows=256, width=5120):
    @pypto.frontend.jit
    def kernel(x: of(BF16), residual: of(BF16), gamma: of(BF16), out: of(BF16), summed: of(BF16)):
        pypto.set_vec_tile_shapes(8, 1024)
        total = pypto.cast(x, FP32) + pypto.cast(residual, FP32)
        summed[:] = pypto.cast(total, BF16)
        out[:] = pypto.cast(normed(total, gamma), BF16)

    shape = (rows, width)
    return kernel, tensors(BF16, shape, shape, (1, width), shape, shape)


def router(tokens=64, width=2048, experts=128):
    @pypto.frontend.jit
    def kernel(x: of(BF16), w: of(BF16), shares: of(FP32), chosen: of(INT32)):
        pypto.set_cube_tile_shapes([16, 16], [256, 512], [64, 64], True)
        pypto.set_vec_tile_shapes(4, experts)
        scores = pypto.softmax(pypto.matmul(x, w, FP32, b_trans=True), -1)
        best, places = pypto.topk(scores, 8, -1)
        shares[:] = best / pypto.sum(best, -1, keepdim=True)
        chosen[:] = places

    inputs = tensors(BF16, (tokens, width), (experts, width))
    return kernel, [*inputs, *tensors(FP32, (tokens, 8)), *tensors(INT32, (tokens, 8))]


def low_rank_update(rows=256, width=1024, rank=64):
    @pypto.frontend.jit(pass_options={"cube_l1_reuse_setting": {0: 4}})
    def kernel(x: of(FP16), w: of(FP16), down: of(FP16), up: of(FP16), out: of(FP16)):
        pypto.set_cube_tile_shapes([64, 64], [64, 256], [128, 128])
        pypto.set_vec_tile_shapes(32, 256)
        base = pypto.matmul(x, w, FP16)
        out[:] = base + pypto.matmul(pypto.matmul(x, down, FP16), up, FP16) * 0.5

    shapes = (rows, width), (width, width), (width, rank), (rank, width), (rows, width)
    return kernel, tensors(FP16, *shapes)


def unrolled_heads(heads=16, rows=32, keys=1024, size=128):
    options = {"cube_l1_reuse_setting": {-1: 8, 1: 2}, "vec_nbuffer_setting": {-1: 4}}

    @pypto.frontend.jit(pass_options=options)
    def kernel(q: of(BF16), k: of(BF16), v: of(BF16), out: of(BF16)):
        for head in pypto.loop(heads, unroll_list=[4, 1]):
            pypto.set_cube_tile_shapes([32, 32], [128, 128], [256, 256])
            pypto.set_vec_tile_shapes(4, keys)
            query = pypto.view(q, [rows, size], [head * rows, 0])
            shares = pypto.softmax(pypto.matmul(query, k, FP32, b_trans=True) * 0.088, -1)
            pypto.set_cube_tile_shapes([32, 32], [128, 256], [64, 64])
            mixed = pypto.matmul(pypto.cast(shares, BF16), v, BF16)
            pypto.assemble(mixed, [head * rows, 0], out)

    queries = (heads * rows, size)
    return kernel, tensors(BF16, queries, (keys, size), (keys, size), queries)


def layer_norm_gelu(rows=512, width=1024):
    @pypto.frontend.jit
    def kernel(x: of(FP32), gamma: of(FP32), beta: of(FP32), w: of(BF16), out: of(BF16)):
        pypto.set_vec_tile_shapes(16, 256)
        centred = x - pypto.sum(x, -1, keepdim=True) / float(width)
        spread = pypto.sqrt(pypto.sum(centred * centred, -1, keepdim=True) / float(width) + 1e-5)
        narrow = pypto.cast(centred / spread * gamma + beta, BF16)
        pypto.set_cube_tile_shapes([128, 128], [64, 256], [128, 256])
        wide = pypto.matmul(narrow, w, FP32)
        out[:] = pypto.cast(wide * pypto.sigmoid(wide * 1.702), BF16)

    inputs = tensors(FP32, (rows, width), (1, width), (1, width))
    return kernel, [*inputs, *tensors(BF16, (width, 2 * width), (rows, 2 * width))]


def recurrent_state(heads=4, chunks=6, size=128):
    @pypto.frontend.jit
    def kernel(q: of(FP32), k: of(FP32), v: of(FP32), decay: of(FP32), out: of(FP32)):
        for head in pypto.loop(heads):
            pypto.set_vec_tile_shapes(64, size)
            state = pypto.full([size, size], 0.0, FP32)
            for chunk in pypto.loop(chunks, unroll_list=[4, 1]):
                pypto.set_cube_tile_shapes([64, 64], [64, 64], [128, 128])
                corner = [(head * chunks + chunk) * 64, 0]
                fade = pypto.exp(pypto.view(decay, [64, 1], corner))
                keys = pypto.view(k, [64, size], corner) * fade
                query, values = pypto.view(q, [64, size], corner), pypto.view(v, [64, size], corner)
                scores = pypto.matmul(query, keys, FP32, b_trans=True) * fade
                result = pypto.matmul(query, state, FP32) + pypto.matmul(scores, values, FP32)
                pypto.assemble(result, corner, out)
                state[:] = state * 0.5 + pypto.matmul(keys, values, FP32, a_trans=True)

    shape = (heads * chunks * 64, size)
    return kernel, tensors(FP32, shape, shape, shape, (shape[0], 1), shape)


CASES = (
    *(feed_forward, norm_quantise_product, flash_prefill, batched_attention, rope_and_cache),
    *(quantised_experts, residual_norm, router, low_rank_update, unrolled_heads, layer_norm_gelu),
    *(recurrent_state, latent_prolog, paged_gqa),
)
