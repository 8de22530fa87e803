"""Attention and its prologs. These were written after the rules, and no rule was tuned on them."""

import pypto
from fused_kernels.boards import pages_joined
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
    tensors,
)


def masked_prefill(heads=4, length=512, size=128):
    @pypto.frontend.jit(pass_options={"cube_l1_reuse_setting": {-1: 2}})
    def kernel(q: of(FP16), k: of(FP16), v: of(FP16), mask: of(FP32), out: of(FP16)):
        for head in pypto.loop(heads):
            corner = [head * length, 0]
            pypto.set_cube_tile_shapes([128, 128], [128, 128], [256, 256])
            pypto.set_vec_tile_shapes(16, length)
            query, keys = (
                pypto.view(q, [length, size], corner),
                pypto.view(k, [length, size], corner),
            )
            shares = pypto.softmax(pypto.matmul(query, keys, FP32, b_trans=True) * 0.088 + mask, -1)
            pypto.set_cube_tile_shapes([64, 64], [128, 256], [128, 128])
            values = pypto.view(v, [length, size], corner)
            pypto.assemble(pypto.matmul(pypto.cast(shares, FP16), values, FP16), corner, out)

    q, k, v, out = tensors(FP16, *[(heads * length, size)] * 4)
    return kernel, [q, k, v, *tensors(FP32, (length, length)), out]


def paged_whole_rows(requests=6, pages=8, heads=32, size=128):
    @pypto.frontend.jit(runtime_options={"stitch_function_max_num": 64})
    def kernel(q: of(BF16), k: of(BF16), v: of(BF16), table: of(INT32), out: of(BF16)):
        for request in pypto.loop(requests, unroll_list=[2, 1]):
            pypto.set_vec_tile_shapes(128, size)
            keys = pages_joined(k, table, request, 0, pages)
            values = pages_joined(v, table, request, 0, pages)
            pypto.set_cube_tile_shapes([32, 32], [128, 128], [128, 128])
            query = pypto.view(q, [heads, size], [request * heads, 0])
            scores = pypto.matmul(query, keys, FP32, b_trans=True)
            pypto.set_vec_tile_shapes(8, 1024)
            shares = pypto.exp(scores - pypto.amax(scores, -1, keepdim=True))
            total = pypto.sum(shares, -1, keepdim=True)
            mixed = pypto.matmul(pypto.cast(shares, BF16), values, FP32)
            pypto.set_vec_tile_shapes(32, size)
            pypto.assemble(pypto.cast(mixed / total, BF16), [request * heads, 0], out)

    rows, cache = (requests * heads, size), (requests * pages * 128, size)
    inputs = [*tensors(BF16, rows, cache, cache), counting(requests, pages)]
    return kernel, [*inputs, *tensors(BF16, rows)]


def latent_decoding(requests=2, keys=2048, heads=128, step=512):
    options = {"cube_l1_reuse_setting": {-1: 4}, "cube_nbuffer_setting": {1: 2}}

    @pypto.frontend.jit(pass_options=options)
    def kernel(q: of(BF16), cache: of(BF16), out: of(FP32)):
        for request in pypto.loop(requests):
            pypto.set_vec_tile_shapes(32, 512)
            mixed, total = pypto.full([heads, 512], 0.0, FP32), pypto.full([heads, 1], 0.0, FP32)
            for left in pypto.loop(0, keys, step, unroll_list=[2, 1]):
                pypto.set_cube_tile_shapes([128, 128], [64, 192], [128, 128])
                query = pypto.view(q, [heads, 576], [request * heads, 0])
                rows = pypto.view(cache, [step, 576], [request * keys + left, 0])
                pypto.set_vec_tile_shapes(16, step)
                shares = pypto.exp(pypto.matmul(query, rows, FP32, b_trans=True) * 0.04)
                total[:] = total + pypto.sum(shares, -1, keepdim=True)
                pypto.set_cube_tile_shapes([128, 128], [128, 128], [128, 128])
                values = pypto.view(cache, [step, 512], [request * keys + left, 0])
                part = pypto.matmul(pypto.cast(shares, BF16), values, FP32)
                pypto.set_vec_tile_shapes(32, 512)
                mixed[:] = mixed + part
            pypto.assemble(mixed / total, [request * heads, 0], out)

    inputs = tensors(BF16, (requests * heads, 576), (requests * keys, 576))
    return kernel, [*inputs, *tensors(FP32, (requests * heads, 512))]


def sliding_window(blocks=12, rows=64, window=256, size=64):
    @pypto.frontend.jit
    def kernel(q: of(BF16), k: of(BF16), v: of(BF16), sinks: of(FP32), out: of(BF16)):
        for block in pypto.loop(blocks, unroll_list=[4]):
            pypto.set_cube_tile_shapes([64, 64], [64, 64], [128, 128])
            pypto.set_vec_tile_shapes(16, window)
            corner = [block * rows, 0]
            keys = pypto.view(k, [window, size], corner)
            scores = pypto.matmul(pypto.view(q, [rows, size], corner), keys, FP32, b_trans=True)
            scores = pypto.view(scores, [rows, window], [0, 0], valid_shape=[rows, window])
            pypto.set_pass_options(sg_set_scope=1)
            top = pypto.amax(scores, -1, keepdim=True)
            shares = pypto.exp(scores - top)
            total = pypto.sum(shares, -1, keepdim=True) + pypto.exp(sinks - top)
            narrow = pypto.cast(shares / total, BF16)
            pypto.set_pass_options(sg_set_scope=-1)
            values = pypto.view(v, [window, size], corner)
            pypto.assemble(pypto.matmul(narrow, values, BF16), corner, out)

    queries, cache = (blocks * rows, size), (blocks * rows + window, size)
    q, k, v, out = tensors(BF16, queries, cache, cache, queries)
    return kernel, [q, k, v, *tensors(FP32, (rows, 1)), out]


def grouped_decoding(groups=8, heads=16, keys=1024, size=128):
    @pypto.frontend.jit
    def kernel(q: of(FP16), k: of(FP16), v: of(FP16), out: of(FP16)):
        pypto.set_cube_tile_shapes([16, 16], [128, 128], [128, 128])
        pypto.set_vec_tile_shapes(1, 8, keys)
        shares = pypto.softmax(pypto.matmul(q, k, FP32, b_trans=True) * 0.088, -1)
        out[:] = pypto.matmul(pypto.cast(shares, FP16), v, FP16)

    queries, cache = (groups, heads, size), (groups, keys, size)
    return kernel, tensors(FP16, queries, cache, cache, queries)


def merge_splits(splits=4, rows=256, size=128):
    @pypto.frontend.jit
    def kernel(parts: of(FP32), logs: of(FP32), out: of(BF16)):
        pypto.set_vec_tile_shapes(splits, 16, size)
        shares = pypto.exp(logs - pypto.amax(logs, 0, keepdim=True))
        mixed = pypto.sum(parts * shares, 0, keepdim=True) / pypto.sum(shares, 0, keepdim=True)
        out[:] = pypto.cast(mixed, BF16)

    inputs = tensors(FP32, (splits, rows, size), (splits, rows, 1))
    return kernel, [*inputs, *tensors(BF16, (1, rows, size))]


def project_norm_rope(tokens=16, width=2048, heads=12, size=128):
    @pypto.frontend.jit
    def kernel(
        x: of(BF16), w: of(BF16), gamma: of(BF16), cos: of(FP32), sin: of(FP32), q: of(BF16),
        k: of(BF16), v: of(BF16),
    ):  # fmt: skip
        pypto.set_cube_tile_shapes([16, 16], [256, 512], [64, 64])
        pypto.set_vec_tile_shapes(2, heads, size)
        joined = pypto.reshape(pypto.matmul(x, w, BF16), [tokens, heads + 4, size])
        queries = normed(pypto.view(joined, [tokens, heads, size], [0, 0, 0]), gamma)
        q[:] = pypto.cast(rotated(queries, cos, sin), BF16)
        keys = normed(pypto.view(joined, [tokens, 2, size], [0, heads, 0]), gamma[:, :2, :])
        k[:] = pypto.cast(rotated(keys, cos, sin), BF16)
        v[:] = pypto.view(joined, [tokens, 2, size], [0, heads + 2, 0]) * 1.0

    return kernel, [
        *tensors(BF16, (tokens, width), (width, (heads + 4) * size), (1, heads, size)),
        *tensors(FP32, *[(tokens, 1, size)] * 2),
        *tensors(BF16, (tokens, heads, size), *[(tokens, 2, size)] * 2),
    ]


def indexer_prolog(tokens=8, rank=1536, heads=32, size=128):
    @pypto.frontend.jit(pass_options={"cube_l1_reuse_setting": {-1: 4}})
    def kernel(
        x: of(INT8), w: of(INT8), scales: of(FP32), turn: of(BF16), q: of(INT8), steps: of(FP32)
    ):
        pypto.set_cube_tile_shapes([16, 16], [512, 512], [64, 64])
        pypto.set_vec_tile_shapes(tokens, 512)
        wide = pypto.cast(pypto.cast(pypto.matmul(x, w, INT32), FP32) * scales, BF16)
        pypto.set_cube_tile_shapes([32, 32], [128, 128], [128, 128])
        turned = pypto.matmul(pypto.reshape(wide, [tokens * heads, size]), turn, FP32)
        pypto.set_vec_tile_shapes(32, size)
        narrow, scale = quantised(turned)
        q[:] = narrow
        steps[:] = scale

    return kernel, [
        *tensors(INT8, (tokens, rank), (rank, heads * size)),
        *tensors(FP32, (1, heads * size)),
        *tensors(BF16, (size, size)),
        *tensors(INT8, (tokens * heads, size)),
        *tensors(FP32, (tokens * heads, 1)),
    ]


def indexer_scores(tokens=4, heads=64, keys=4096, size=128):
    @pypto.frontend.jit(pass_options={"vec_nbuffer_setting": {-1: 2}})
    def kernel(q: of(BF16), k: of(BF16), weights: of(FP32), best: of(FP32), chosen: of(INT32)):
        scores = pypto.tensor([tokens, keys], FP32, "scores")
        for token in pypto.loop(tokens):
            pypto.set_cube_tile_shapes([64, 64], [128, 128], [256, 256])
            pypto.set_vec_tile_shapes(heads, 128)
            query = pypto.view(q, [heads, size], [token * heads, 0])
            active = pypto.maximum(pypto.matmul(query, k, FP32, b_trans=True), 0.0)
            weighted = active * pypto.view(weights, [heads, 1], [token * heads, 0])
            pypto.assemble(pypto.sum(weighted, 0, keepdim=True), [token, 0], scores)
        for token in pypto.loop(tokens):
            pypto.set_vec_tile_shapes(1, keys)
            values, places = pypto.topk(pypto.view(scores, [1, keys], [token, 0]), 128, -1)
            pypto.assemble(values, [token, 0], best)
            pypto.assemble(places, [token, 0], chosen)

    return kernel, [
        *tensors(BF16, (tokens * heads, size), (keys, size)),
        *tensors(FP32, (tokens * heads, 1), (tokens, 128)),
        *tensors(INT32, (tokens, 128)),
    ]


def quantised_cache(tokens=48, width=512):
    @pypto.frontend.jit
    def kernel(
        x: of(BF16),
        gamma: of(BF16),
        slots: of(INT32),
        cache: of(INT8),
        steps: of(FP32),
        new_cache: of(INT8),
    ):
        for top, count in pypto.loop_unroll(0, tokens, 1, unroll_list=[32, 8]):
            pypto.set_vec_tile_shapes(4, width)
            narrow, scale = quantised(normed(pypto.view(x, [count, width], [top, 0]), gamma))
            pypto.assemble(scale, [top, 0], steps)
            rows = pypto.view(slots, [count, 1], [top, 0])
            new_cache.move(pypto.scatter_update(cache, -2, rows, narrow))

    inputs, (cache,) = tensors(BF16, (tokens, width), (1, width)), tensors(INT8, (2048, width))
    return kernel, [*inputs, counting(tokens, 1), cache, *tensors(FP32, (tokens, 1)), cache]


CASES = (
    *(masked_prefill, paged_whole_rows, latent_decoding, sliding_window, grouped_decoding),
    *(merge_splits, project_norm_rope, indexer_prolog, indexer_scores, quantised_cache),
)
