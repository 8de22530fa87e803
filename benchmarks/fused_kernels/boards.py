"""Kernels after those whose times on a board are published. Only their sizes are known for sure."""

import pypto
import torch
from fused_kernels.common import (
    BF16,
    FP16,
    FP32,
    INT32,
    counting,
    normed,
    of,
    rotated,
    tensors,
)

PAGE = 128


def pages_joined(cache, table, request, first, count):
    joined = pypto.tensor([count * PAGE, cache.shape[1]], cache.dtype, "pages")
    for page in range(count):
        start = table[request, first + page].max(0) * PAGE
        joined[page * PAGE : (page + 1) * PAGE, 0:] = pypto.view(
            cache, [PAGE, cache.shape[1]], [start, 0]
        )
    return joined


def paged_gqa(stitched=128, requests=8, keys=16384, step=512, unrolled=(8, 4, 2, 1)):
    heads, size = 12, 128

    @pypto.frontend.jit(
        runtime_options={"stitch_function_max_num": stitched},
        pass_options={"cube_l1_reuse_setting": {0: 4}},
    )
    def kernel(
        q: of(BF16), k: of(BF16), v: of(BF16), table: of(INT32), lengths: of(INT32), out: of(BF16)
    ):
        for request in pypto.loop(requests):
            mixed = pypto.tensor([heads, size], FP32, "mixed")
            total = pypto.tensor([heads, 1], FP32, "total")
            peak = pypto.tensor([heads, 1], FP32, "peak")
            turns = (lengths[request] + step - 1) // step
            for turn in pypto.loop(turns, unroll_list=list(unrolled)):
                pypto.set_vec_tile_shapes(128, step)
                pypto.set_cube_tile_shapes([128, 128], [128, 128], [128, 128])
                query = pypto.view(q, [heads, size], [request * heads, 0])
                some_k = pages_joined(k, table, request, turn * (step // PAGE), step // PAGE)
                some_v = pages_joined(v, table, request, turn * (step // PAGE), step // PAGE)
                scores = pypto.matmul(query, some_k, FP32, b_trans=True)
                valid = [heads, (lengths[request] - turn * step).min(step)]
                scores = pypto.view(scores, [heads, step], [0, 0], valid_shape=valid)
                if pypto.is_loop_begin(turn):
                    scaled = scores * 0.088
                    top = pypto.amax(scaled, -1, keepdim=True)
                    shares = pypto.exp(scaled - top)
                    total[:] = pypto.sum(shares, -1, keepdim=True)
                    peak[:] = top
                    mixed[:] = pypto.matmul(pypto.cast(shares, BF16), some_v, FP32)
                else:
                    pypto.set_pass_options(sg_set_scope=1)
                    scaled = scores * 0.088
                    top = pypto.maximum(peak, pypto.amax(scaled, -1, keepdim=True))
                    shares = pypto.exp(scaled - top)
                    narrow = pypto.cast(shares, BF16)
                    added = pypto.sum(shares, -1, keepdim=True)
                    pypto.set_pass_options(sg_set_scope=2)
                    fade = pypto.exp(peak - top)
                    peak[:] = top
                    total[:] = total * fade + added
                    pypto.set_pass_options(sg_set_scope=-1)
                    part = pypto.matmul(narrow, some_v, FP32)
                    pypto.set_vec_tile_shapes(128, 128)
                    mixed[:] = mixed * fade + part
                if pypto.is_loop_end(turn):
                    pypto.assemble(pypto.cast(mixed / total, BF16), [request * heads, 0], out)

    rows, cache = (requests * heads, size), (requests * keys, size)
    lengths = torch.full([requests], keys, dtype=torch.int32)
    indices = [counting(requests, keys // PAGE), lengths]
    return kernel, [*tensors(BF16, rows, cache, cache), *indices, *tensors(BF16, rows)]


def latent_prolog(k0=256, tokens=8, heads=32, width=7168):
    """`k0` is that of the product that widens the queries."""
    rank, latent, plain, rope = 1536, 512, 128, 64

    @pypto.frontend.jit(pass_options={"cube_l1_reuse_setting": {-1: 4}})
    def kernel(
        x: of(BF16), down_q: of(BF16), up_q: of(BF16), absorb: of(BF16), down_kv: of(BF16),
        gamma_q: of(BF16), gamma_kv: of(BF16), cos: of(FP32), sin: of(FP32), slots: of(INT32),
        cache: of(BF16), q_plain: of(BF16), q_rope: of(BF16), k_rope: of(BF16), new_cache: of(BF16),
    ):  # fmt: skip
        pypto.set_cube_tile_shapes([16, 16], [256, 512], [64, 64])
        narrow_q, kv = pypto.matmul(x, down_q, BF16), pypto.matmul(x, down_kv, BF16)
        pypto.set_vec_tile_shapes(4, rank)
        narrow_q = pypto.cast(normed(narrow_q, gamma_q), BF16)
        pypto.set_cube_tile_shapes([16, 16], [k0, k0], [128, 128])
        q = pypto.reshape(pypto.matmul(narrow_q, up_q, BF16), [tokens, heads, plain + rope])
        pypto.set_vec_tile_shapes(8, 8, 128)
        by_head = pypto.transpose(pypto.view(q, [tokens, heads, plain], [0, 0, 0]), 0, 1)
        pypto.set_cube_tile_shapes([16, 16], [128, 128], [128, 128])
        absorbed = pypto.matmul(by_head, absorb, BF16)
        pypto.set_vec_tile_shapes(8, 8, latent)
        q_plain[:] = pypto.transpose(absorbed, 0, 1)
        pypto.set_vec_tile_shapes(1, heads, rope)
        turning = pypto.cast(pypto.view(q, [tokens, heads, rope], [0, 0, plain]), FP32)
        cos_3d, sin_3d = (
            pypto.reshape(cos, [tokens, 1, rope]),
            pypto.reshape(sin, [tokens, 1, rope]),
        )
        q_rope[:] = pypto.cast(rotated(turning, cos_3d, sin_3d), BF16)
        pypto.set_vec_tile_shapes(8, latent)
        turning = pypto.cast(pypto.view(kv, [tokens, rope], [0, latent]), FP32)
        k_rope[:] = pypto.cast(rotated(turning, cos, sin), BF16)
        rows = pypto.cast(normed(pypto.view(kv, [tokens, latent], [0, 0]), gamma_kv), BF16)
        new_cache.move(pypto.scatter_update(cache, -2, slots, rows))

    weights = (width, rank), (rank, heads * (plain + rope)), (heads, plain, latent)
    (cache,) = tensors(BF16, (16384, latent))
    return kernel, [
        *tensors(BF16, (tokens, width), *weights, (width, latent + rope), (1, rank), (1, latent)),
        *tensors(FP32, (tokens, rope), (tokens, rope)),
        counting(tokens, 1),
        cache,
        *tensors(BF16, (tokens, heads, latent), (tokens, heads, rope), (tokens, rope)),
        cache,
    ]


def packed_product(rows=884736):
    """Four rows of 16 are packed into one, against a block-diagonal B."""

    @pypto.frontend.jit(pass_options={"cube_l1_reuse_setting": {-1: 9}})
    def kernel(a: of(BF16), b: of(BF16), out: of(BF16)):
        pypto.set_vec_tile_shapes(64, 64)
        pypto.set_cube_tile_shapes([512, 512], [64, 64], [64, 64])
        product = pypto.matmul(pypto.reshape(a, [rows // 4, 64]), block_diagonal(b, 4), BF16)
        pypto.assemble(pypto.reshape(product, [rows, 16]), [0, 0], out)

    return kernel, tensors(BF16, (rows, 16), (16, 16), (rows, 16))


def block_diagonal(block, count):
    zero, places = pypto.full(block.shape, 0.0, block.dtype), range(count)
    bands = [pypto.concat([block if i == j else zero for j in places], 1) for i in places]
    return pypto.concat(bands, 0)


def decode_and_project(vector_tile):
    @pypto.frontend.jit
    def kernel(q: of(BF16), k: of(BF16), v: of(BF16), weight: of(BF16), out: of(BF16)):
        pypto.set_cube_tile_shapes([16, 256], [128, 256], [256, 256])
        pypto.set_vec_tile_shapes(1, 4, 2048)
        scores = pypto.reshape(pypto.matmul(q, k, FP32, b_trans=True), [32, 2048], inplace=True)
        pypto.set_vec_tile_shapes(*vector_tile)
        shares = pypto.cast(pypto.softmax(scores * 0.088, -1), BF16)
        pypto.set_vec_tile_shapes(1, 4, 2048)
        mixed = pypto.matmul(pypto.reshape(shares, [8, 4, 2048], inplace=True), v, BF16)
        out[:] = pypto.matmul(pypto.reshape(mixed, [1, 4096]), weight, BF16)

    return kernel, tensors(BF16, (8, 4, 128), *[(8, 2048, 128)] * 2, (4096, 4096), (1, 4096))


def large_product(block=(6144, 6144), size=6144):
    """The result is walked in blocks, so that L2 can hold what each one reads."""

    @pypto.frontend.jit
    def kernel(a: of(FP16), b: of(FP16), out: of(FP16)):
        pypto.set_cube_tile_shapes([128, 128], [64, 256], [256, 256])
        for top in pypto.loop(0, size, block[0]):
            for left in pypto.loop(0, size, block[1]):
                rows = pypto.view(a, [block[0], size], [top, 0])
                columns = pypto.view(b, [size, block[1]], [0, left])
                pypto.assemble(pypto.matmul(rows, columns, FP16), [top, left], out)

    return kernel, tensors(FP16, *[(size, size)] * 3)
